"""Training from the user's own controller, correcting it, and the verdict on it."""

import collections

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from probes import same_state, small, train

import upslope
from upslope.evaluation.verdict import Verdict
from upslope.training.settings import config


class Tank(gymnasium.Env):
    """Three steps of dead time and an unknown load. It keeps every action that it is given."""

    observation_names, action_names, dt = ("wanted [m]", "level [m]"), ("flow [l/s]",), 0.5
    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(0, 10, (1,))

    def __init__(self):
        self.episodes = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted, self.load = self.np_random.uniform((2, 0), (6, 2))
        self.level, self.flows = 0.0, collections.deque([0.0] * 3)
        self.episodes.append([])
        return np.float32([self.wanted, self.level]), {}

    def step(self, action):
        self.episodes[-1].append((np.float32([self.wanted, self.level]), action[0]))
        self.flows.append(float(action[0]))
        self.level += 0.2 * (self.flows.popleft() - self.load - self.level)
        error = abs(self.wanted - self.level)
        return np.float32([self.wanted, self.level]), -error, False, len(self.episodes[-1]) == 50, {}


class PI:
    def __init__(self, gain=0.4):
        self.gain, self.integral = gain, 0.0

    def reset(self):
        self.integral = 0.0

    def __call__(self, obs):
        error = float(obs[0] - obs[1])
        self.integral += 0.2 * error
        return np.clip([self.gain * (error + self.integral)], 0, 10)


TRACK = {"level": "wanted"}
SVG = {"lookahead": 40, "warmup": 512, "memory": 8}


@pytest.fixture(scope="module")
def improved(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    settings = SVG | {"updates_per_step": 0.04, "eval_every": 2500}
    return upslope.train(Tank, baseline=PI(), track=TRACK, steps=5000, settings=settings, out=out, progress=False)


def test_a_python_plant_gets_svg_which_beats_a_sluggish_controller(improved):
    assert improved.agent.name == "svg"
    assert improved.beats_baseline is True
    alone = upslope.load(improved.out)
    assert upslope.evaluate(alone, Tank, 10, seed=7).mean > 0.75 * upslope.evaluate(PI(), Tank, 10, seed=7).mean


def test_the_metrics_hold_the_baselines_return_in_the_same_episodes(improved):
    assert improved.metrics[-1]["baseline_return"] == pytest.approx(upslope.evaluate(PI(), Tank, 5).mean)
    assert "baseline" in [line.get_label() for line in upslope.plot(improved).axes[0].lines]


def test_the_policy_starts_as_the_baseline_and_its_run_needs_no_code_to_resume(improved, tmp_path):
    settings, _ = config.read(improved.out / "settings.toml")
    start = upslope.train(Tank, baseline=PI(), settings=settings, stop_at=0, out=tmp_path, progress=False)
    assert start.beats_baseline is None
    ours, theirs = (upslope.evaluate(one, Tank, 10).mean for one in (start.policy, PI()))
    assert ours == pytest.approx(theirs, rel=0.05)
    assert same_state(improved, upslope.resume(tmp_path, Tank, progress=False))


def test_of_two_equally_good_controllers_one_seldom_wins():
    rng = np.random.default_rng(0)
    luck = rng.normal(size=(1000, 20))
    wins = [Verdict.of(*(shared + rng.standard_t(4, (2, 20)))).beats_baseline for shared in luck].count(True)
    assert 10 < wins <= 50


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    plant, pi = Tank(), PI()
    options = {"baseline": pi, "residual": 0.5, "track": TRACK, "eval_env": Tank, "eval_every": 130}
    return plant, train(plant, small("td3"), steps=400, out=tmp_path_factory.mktemp("run"), **options)


def departures(episodes):
    def of(episode, pi):
        return [abs(action - pi(obs)[0]) for obs, action in episode]

    return np.concatenate([of(episode, PI()) for episode in episodes])


def test_no_action_strays_past_the_residual_though_evaluation_borrows_the_baseline(corrected):
    plant, run = corrected
    assert 0.49 < departures(plant.episodes).max() <= 0.5
    upslope.evaluate(upslope.load(run.out, baseline=PI()), later := Tank(), 2)
    assert 0 < departures(later.episodes).max() <= 0.5
    assert run.verdict.episodes >= 5


def test_a_correction_says_that_it_needs_its_baseline(corrected):
    _, run = corrected
    with pytest.raises(upslope.UpslopeError, match=r"load\(path, baseline=pid\)"):
        upslope.load(run.out)(np.zeros(2))
    with pytest.raises(upslope.UpslopeError, match="Give it with baseline"):
        upslope.resume(run.out, Tank, steps=500, progress=False)
    assert upslope.resume(run.out, Tank, steps=500, baseline=PI(), progress=False).steps == 500


def moves(plant):
    return np.concatenate([abs(np.diff([action for _, action in episode])) for episode in plant.episodes])


def test_no_move_passes_the_rate_limit_in_training_or_after():
    run = train(plant := Tank(), steps=300, rate_limit=0.25)
    upslope.evaluate(run.policy, plant, 2)
    assert 0.24 < moves(plant).max() <= 0.25


def test_a_move_cost_is_learnt_from_and_is_no_part_of_the_returns():
    plant = Tank()
    free, priced = (train(env, steps=64 + 32, move_cost=cost, track=TRACK) for env, cost in ((Tank, 0), (plant, 3)))
    rewards = [
        run.arrays["agent/replay/rows/reward"][:50, 0] + run.arrays["agent/units/rewards/datum"]
        for run in (free, priced)
    ]
    np.testing.assert_allclose(rewards[0] - rewards[1], [0, *3 * moves(plant)[:49]], atol=1e-3)
    assert free.metrics[0]["train_return"] == priced.metrics[0]["train_return"]


def test_a_baseline_for_discrete_actions_is_only_compared_with(capsys):
    run = upslope.train("CliffWalking-v1", baseline=lambda state: 0, steps=200, env_args={"max_episode_steps": 20})
    assert run.verdict is not None
    assert "for comparison only" in capsys.readouterr().err


def raising(obs):
    raise KeyError("gain")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": raising}, "The baseline raised this at step 0"),
        ({"baseline": lambda obs: [11.0]}, "It lies outside"),
        ({"baseline": lambda obs: [np.nan], "residual": 1}, "not a finite number"),
        ({"baseline": PI}, r"Give PI\(\)"),
        ({"residual": 1}, "residual needs the controller"),
        ({"baseline": PI(), "residual": [1, 2]}, "has 2 numbers, but an action has 1"),
        ({"baseline": PI(), "residual": 1, "rate_limit": 1}, "not both"),
        ({"baseline": PI(), "residual": 1, "num_envs": 2}, "only one copy"),
        ({"rate_limit": -1}, "above 0"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises((upslope.UpslopeError, KeyError), match=message):
        train(Tank, out=tmp_path, **options)
    assert not list(tmp_path.glob("*.*s"))


def test_a_baseline_that_fails_in_mid_run_loses_nothing(tmp_path):
    plant, pi = Tank(), PI()

    def failing(obs):
        return raising(obs) if len(plant.episodes) == 4 else pi(obs)

    with pytest.raises(KeyError, match="can be resumed"):
        train(plant, baseline=failing, residual=0.5, track=TRACK, eval_env=Tank, out=tmp_path)
    assert upslope.load(tmp_path).origin.steps == 150


def test_a_comparison_has_a_row_for_the_baseline(tmp_path):
    found = upslope.compare(
        Tank,
        {"td3": small()},
        baseline=PI(),
        settings={"residual": 0.5, "track": TRACK},
        seeds=2,
        steps=200,
        episodes=3,
        cores=1,
        out=tmp_path,
        progress=False,
    )
    assert [(score.agent, score.failed) for score in found.scores] == [("td3", 0), ("baseline", 0)]
    assert found.runs_of("Tank", "baseline")[1].score == upslope.evaluate(PI(), Tank, 3, seed=1).mean
    assert found.runs_of("Tank", "td3")[0].policy.is_correction
