"""What a study calls upslope's own classes and functions. The names are given outright, so a rename loses no study."""

import functools
import re
import sys
from typing import Any

from upslope.agents.base import Agent
from upslope.agents.registry import AGENTS, agent_class
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv
from upslope.envs.base import Env
from upslope.envs.loading.source import make
from upslope.envs.registry import ENVIRONMENTS, built_in
from upslope.studies.code.copier import Copier
from upslope.training.settings.plan import Plan


def is_our_module(name: str | None) -> bool:
    return (name or "").partition(".")[0] == "upslope"


def is_our_entry_point(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"upslope(\.\w+)+:\w+", value) is not None


def stable_name(definition: Any) -> str | None:
    """Of one of our classes or functions. None for one that no documented call hands to a user."""
    if name := _stable_names().get(definition):
        return name
    toolkit = sys.modules.get("upslope.toolkit")  # a user who holds one of its parts has imported it
    exported = getattr(toolkit, "__all__", ())
    return next((f"toolkit.{name}" for name in exported if getattr(toolkit, name) is definition), None)


@functools.cache
def _stable_names() -> dict[Any, str]:
    # SciPy's sparse matrices are slow to import, and most studies never come here.
    from upslope.tabular.env import TabularEnv
    from upslope.tabular.mdp import MDP

    names: dict[Any, str] = {
        Agent: "agent",
        Env: "env",
        make: "make",
        GymnasiumEnv: "as gymnasium",
        MDP: "mdp",
        TabularEnv: "mdp as env",
        Plan: "plan",
        Copier: "copier",
    }
    return names | {agent_class(name): name for name in AGENTS} | {built_in(name): name for name in ENVIRONMENTS}
