import time

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import CompiledProbe, PythonProbe, probe
from toys import Sampler, counters

import upslope


class Sound(PythonProbe):
    def __init__(self, **spaces):
        super().__init__(spread=1)
        vars(self).update(spaces)

    def observe(self):
        self.obs = self.np_random.uniform(-1, 1, 1)
        return self.shown(self.obs)

    def shown(self, value):
        return value.astype(np.float32)


def showing(function, **spaces):
    env = Sound(**spaces)
    env.shown = function
    return env


def reusing():
    array = np.zeros(1, np.float32)
    return showing(lambda value: np.copyto(array, value) or array)


class Endless(Sound):
    def step(self, action):
        return self.observe(), 0.0, False, False, {}


class Flagged(Sound):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, np.bool_(truncated), info


class Scaling(Sound):
    def step(self, action):
        action *= 0.5
        return super().step(action)


class Timed(Sound):
    def step(self, action):
        return *super().step(action)[:4], {"time": time.perf_counter_ns(), "yield": np.nan}


def offset(function):
    return showing(function, observation_space=FLOAT64)


class Drifting(CompiledProbe):
    def step(self, state, action, key):
        return (state[0], state[1] + 0.5), 0.0, False


class Escaping(CompiledProbe):
    def step(self, state, action, key):
        return (state[0] + jnp.ones(1), state[1]), 0.0, False


FLOAT64 = spaces.Box(-np.inf, np.inf, (1,), np.float64)
FAULTY = {
    "step 3: the reward is nan": probe("python", nan_at=3),
    "step 2: the reward is nan": probe("compiled", nan_at=2),
    "observation is inf": lambda: showing(lambda value: value * np.inf if value > 0.9 else value),
    "rounds it to float32, in steps of 0.0625": lambda: offset(lambda value: np.float32(value + 1e6)),
    "rounds it to float32, in steps of 128": lambda: offset(
        lambda value: np.float32(500 * value + 1.7e9).astype(float)
    ),
    "range of 2e+20": lambda: Sound(action_space=spaces.Box(-1e20, 1e20, (1,))),
    "keep the shapes and types": Drifting,
    "Environment 1 of 2": lambda: gymnasium.vector.SyncVectorEnv([PythonProbe, probe("python", nan_at=2)]),
}
DOUBTFUL = {
    "overwrote the array": reusing,
    "same seed and actions": lambda: showing(lambda value: np.random.rand(1).astype(np.float32)),
    "outside its space's -1 to 1": lambda: showing(lambda value: np.float32(1.01 * value)),
    "to 1.0000005, outside": lambda: showing(lambda value: np.where(value > 0, 1.0000005, value)),
    "not always a Python bool": Flagged,
    "changes its action in place": Scaling,
    "as a list": lambda: showing(list),
    "as a Series": lambda: showing(pytest.importorskip("pandas").Series),
    "NormalizeObservation keeps": lambda: gymnasium.wrappers.vector.NormalizeObservation(
        gymnasium.vector.SyncVectorEnv([Sound, Sound])
    ),
    "NormalizeReward keeps": lambda: gymnasium.wrappers.NormalizeReward(Sound()),
    "No episode ended in 300 steps": Endless,
    "Two seeds gave the same": lambda: showing(lambda value: np.zeros(1, np.float32)),
    "lacks a limit": lambda: Sound(action_space=spaces.Box(-np.inf, np.inf, (1,))),
    "but its space says": lambda: Sound(observation_space=spaces.Box(-1e9, 1e9, (1,))),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_faults_are_found(fault):
    report = upslope.check(FAULTY[fault], steps=300)
    assert fault in report.faults[0]
    assert not report.passed


@pytest.mark.parametrize("warning", DOUBTFUL)
def test_doubts_are_only_warnings(warning):
    report = upslope.check(DOUBTFUL[warning], steps=300)
    assert (len(report.warnings), report.faults) == (1, [])
    assert warning in report.warnings[0]


def test_a_compiled_environment_is_held_to_its_limits_too():
    report = upslope.check(Escaping, steps=50)
    assert report.passed
    assert "outside its space" in report.warnings[0]


def nested():
    return Sampler(spaces.Dict(a=spaces.Box(0, 255, (8, 8), np.uint8), b=spaces.Box(0, 1, ())), spaces.MultiBinary(2))


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (Sound, "sac"),
        (lambda: showing(lambda value: 50 * value + 1000, observation_space=FLOAT64), "sac"),
        (lambda: offset(lambda value: value + 1.7e9), "sac"),
        (lambda: offset(lambda value: np.float32(np.round(2 * value) + 1e6)), "sac"),
        (lambda: showing(lambda value: value), "sac"),  # float64 in a space of float32
        (Timed, "sac"),
        ("FrozenLake-v1", "q-learning"),
        (lambda: upslope.make("upslope/CartPole-v1"), "dqn"),
        (lambda: gymnasium.make_vec("CartPole-v1", 4), "dqn"),
        (nested, "ppo"),
    ],
)
def test_sound_environments_pass(env, agent, monkeypatch):
    monkeypatch.setattr("upslope.checkup.checkup.SLOW_STEP", np.inf)
    report = upslope.check(env, steps=200)
    assert (report.faults, report.warnings, report.agent, report.steps) == ([], [], agent, 200)
    assert report.episodes > 0
    assert report.step_seconds > 0


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_only_legal_actions_are_tried_in_a_vector(mode):
    assert upslope.check(counters("sync", mode, copy=False), steps=50).passed
