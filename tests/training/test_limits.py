"""Limits on readings and actions, and runs in which the baseline drives."""

import numpy as np
import pytest
from probes import same_state, stored, train
from training.test_baseline import PI, TRACK, Tank

import upslope
from upslope.agents.base import Task
from upslope.evaluation.verdict import Verdict
from upslope.spaces.actions import Actions
from upslope.spaces.limits import Limit, check_limits
from upslope.spaces.memory import Filters
from upslope.spaces.observations import Observations
from upslope.training.drivers.supervisor import Supervisor
from upslope.training.settings import config

CEILING = 6.3  # the highest set point is 6


def levels(tank):
    return np.array([obs[1] for episode in tank.episodes for obs, _ in episode])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("level < 3.5", ("level", -np.inf, 3.5)),
        ("-2<=Level", ("Level", -2, np.inf)),
        ("1>0", (1, 0, np.inf)),
        ("5 > flow [l/s] > 1e-2", ("flow [l/s]", 0.01, 5)),
    ],
)
def test_a_limit_is_read_as_it_is_typed_and_as_it_is_stored(text, limit):
    assert Limit.parse(text) == Limit.parse(*check_limits("limits", {limit[0]: limit[1:]})) == limit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": {"levle": (0, 1)}}, "Did you mean 'level'"),
        ({"limits": {"level": (2, 1)}}, "low end below"),
        ({"limits": {"level": 3}}, "must be .low, high."),
        ({"limits": ["level=3"]}, "is written as"),
        ({"limits": {"flow": (11, 12)}}, "no room"),
        ({"limits": {1: (0, 9)}, "baseline": PI(), "agent": "ppo"}, "learns only from its own actions"),
    ],
)
def test_limits_that_cannot_be_kept_are_refused(options, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        train(Tank, **options)


def test_an_action_keeps_its_range_and_every_crossing_of_a_reading_is_counted_and_charged():
    tank = Tank()
    run = train(tank, steps=1_003, limits={"flow": (1, 8), "level": (None, 4)}, settings=None)
    flows = [flow for episode in tank.episodes for _, flow in episode]
    assert 1 <= min(flows) < 1.5 < 7.5 < max(flows) <= 8
    ends = [episode[-1][0][1] for episode in tank.episodes]  # each is followed by a level that the tank does not keep
    assert 0 <= run.crossings - (levels(tank) > 4).sum() <= len(ends)
    wanted, level = stored(run, "next_obs")[:, 0, -2:].T
    charges = -abs(wanted - level) - stored(run, "reward")[:, 0]
    assert charges[level > 4].min() > charges[level < 3].max() + 1
    low, high = run.policy.trained_ranges["level"]
    assert (low, high) == pytest.approx((levels(tank).min(), levels(tank).max()), abs=0.3)


def test_the_dither_grows_where_there_is_room_and_stops_before_the_limit():
    tank, pi, actions = Tank(), PI(), Actions(Tank.action_space)
    seen = Observations(Tank.observation_space, filters=Filters(2, (True,), 4, ((1, 0),)))
    supervisor = Supervisor(Task(seen, actions, 1, 1, None, np.array([[-np.inf] * 2, [np.inf, CEILING]])), 0)
    for episode in range(200):
        obs, _ = tank.reset(seed=episode)
        pi.reset()
        for step in range(50):
            obs, *_ = tank.step(actions.decode(supervisor.action(actions.encode(pi(obs)), obs, step)))
    notes = supervisor.notes
    far, near = (notes.draws[rows].std() for rows in (notes.readings[:, 0] < 3, notes.readings[:, 0] > 5.8))
    assert far > 3 * near > 0
    assert far > 0.01
    assert levels(tank).max() < CEILING
    assert notes.waits == [2]  # a step short of the true 3


@pytest.mark.parametrize(("length", "first_wanted"), [(10, 0.98), (100, 1.0)])
def test_an_effect_that_could_not_be_measured_is_not_taken_for_none(length, first_wanted):
    seen = Observations(Tank.observation_space, filters=Filters(2, (True,), 4, ((1, 0),)))
    limits = np.array([[-np.inf] * 2, [np.inf, 1.0]])
    supervisor = Supervisor(Task(seen, Actions(Tank.action_space), 1, 1, None, limits), 0)
    for step in range(5_000):
        wanted = first_wanted if step < 4_000 else 0.98
        if not step % length:
            level = wanted
        level += 0.5 * (
            2 * supervisor.action(np.float32([wanted / 2]), np.float32([wanted, level]), step % length)[0] - level
        )
        assert level <= 1


def test_a_supervised_run_stays_near_its_baseline_and_resumes_exactly(tmp_path):
    def run(tank, **options):
        return train(tank, baseline=PI(), track=TRACK, limits={"level": (None, CEILING)}, steps=900, **options)

    tank = Tank()
    paused, whole = run(tank, stop_at=850), run(Tank)
    pi = PI()
    for episode in tank.episodes[-18:-1]:
        pi.reset()
        assert max(abs(flow - pi(obs)[0]) for obs, flow in episode) < 0.2
    assert (paused.settings["supervised"], paused.crossings, paused.mean_return) == (True, 0, None)
    run(Tank, stop_at=433, out=tmp_path).close()
    with pytest.raises(upslope.UpslopeError, match="baseline drives the plant"):
        upslope.resume(tmp_path, Tank, progress=False)
    assert same_state(upslope.resume(tmp_path, Tank, baseline=PI(), replay_episode=True, progress=False), whole)
    assert config.read(tmp_path / "settings.toml")[0]["limits"] == ["level<6.3"]


def test_a_policy_that_crosses_a_limit_loses_whatever_its_return():
    verdict = Verdict(5, 4, 6, 10, crossings=(2, 0))
    assert (verdict.beats_baseline, "Keep the baseline" in str(verdict)) == (False, True)
    assert Verdict(5, 4, 6, 10, crossings=(0, 0)).beats_baseline is True


@pytest.mark.slow
def test_learning_beside_a_limit_crosses_none_and_beats_the_baseline(optimised):
    tank = Tank()
    run = upslope.train(tank, baseline=PI(), track=TRACK, limits={"level": (None, CEILING)}, progress=False)
    assert (run.beats_baseline, run.crossings) == (True, 0)
    assert levels(tank).max() < CEILING


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "allowed"), [("svg", 0), ("sac", 0.01)])
def test_a_policy_stops_short_of_a_set_point_that_is_beyond_a_limit(agent, allowed, optimised):
    run = upslope.train(Tank, agent, track=TRACK, limits={"level": (None, 5)}, steps=20_000, progress=False)
    played = upslope.simulate(run.policy, Tank, episodes=40).responses["policy"]
    assert np.mean([one.readings[:, 1] >= 5 for one in played]) <= allowed  # a quarter of the set points are
    assert min(one.readings[-1, 1] for one in played if one.readings[0, 0] > 5) > 4
