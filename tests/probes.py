"""The probe environments of `upslope.testing`, agents sized for them, and helpers for comparing runs."""

import numpy as np

import upslope
from upslope.agents import registry
from upslope.testing import probes
from upslope.testing.probes import CompiledProbe, DiscreteCompiledProbe

DEEP, BANDITS = ("ddpg", "td3", "sac"), ("copdac-b", "sac-b")
GRADIENT, TABLES = ("reinforce", "a2c", "ppo"), ("q-learning", "sarsa")
# Those that take any environment. test_apg.py holds `apg`, which takes only compiled ones, to the same rules.
# `svg` has the same learner, and is tried on a plant in test_baseline.py.
AGENTS = [name for name in registry.AGENTS if name not in ("apg", "svg")]
DISCRETE = ("dqn", *TABLES)


class PythonProbe(probes.PythonProbe):
    """It also records what is done to it."""

    def __init__(self, **parameters):
        super().__init__(**parameters)
        self.seeds = []
        self.actions = []
        self.closed = False

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.actions.append(action)
        return super().step(action)

    def close(self):
        self.closed = True


class DiscretePythonProbe(PythonProbe):
    action_space = probes.DiscretePythonProbe.action_space


def probe(kind, discrete=False, **parameters):
    """A factory of probes that are cut off every five steps."""
    classes = {"python": (PythonProbe, DiscretePythonProbe), "compiled": (CompiledProbe, DiscreteCompiledProbe)}
    return lambda: classes[kind][discrete](**parameters)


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
