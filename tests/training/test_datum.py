"""Readings whose signal is tiny beside their size."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from policy.exported import C, Onnx, needs_gcc
from probes import same_state, small, train

import upslope

PPO = small("ppo")
slow = pytest.mark.slow


class Clock(gymnasium.Env):
    """Trim a clock by minus its error, which is within ±`error` of `nominal`. Ignoring it costs 1/3 a step."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, nominal=4e9, error=4.0, bounded=False, dtype=np.float64):
        self.nominal, self.error, reach = nominal, error, error if bounded else np.inf
        self.observation_space = spaces.Box(nominal - reach, nominal + reach, (1,), dtype)

    def shown(self):
        self.drift = self.np_random.uniform(-1, 1)
        return np.array([self.nominal + self.error * self.drift])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown(), {}

    def step(self, action):
        cost = (action[0] + self.drift) ** 2
        return self.shown(), -cost, True, False, {}


def assert_trims(act, nominal=4e9, error=4.0):
    for drift in (-0.6, 0.0, 0.6):
        assert act(np.array([nominal + error * drift]))[0] == pytest.approx(-drift, abs=0.25)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    train(Clock, PPO, out=(folder := tmp_path_factory.mktemp("clock")))
    return folder


@pytest.mark.parametrize(("nominal", "error"), [(-101_325.0, 1e-4), (1e-3, 1e-12)])
def test_a_signal_a_billionth_of_its_reading_is_learnt_as_well_as_one_round_zero(nominal, error):
    near, far = (train(Clock, PPO, env_args={"nominal": at, "error": error}).policy for at in (0.0, nominal))
    assert_trims(far, nominal, error)
    drifts = error * np.linspace(-1, 1, 9)[:, None]
    np.testing.assert_allclose(far(nominal + drifts), near(drifts), atol=0.1)


def test_the_stored_policy_keeps_the_signal(folder):
    assert_trims(upslope.load(folder))
    assert upslope.evaluate(upslope.load(folder), Clock).mean > -0.05


@pytest.mark.parametrize("exported", [Onnx, pytest.param(C, marks=needs_gcc)])
def test_the_exports_keep_the_signal(exported, folder, tmp_path):
    assert_trims(exported(upslope.load(folder), tmp_path))


@needs_gcc
def test_ordinary_float64_readings_need_no_doubles(tmp_path):
    export = C(train(Clock, PPO, env_args={"nominal": 20.0}).policy, tmp_path)
    assert export.takes == "float"
    assert_trims(export, 20.0)


@needs_gcc
def test_a_reading_that_never_varied_is_not_magnified(tmp_path):
    policy = train(Clock, PPO, env_args={"nominal": 101_325.0, "error": 0.0}).policy
    assert policy([101_300.0]) == pytest.approx(policy([101_325.0]), abs=0.01)
    assert C(policy, tmp_path).takes == "float"


def test_a_resumed_run_measures_from_the_same_datum(folder, tmp_path):
    train(Clock, PPO, out=tmp_path, stop_at=500)
    resumed = upslope.resume(tmp_path, Clock, replay_episode=True, progress=False)
    assert resumed.policy([4e9 + 1]) == upslope.load(folder)([4e9 + 1])


def test_a_loop_of_your_own_keeps_the_signal(tmp_path):
    env = Clock()
    upslope.Trainee(env.observation_space, env.action_space, PPO, steps=2000, out=tmp_path, progress=False).close()
    for stop in (500, 2000):
        with upslope.Trainee.resume(tmp_path, progress=False) as trainee:
            obs, _ = env.reset(seed=stop)
            while trainee.steps < stop:
                obs, *outcome, _ = env.step(trainee.act(obs))
                trainee.observe(obs, *outcome)
    assert_trims(trainee.policy)


@slow
def test_copies_vectors_and_workers_share_one_datum():
    copies = train(Clock, PPO, num_envs=2, steps=4000)
    assert_trims(copies.policy)
    assert same_state(copies, train(Clock, PPO, workers=2, steps=4000))
    assert_trims(train(gymnasium.vector.SyncVectorEnv([Clock, Clock]), PPO, steps=4000).policy)


@slow
@pytest.mark.parametrize("name", ["sac", "td3", "a2c", "copdac-q"])
def test_other_agents_and_a_space_that_claims_float32(name):
    steps = 12_000 if name == "copdac-q" else 6000  # which it needs for a reading round zero too
    assert_trims(train(Clock, small(name), env_args={"dtype": np.float32}, steps=steps).policy)


@slow
def test_tiles_lie_between_limits_that_float32_cannot_tell_apart():
    near, far = (train(Clock, small("copdac-q"), env_args={"nominal": at, "bounded": True}) for at in (0.0, 4e9))
    drifts = np.linspace(-4, 4, 30)[:, None]
    assert far.agent.approximator == "tiles"
    assert np.corrcoef(far.policy(4e9 + drifts).T, drifts.T)[0, 1] < -0.5
    np.testing.assert_allclose(far.policy(4e9 + drifts), near.policy(drifts), atol=0.05)


@pytest.mark.parametrize(
    "agent", [small("ppo", normalise=False), upslope.COPDACQ(features=lambda obs: obs)], ids=["raw", "features"]
)
def test_an_agent_that_asks_for_raw_readings_gets_them(agent):
    run = train(Clock, agent, env_args={"nominal": 3.0, "error": 1e-3}, stop_at=0)
    assert run.policy.observations.encode([3.0]) == 3


class Odometer(upslope.Env):
    """A compiled Clock, whose reading is a whole number."""

    max_episode_steps: int | None = None
    observation_space = property(lambda self: spaces.Box(0, 2**31 - 1, (1,), np.int32))
    action_space = property(lambda self: Clock.action_space)

    def reset(self, key):
        return jax.random.randint(key, (1,), -5, 6)

    def observe(self, drift):
        return 2_000_000_000 + drift

    def step(self, drift, action, key):
        return drift, -jnp.square(action + drift / 5)[0], True


@slow
def test_a_compiled_environments_large_counts():
    assert_trims(train(Odometer, PPO).policy, 2e9, 5)
    assert_trims(upslope.train_many(Odometer, [(PPO, 1)], steps=2000, evaluations=2)[0].policy, 2e9, 5)
