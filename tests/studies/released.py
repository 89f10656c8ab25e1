"""The calls behind the folders in format-1. Version 0.1.0 ran this file, in that folder, to write them."""

import datetime
import json
import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium
import numpy as np

import upslope
from upslope.tabular import MDP

QUICK = {"steps": 200, "episodes": 5, "cores": 1, "progress": False}
PLAIN = {"design": SimpleNamespace(limits=(0.5, 1.0), table=np.eye(2), sizes=[1, 2])}
DATED = {"design": datetime.date(2020, 1, 1)}
NESTED = {"design": SimpleNamespace(sizes=[1, 23])}
MIXED = ("q-learning", {"agent": "dqn", "hidden": [4], "warmup": 32})


def compare(out, env_args=PLAIN, agents=("q-learning",), seeds=1, **more):
    return upslope.compare("valve.py:Valve", agents, seeds=seeds, env_args=env_args, out=out, **QUICK, **more)


def tune(out, **more):
    return upslope.tune("valve.py:Valve", "sarsa", trials=2, seeds=1, check_seeds=1, out=out, **QUICK, **more)


def mdp():
    transitions = np.eye(12)[np.minimum(np.arange(12)[:, None] + [0, 1], 11)]
    return MDP(transitions, np.tile([0.0, 1.0], (12, 1)), 0.9, start=0)


def built_in(out, **more):
    envs = [mdp(), "FrozenLake-v1"]
    return upslope.compare(envs, upslope.Sarsa(exploration=0.5), seeds=1, out=out, **QUICK, **more)


def scripts_own():
    """Known by their bytecode, since they cannot be imported."""

    class Still(upslope.Env):
        max_episode_steps: int = 3
        observation_space = action_space = property(lambda self: gymnasium.spaces.Discrete(2))

        def reset(self, key):
            return 0

        def step(self, state, action, key):
            return state, 0.0, False

    make = upslope.make
    return {
        "class": Still,
        "instance": Still(),
        "lambda": lambda: make("upslope/CartPole-v1"),
        "mdp": lambda: MDP(np.ones((1, 2, 1)), np.ones((1, 2))),
    }


IDS = ["Pendulum-v1", "CartPole-v1", "ContinuousBandit-v0", "ContinuousMountainCar-v0", "SwingPendulum-v0"]
IDS += ["PuddleWorld-v0", "Octopus-v0", "OctopusRoaming-v0", "LinearQuadratic-v0"]
# An instance of the last holds matrices whose last bits depend on the build of LAPACK.
EXACT = IDS[:-1]
CONTINUOUS = ["DDPG", "TD3", "SAC", "PPO", "A2C", "Reinforce", "COPDACQ", "COPDACGQ", "DAC", "OPDAC"]
CONTINUOUS += ["StochasticAC", "OffPAC", "COPDACB", "SACB"]
# Studies that were stopped before their first run: environments and agents.
UNSTARTED = {
    "ids": lambda: (["Pendulum-v1", *(f"upslope/{name}" for name in IDS)], upslope.A2C()),
    "instances": lambda: ({name: upslope.make(f"upslope/{name}") for name in EXACT}, upslope.A2C()),
    "unlabelled": lambda: ([upslope.make("upslope/CartPole-v1"), upslope.make("valve.py:Valve"), mdp()], "dqn"),
    "wrapped": lambda: (gymnasium.make("upslope/Pendulum-v1"), upslope.A2C()),
    "mdps": lambda: ({"lake": MDP.from_env("FrozenLake-v1"), "env": mdp().as_env(50)}, upslope.QLearning()),
    "objects": lambda: ("Pendulum-v1", [getattr(upslope, name)() for name in CONTINUOUS]),
    "names": lambda: ("MountainCarContinuous-v0", ["copdac-b", "reinforce"]),
    "script": lambda: (scripts_own(), upslope.DQN()),
}


def begin(name):
    """Goes as far as the first run."""
    envs, agents = UNSTARTED[name]()
    with mock.patch("upslope.studies.study.Study.run", side_effect=InterruptedError), suppress(InterruptedError):
        upslope.compare(envs, agents, seeds=1, out=f"unstarted/{name}", **QUICK | {"steps": 5_000})


if __name__ == "__main__":
    for name in UNSTARTED:
        begin(name)
    built_in("built-in")
    compare("compared", seeds=2)
    compare("dated", DATED)
    compare("nested", NESTED)
    compare("mixed", agents=MIXED)
    tune("tuned")
    os.environ["VALVE_STUCK"] = "1"
    compare("compared", seeds=3)
    for file in [*Path().glob("*/report.html"), *Path().glob("*/*.csv"), *Path().glob("*/**/.*")]:
        file.unlink()
    for file in Path().glob("unstarted/*/study.json"):  # on one line
        file.write_text(json.dumps(json.loads(file.read_text())))
    for file in Path().glob("*/runs/*.json"):  # a traceback names the machine's folders
        file.write_text(json.dumps(json.loads(file.read_text()) | {"trace": None}))
