"""The built-in agents by name. Listing them imports none of them."""

import dataclasses
import importlib
from typing import TYPE_CHECKING, NamedTuple

from upslope.errors import UpslopeError, unknown

if TYPE_CHECKING:
    from upslope.agents.base import Agent


class AgentSpec(NamedTuple):
    module: str  # within upslope.agents
    class_name: str
    summary: str


AGENTS = {
    "ddpg": AgentSpec("off_policy.ddpg", "DDPG", "Deep deterministic policy gradient"),
    "td3": AgentSpec("off_policy.td3", "TD3", "DDPG with twin critics, smoothed targets and a delayed actor"),
    "sac": AgentSpec("off_policy.sac", "SAC", "Soft actor-critic, with a learnt temperature"),
    "apg": AgentSpec(
        "value_gradient.apg", "APG", "The deterministic policy gradient, taken through a compiled environment"
    ),
    "svg": AgentSpec("value_gradient.svg", "SVG", "The same, through a model that it learns of any environment"),
    "dqn": AgentSpec("off_policy.dqn", "DQN", "Deep Q-learning, with double, dueling, n-step and prioritised options"),
    "ppo": AgentSpec("on_policy.ppo", "PPO", "Proximal policy optimisation, for any kind of action"),
    "a2c": AgentSpec("on_policy.a2c", "A2C", "Advantage actor-critic, with a V or a Q critic"),
    "reinforce": AgentSpec(
        "on_policy.reinforce", "Reinforce", "The Monte Carlo policy gradient, with a choice of estimators"
    ),
    "q-learning": AgentSpec("tabular", "QLearning", "Off-policy TD control, with a table"),
    "sarsa": AgentSpec("tabular", "Sarsa", "On-policy TD control, with a table"),
    "copdac-q": AgentSpec("dpg.copdac", "COPDACQ", "Compatible off-policy deterministic actor-critic, by Q-learning"),
    "copdac-gq": AgentSpec("dpg.copdac", "COPDACGQ", "The same, by gradient Q-learning"),
    "dac": AgentSpec("dpg.dac", "DAC", "On-policy deterministic actor-critic, by Sarsa"),
    "opdac": AgentSpec("dpg.dac", "OPDAC", "Off-policy deterministic actor-critic, with a general critic"),
    "stochastic-ac": AgentSpec("dpg.stochastic_ac", "StochasticAC", "On-policy Gaussian actor-critic, with traces"),
    "offpac": AgentSpec("dpg.stochastic_ac", "OffPAC", "Off-policy Gaussian actor-critic"),
    "copdac-b": AgentSpec("dpg.bandit", "COPDACB", "Deterministic batch learner of one best action"),
    "sac-b": AgentSpec("dpg.bandit", "SACB", "Stochastic batch learner of one best action"),
}


def _key(name: str) -> str:
    return str(name).strip().lower().replace("_", "-")


def is_name(name: str) -> bool:
    """Whether a built-in agent answers to `name`."""
    return _key(name) in AGENTS


def agent_class(name: str) -> type[Agent]:
    if not is_name(name):
        raise UpslopeError(
            f"{unknown('agent', name, AGENTS)} For your own, give its class: in Python, or on the command line as "
            f"file.py:MyAgent. Files never run code that they name."
        )
    spec = AGENTS[_key(name)]
    return getattr(importlib.import_module(f"upslope.agents.{spec.module}"), spec.class_name)


def is_built_in(agent: Agent) -> bool:
    """A user's subclass is not, though it inherits the name."""
    return agent.name in AGENTS and type(agent) is agent_class(agent.name)


def built_in_settings(agent: Agent) -> set[str]:
    """The names of its settings, without those that a user's class adds."""
    ancestor = next(cls for cls in type(agent).__mro__ if cls.__module__.startswith("upslope."))
    return {field.name for field in dataclasses.fields(ancestor)}
