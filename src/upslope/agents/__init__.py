"""The agents, one file a paper. Listing them imports none of them."""

import importlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from upslope.errors import unknown

if TYPE_CHECKING:
    from upslope.agents.base import Agent
    from upslope.spaces.actions import Actions
    from upslope.spaces.observations import Observations

# name: (module, class, summary)
AGENTS = {
    "ddpg": ("ddpg", "DDPG", "Deep deterministic policy gradient"),
    "td3": ("td3", "TD3", "DDPG with twin critics, smoothed targets and a delayed actor"),
    "sac": ("sac", "SAC", "Soft actor-critic, with a learnt temperature"),
    "dqn": ("dqn", "DQN", "Deep Q-learning, with double, dueling, n-step and prioritised options"),
    "ppo": ("ppo", "PPO", "Proximal policy optimisation, for any kind of action"),
    "a2c": ("a2c", "A2C", "Advantage actor-critic, with a V or a Q critic"),
    "reinforce": ("reinforce", "Reinforce", "The Monte Carlo policy gradient, with a choice of estimators"),
    "q-learning": ("table_agents", "QLearning", "Off-policy TD control, with a table"),
    "sarsa": ("table_agents", "Sarsa", "On-policy TD control, with a table"),
    "copdac-q": ("copdac", "COPDACQ", "Compatible off-policy deterministic actor-critic, by Q-learning"),
    "copdac-gq": ("copdac", "COPDACGQ", "The same, by gradient Q-learning"),
    "dac": ("dac", "DAC", "On-policy deterministic actor-critic, by Sarsa"),
    "opdac": ("dac", "OPDAC", "Off-policy deterministic actor-critic, with a general critic"),
    "stochastic-ac": ("stochastic_ac", "StochasticAC", "On-policy Gaussian actor-critic, with traces"),
    "offpac": ("stochastic_ac", "OffPAC", "Off-policy Gaussian actor-critic"),
    "copdac-b": ("bandit", "COPDACB", "Deterministic batch learner of one best action"),
    "sac-b": ("bandit", "SACB", "Stochastic batch learner of one best action"),
}

ACTIONS_TAKEN: "dict[str, Callable[[Actions], bool]]" = {
    "continuous": lambda actions: not actions.choices,
    "Discrete": lambda actions: len(actions.choices) == actions.size == 1,
    "any": lambda actions: True,
}
MOST_STATES_TO_TABULATE = 10_000  # by default; beyond that, a network's generalising is worth more


def suited_agent(observations: "Observations", actions: "Actions") -> str:
    """The agent to use on these spaces when none is named."""
    layout = observations.layout
    if ACTIONS_TAKEN["Discrete"](actions):
        finite = len(layout.categories) == layout.frame_size
        few = finite and (layout.size == 1 or math.prod(layout.categories) ** layout.history <= MOST_STATES_TO_TABULATE)
        return "q-learning" if few else "dqn"
    return "ppo" if actions.choices or actions.unbounded() else "sac"


def agent_class(name: str) -> "type[Agent]":
    key = str(name).strip().lower().replace("_", "-")
    if key not in AGENTS:
        raise unknown("agent", name, AGENTS)
    module, class_name, _ = AGENTS[key]
    return getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
