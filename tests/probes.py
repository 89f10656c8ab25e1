"""Tiny environments with known answers, each in a Python and a compiled form, and helpers for comparing runs.

All have one observation and one action, and their parameters are arrays, so tests share compiled programs.
"""

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import upslope
from upslope.agents import registry

DEEP, BANDITS = ("ddpg", "td3", "sac"), ("copdac-b", "sac-b")
GRADIENT, TABLES = ("reinforce", "a2c", "ppo"), ("q-learning", "sarsa")
DISCRETE = ("dqn", *TABLES)

PARAMETERS = {
    "pay": 0.0,  # the reward of every step
    "best": 0.0,  # the best action is best + slope * obs
    "slope": 0.0,
    "penalty": 0.0,  # times the squared distance from the best action
    "spread": 0.0,  # observations are uniform in ±spread
    "terminate_after": -1.0,
    "nan_at": -1.0,  # the step of an episode whose reward is NaN
}


def reward(p, obs, action, episode_step, xp):
    amount = action[0] if np.ndim(action) else 0.5 * action  # the Discrete actions stand for −0.5, 0 and 0.5
    clean = p["pay"] - p["penalty"] * (amount - p["best"] - p["slope"] * obs[0]) ** 2
    return xp.where(episode_step == p["nan_at"], np.nan, clean)


class PythonProbe(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, **parameters):
        self.p, self.steps, self.seeds, self.actions, self.closed = PARAMETERS | parameters, 0, [], [], False

    def observe(self):
        self.obs = (self.p["spread"] * self.np_random.uniform(-1, 1, 1)).astype(np.float32)
        return self.obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_step = 0
        self.seeds.append(seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.episode_step, self.steps = self.episode_step + 1, self.steps + 1
        self.actions.append(action)
        paid = float(reward(self.p, self.obs, action, self.episode_step, np))
        return self.observe(), paid, self.episode_step == self.p["terminate_after"], self.episode_step == 5, {}

    def close(self):
        self.closed = True


class CompiledProbe(upslope.Env):
    p: dict
    max_episode_steps: int = eqx.field(static=True, default=5)

    def __init__(self, **parameters):
        self.p = {name: np.asarray(value, np.float32) for name, value in (PARAMETERS | parameters).items()}

    observation_space = property(lambda self: PythonProbe.observation_space)
    action_space = property(lambda self: PythonProbe.action_space)

    def reset(self, key):
        return self.p["spread"] * jax.random.uniform(key, (1,), jnp.float32, -1, 1), jnp.int32(0)

    def observe(self, state):
        return state[0]

    def step(self, state, action, key):
        obs, episode_step = state[0], state[1] + 1
        return (
            (self.reset(key)[0], episode_step),
            reward(self.p, obs, action, episode_step, jnp),
            episode_step == self.p["terminate_after"],
        )


class DiscretePythonProbe(PythonProbe):
    action_space = gymnasium.spaces.Discrete(3, start=-1)


class DiscreteCompiledProbe(CompiledProbe):
    action_space = property(lambda self: DiscretePythonProbe.action_space)


def probe(kind, discrete=False, **parameters):
    """A factory of probes that are cut off every five steps."""
    forms = {"python": (PythonProbe, DiscretePythonProbe), "compiled": (CompiledProbe, DiscreteCompiledProbe)}
    return lambda: forms[kind][discrete](**parameters)


def small(name="td3", *, quick_values=False, reckless=False, **changes):
    """An agent sized for the probes. With `quick_values` its values settle fast, and hold no entropy."""
    if name == "dqn":
        settings = {"hidden": (16, 16), "batch_size": 32, "warmup": 64, "target_period": 10, "learning_rate": 3e-3}
        settings |= {"n_step": 1}
    elif name in TABLES:
        settings = {"halving_visits": 20.0}
    elif name in GRADIENT:
        settings = {"hidden": (16,), "horizon": 16 if name == "a2c" else 32, "learning_rate": 0.01}
        settings |= {"reinforce": {"longest_episode": 8}, "ppo": {"epochs": 3, "batch_size": 16}}.get(name, {})
        settings |= {"trace_decay": 0.0} if quick_values else {}
    elif name in DEEP:
        settings = {"hidden": (16, 16), "batch_size": 32, "warmup": 64}
        if quick_values:
            settings |= {"target_rate": 0.2} | ({"temperature": 0.0} if name == "sac" else {})
    elif name in BANDITS:
        settings = {"horizon": 8, "noise": 0.3}
    elif quick_values:
        settings = {"value_rate": 0.03} | ({"critic_rate": 0.003} if "dac" in name else {"learning_rate": 0.0})
    else:
        settings = {"learning_rate": 0.003 if "dac" in name else 0.05, "noise": 0.2, "value_rate": 0.2}
    if reckless:
        rate = "learning_rate" if name in DEEP + BANDITS + GRADIENT + DISCRETE else "value_rate"
        settings[rate] = 1e20 if name in DEEP else 3e38
    return registry.agent_class(name)(**settings | changes)


def train(env, agent=None, **options):
    return upslope.train(env, agent or small(), **{"steps": 2000, "progress": False, "eval_every": 0} | options)


def same_state(one, other):
    assert one.arrays.keys() == other.arrays.keys()
    return all(np.array_equal(array, other.arrays[path]) for path, array in one.arrays.items())


def stored(run, field):
    """One field of the transitions in a run's replay buffer, as [rows, environments, ...]."""
    written = run.arrays["agent/replay/written"]
    rows = run.arrays[f"agent/replay/rows/{field}"][:written]
    return rows + run.arrays["agent/units/rewards/datum"] if field == "reward" else rows
