"""Tuned settings for well-known environments. They are data: see recipes.toml."""

import tomllib
from pathlib import Path
from typing import Any

from upslope.agents import agent_class


def everything() -> dict[str, dict[str, dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def find(env_id: str | None, agent: str | None) -> dict[str, Any]:
    """The recipe for an agent, or for the environment's first agent. A compiled twin shares its original's."""
    known = everything()
    if str(env_id).startswith("ALE/") or "NoFrameskip-" in str(env_id):
        env_id = "ALE/*"
    tuned = known.get(str(env_id)) or known.get(str(env_id).removeprefix("upslope/"), {})
    name = agent_class(agent).name if agent else next(iter(tuned), None)
    return {"agent": name, **tuned[name]} if name in tuned else {}
