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
}


def agent_class(name: str) -> "type[Agent]":
    key = str(name).strip().lower().replace("_", "-")
    if key not in AGENTS:
        raise unknown("agent", name, AGENTS)
    module, class_name, _ = AGENTS[key]
    return getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
