"""Reinforcement learning that trains a controller on a laptop in seconds.

Names are imported when first used, so that the command line starts at once and a saved policy runs without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from upslope.agents.registry import AGENTS
from upslope.common.import_hook import when_imported
from upslope.envs.registry import register

__version__ = "0.2.0"

when_imported("gymnasium", register)

if TYPE_CHECKING:  # type checkers and editors cannot follow `__getattr__`
    from upslope import tabular as tabular
    from upslope.agents.base import Agent as Agent
    from upslope.agents.dpg.bandit import COPDACB as COPDACB
    from upslope.agents.dpg.bandit import SACB as SACB
    from upslope.agents.dpg.copdac import COPDACGQ as COPDACGQ
    from upslope.agents.dpg.copdac import COPDACQ as COPDACQ
    from upslope.agents.dpg.dac import DAC as DAC
    from upslope.agents.dpg.dac import OPDAC as OPDAC
    from upslope.agents.dpg.stochastic_ac import OffPAC as OffPAC
    from upslope.agents.dpg.stochastic_ac import StochasticAC as StochasticAC
    from upslope.agents.off_policy.ddpg import DDPG as DDPG
    from upslope.agents.off_policy.dqn import DQN as DQN
    from upslope.agents.off_policy.sac import SAC as SAC
    from upslope.agents.off_policy.td3 import TD3 as TD3
    from upslope.agents.on_policy.a2c import A2C as A2C
    from upslope.agents.on_policy.ppo import PPO as PPO
    from upslope.agents.on_policy.reinforce import Reinforce as Reinforce
    from upslope.agents.tabular import QLearning as QLearning
    from upslope.agents.tabular import Sarsa as Sarsa
    from upslope.agents.value_gradient.apg import APG as APG
    from upslope.agents.value_gradient.svg import SVG as SVG
    from upslope.checkup.checkup import check as check
    from upslope.envs.base import Env as Env
    from upslope.envs.loading.source import make as make
    from upslope.errors import DivergenceError as DivergenceError
    from upslope.errors import EnvError as EnvError
    from upslope.errors import FaultError as FaultError
    from upslope.errors import UpslopeError as UpslopeError
    from upslope.evaluation.evaluation import Evaluation as Evaluation
    from upslope.evaluation.evaluation import evaluate as evaluate
    from upslope.models.identifying import identify as identify
    from upslope.models.plants import plant as plant
    from upslope.plotting.plots import plot as plot
    from upslope.policy.policy import Policy as Policy
    from upslope.policy.policy import load as load
    from upslope.simulation.simulating import simulate as simulate
    from upslope.simulation.simulation import Simulation as Simulation
    from upslope.studies.comparing import compare as compare
    from upslope.studies.many import Member as Member
    from upslope.studies.many import train_many as train_many
    from upslope.studies.results.comparison import Comparison as Comparison
    from upslope.studies.results.tuned import Tuned as Tuned
    from upslope.studies.tuning import tune as tune
    from upslope.training.api import resume as resume
    from upslope.training.api import train as train
    from upslope.training.run import Interrupted as Interrupted
    from upslope.training.run import Run as Run
    from upslope.training.trainee import Trainee as Trainee
else:
    _MODULES = {
        **{spec.class_name: f"agents.{spec.module}" for spec in AGENTS.values()},
        "Agent": "agents.base",
        "Comparison": "studies.results.comparison",
        "DivergenceError": "errors",
        "Env": "envs.base",
        "EnvError": "errors",
        "Evaluation": "evaluation.evaluation",
        "FaultError": "errors",
        "Interrupted": "training.run",
        "Member": "studies.many",
        "Policy": "policy.policy",
        "Run": "training.run",
        "Simulation": "simulation.simulation",
        "Trainee": "training.trainee",
        "Tuned": "studies.results.tuned",
        "UpslopeError": "errors",
        "check": "checkup.checkup",
        "compare": "studies.comparing",
        "evaluate": "evaluation.evaluation",
        "identify": "models.identifying",
        "plant": "models.plants",
        "load": "policy.policy",
        "make": "envs.loading.source",
        "plot": "plotting.plots",
        "resume": "training.api",
        "simulate": "simulation.simulating",
        "train": "training.api",
        "train_many": "studies.many",
        "tune": "studies.tuning",
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name == "tabular":
            return importlib.import_module("upslope.tabular")
        if name not in _MODULES:
            raise AttributeError(f"module 'upslope' has no attribute {name!r}")
        return getattr(importlib.import_module(f"upslope.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
