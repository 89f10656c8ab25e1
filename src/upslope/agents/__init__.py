"""The agents, one file a paper. Listing them imports none of them."""

import importlib
from typing import TYPE_CHECKING

from upslope.errors import unknown

if TYPE_CHECKING:
    from upslope.agents.base import Agent

# name: (module, class, summary)
AGENTS = {
    "ddpg": ("ddpg", "DDPG", "Deep deterministic policy gradient"),
    "td3": ("td3", "TD3", "DDPG with twin critics, smoothed targets and a delayed actor"),
    "sac": ("sac", "SAC", "Soft actor-critic, with a learnt temperature"),
    "copdac-q": ("copdac", "COPDACQ", "Compatible off-policy deterministic actor-critic, by Q-learning"),
    "copdac-gq": ("copdac", "COPDACGQ", "The same, by gradient Q-learning"),
    "dac": ("dac", "DAC", "On-policy deterministic actor-critic, by Sarsa"),
    "opdac": ("dac", "OPDAC", "Off-policy deterministic actor-critic, with a general critic"),
    "stochastic-ac": ("stochastic_ac", "StochasticAC", "On-policy Gaussian actor-critic, with traces"),
    "offpac": ("stochastic_ac", "OffPAC", "Off-policy Gaussian actor-critic"),
    "copdac-b": ("bandit", "COPDACB", "Deterministic batch learner of one best action"),
    "sac-b": ("bandit", "SACB", "Stochastic batch learner of one best action"),
}


def agent_class(name: str) -> "type[Agent]":
    key = str(name).strip().lower().replace("_", "-")
    if key not in AGENTS:
        raise unknown("agent", name, AGENTS)
    module, class_name, _ = AGENTS[key]
    return getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
