"""A Trainee on a rig: actions that were overruled, a baseline that drives, and a loop that never waits."""

import subprocess
import sys

import numpy as np
import pytest
from probes import PythonProbe, same_state, small, stored
from training.test_baseline import PI, Tank
from training.test_trainee import SPACES, drive, new

import upslope

TANK = Tank.observation_space, Tank.action_space


def overrule(trainee, env, applied):
    obs, _ = env.reset(seed=0)
    while not trainee.finished:
        trainee.act(obs)
        obs, reward, *ends, _ = env.step(action := applied(obs))
        trainee.observe(obs, reward, *ends, applied=action)
        obs = env.reset()[0] if any(ends) else obs


@pytest.mark.parametrize("realtime", [False, True])
def test_it_learns_from_what_was_applied_and_claims_no_return_as_its_own(realtime, tmp_path):
    rng, applied = np.random.default_rng(0), []

    def interlock(obs):
        applied.append(SPACES[1].high * np.float32(rng.uniform(-0.5, 0.5)))
        return applied[-1]

    with new(steps=640, realtime=realtime, out=tmp_path) as trainee:
        overrule(trainee, PythonProbe(pay=1), interlock)
    np.testing.assert_allclose(trainee.policy.actions.decode(stored(trainee.run, "action")[:, 0]), applied, atol=1e-5)
    assert (trainee.run.mean_return, trainee.run.best_return) == (None, None)
    assert sum(row["overruled"] for row in trainee.run.metrics) > 600
    assert upslope.load(tmp_path).origin.steps == 640


def test_reporting_its_own_action_changes_nothing():
    with new(steps=320) as plain:
        drive(plain, PythonProbe(pay=1))
    with new(steps=320) as trainee:
        act, observe, last = trainee.act, trainee.observe, []
        trainee.act = lambda obs: last.append(act(obs)) or last[-1]
        trainee.observe = lambda *step: observe(*step, applied=last[-1])
        drive(trainee, PythonProbe(pay=1))
    assert trainee.run.mean_return == plain.run.mean_return == 5
    assert "overruled" not in trainee.run.metrics[-1]


@pytest.mark.parametrize(
    ("agent", "applied", "message"), [("ppo", [0], "only from its own"), ("td3", [1e9], "outside")]
)
def test_an_applied_action_that_cannot_be_learnt_from_is_refused(agent, applied, message):
    with new(small(agent)) as trainee:
        trainee.act([0])
        with pytest.raises(upslope.UpslopeError, match=message):
            trainee.observe([0], 0, applied=applied)
        assert trainee.steps == 0


def test_with_a_baseline_no_action_is_random_and_it_must_be_given_again():
    tank, pi, options = Tank(), PI(), {"observation_names": Tank.observation_names, "limits": {"level": (None, 9)}}
    with upslope.Trainee(*TANK, small(), baseline=PI(), steps=600, progress=False, **options) as trainee:
        drive(trainee, tank, until=450)
    for episode in tank.episodes:
        pi.reset()
        assert all(abs(flow - pi(obs)[0]) < 0.1 for obs, flow in episode)
    with pytest.raises(upslope.UpslopeError, match="Give it again"):
        upslope.Trainee.resume(trainee.run, progress=False)
    with upslope.Trainee.resume(trainee.run, baseline=PI(), progress=False) as trainee:
        drive(trainee, tank)
    assert (trainee.run.steps, trainee.run.crossings) == (600, 0)


@pytest.mark.slow
def test_in_real_time_it_acts_on_what_it_has_learnt_and_resumes(tmp_path):
    with new(steps=3_000, realtime=True, out=tmp_path) as trainee:
        drive(trainee, env := PythonProbe(penalty=1, slope=0.5, spread=1), until=2_000)
        policy = trainee.policy  # which waits for learning to catch up
        assert policy([0.5]) == pytest.approx(trainee.act([0.5]), abs=0.5 * SPACES[1].high.item())
    with upslope.Trainee.resume(tmp_path, realtime=True, progress=False) as resumed:
        drive(resumed, env)
    assert (policy.origin.steps, resumed.run.steps) == (2_000, 3_000)
    assert not same_state(trainee.run, resumed.run)


@pytest.mark.slow
def test_in_real_time_a_refusal_and_a_divergence_reach_the_loop(tmp_path):
    with pytest.raises(upslope.UpslopeError, match="cannot learn from old actions"):
        new(small("ppo"), realtime=True)
    with pytest.raises(upslope.DivergenceError), new(small(reckless=True), realtime=True, out=tmp_path) as trainee:
        drive(trainee, PythonProbe(pay=1, spread=1))


@pytest.mark.slow
def test_overruled_throughout_by_a_poor_controller_it_learns_a_better_one(optimised):
    rng, pi, tank = np.random.default_rng(0), PI(gain=0.2), Tank()

    def dithered(obs):
        if not tank.episodes[-1]:
            pi.reset()
        return np.float32(np.clip(pi(obs) + rng.normal(0, 0.5), 0, 10))

    with upslope.Trainee(*TANK, steps=10_000, progress=False) as trainee:
        overrule(trainee, tank, dithered)
    assert trainee.run.agent.name == "svg"
    assert upslope.evaluate(trainee.policy, Tank, 20).mean > 0.6 * upslope.evaluate(pi, Tank, 20).mean


@pytest.mark.slow
def test_a_script_that_never_closes_its_realtime_trainee_ends_and_is_saved(tmp_path):
    script = (
        "import upslope, gymnasium; space = gymnasium.spaces.Box(-1, 1, (1,));"
        "trainee = upslope.Trainee(space, space, realtime=True, out='run');"
        "trainee.act([0]); trainee.observe([0], 0)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)
    assert upslope.load(tmp_path / "run").origin.steps == 1
