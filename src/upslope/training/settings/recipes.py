"""Tuned settings for well-known environments. They are data: see recipes.toml."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upslope.agents.registry import agent_class
from upslope.envs.registry import ENVIRONMENTS

if TYPE_CHECKING:
    from upslope.envs.loading.source import Source


def everything() -> dict[str, dict[str, dict[str, Any]]]:
    """Settings by environment, and then by agent."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def find(env_id: str | None, agent: str | None) -> dict[str, Any]:
    """The recipe for an agent, or for the environment's first agent. `upslope/X` shares the recipes of `X`."""
    import gymnasium  # here, so that `upslope list` starts without it

    from upslope.envs.adapters import atari

    known = everything()
    if str(env_id).startswith("ALE/") or atari.is_game(gymnasium.registry.get(env_id)):
        env_id = "ALE/*"
    by_agent = known.get(str(env_id)) or known.get(str(env_id).removeprefix("upslope/"), {})
    name = agent_class(agent).name if agent else next(iter(by_agent), "")
    return {"agent": name, **by_agent[name]} if name in by_agent else {}


def suited(source: Source, agent: str | None) -> dict[str, Any]:
    """The recipe for an environment as it was given. Arguments rule one out, except for a built-in environment."""
    as_tuned = source.standard and (not source.env_args or source.id in ENVIRONMENTS)
    return find(source.id, agent) if as_tuned else {}
