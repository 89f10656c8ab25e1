"""Reinforcement learning that trains a controller on a laptop in seconds.

Names are imported when first used, so that the command line starts at once and a saved policy runs without JAX.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from upslope import envs
from upslope.agents.registry import AGENTS
from upslope.errors import DivergenceError, EnvError, UpslopeError

if TYPE_CHECKING:
    from upslope.agents.base import Agent
    from upslope.agents.dpg.bandit import COPDACB, SACB
    from upslope.agents.dpg.copdac import COPDACGQ, COPDACQ
    from upslope.agents.dpg.dac import DAC, OPDAC
    from upslope.agents.dpg.stochastic_ac import OffPAC, StochasticAC
    from upslope.agents.off_policy.ddpg import DDPG
    from upslope.agents.off_policy.dqn import DQN
    from upslope.agents.off_policy.sac import SAC
    from upslope.agents.off_policy.td3 import TD3
    from upslope.agents.on_policy.a2c import A2C
    from upslope.agents.on_policy.ppo import PPO
    from upslope.agents.on_policy.reinforce import Reinforce
    from upslope.agents.tabular import QLearning, Sarsa
    from upslope.checkup.checkup import check
    from upslope.envs.base import Env
    from upslope.envs.loading.source import make
    from upslope.evaluation.evaluation import Evaluation, evaluate
    from upslope.plotting.plots import plot
    from upslope.policy.policy import Policy, load
    from upslope.studies.comparing import compare
    from upslope.studies.many import Member, train_many
    from upslope.studies.results.comparison import Comparison
    from upslope.studies.results.tuned import Tuned
    from upslope.studies.tuning import tune
    from upslope.training.api import resume, train
    from upslope.training.run import Interrupted, Run
    from upslope.training.trainee import Trainee

__version__ = "0.2.0"

__all__ = [
    "A2C",
    "COPDACB",
    "COPDACGQ",
    "COPDACQ",
    "DAC",
    "DDPG",
    "DQN",
    "OPDAC",
    "PPO",
    "SAC",
    "SACB",
    "TD3",
    "Agent",
    "Comparison",
    "DivergenceError",
    "Env",
    "EnvError",
    "Evaluation",
    "Interrupted",
    "Member",
    "OffPAC",
    "Policy",
    "QLearning",
    "Reinforce",
    "Run",
    "Sarsa",
    "StochasticAC",
    "Trainee",
    "Tuned",
    "UpslopeError",
    "check",
    "compare",
    "evaluate",
    "load",
    "make",
    "plot",
    "resume",
    "train",
    "train_many",
    "tune",
]

_HOMES = {
    **{class_name: f"agents.{module}" for module, class_name, _ in AGENTS.values()},
    "Agent": "agents.base",
    "Env": "envs.base",
    "make": "envs.loading.source",
    "Trainee": "training.trainee",
    "check": "checkup.checkup",
    "compare": "studies.comparing",
    "Comparison": "studies.results.comparison",
    "plot": "plotting.plots",
    "tune": "studies.tuning",
    "Tuned": "studies.results.tuned",
    **dict.fromkeys(["Policy", "load"], "policy.policy"),
    **dict.fromkeys(["train", "resume"], "training.api"),
    **dict.fromkeys(["Evaluation", "evaluate"], "evaluation.evaluation"),
    **dict.fromkeys(["Interrupted", "Run"], "training.run"),
    **dict.fromkeys(["Member", "train_many"], "studies.many"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'upslope' has no attribute {name!r}")
    return getattr(importlib.import_module(f"upslope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


# Importing Gymnasium would double the time of `upslope --help`. The command registers them when it opens one.
if os.path.basename(sys.argv[0] if sys.argv else "") != "upslope":
    envs.register()
