"""`upslope list`."""

import dataclasses
from typing import Annotated

import typer

from upslope.agents.registry import AGENTS, agent_class
from upslope.cli.output import Json, answering
from upslope.envs.registry import ENVIRONMENTS
from upslope.reports.columns import table
from upslope.training.settings import recipes


def show(
    agent: Annotated[str | None, typer.Argument(help="List this agent's settings instead.")] = None,
    as_json: Json = False,
) -> None:
    """List the agents, compiled environments and recipes."""
    with answering(as_json) as answer:
        if agent:
            fields = dataclasses.fields(agent_class(agent))
            answer.data = {
                field.name: {"default": field.default, "meaning": field.metadata["meaning"]} for field in fields
            }
            answer.lines = table(
                [(name, str(about["default"]), about["meaning"]) for name, about in answer.data.items()]
            )
            return
        answer.data = {
            "agents": {name: spec.summary for name, spec in AGENTS.items()},
            "environments": {name: spec.summary for name, spec in ENVIRONMENTS.items()},
            "recipes": recipes.everything(),
        }
        answer.lines = [
            "Agents (`upslope list AGENT` shows an agent's settings)",
            *table(list(answer.data["agents"].items())),
            "\nCompiled environments (any Gymnasium id or file.py:factory works too)",
            *table(list(answer.data["environments"].items())),
            "\nRecipes (the first agent is the default)",
            *table([(env, ", ".join(tuned)) for env, tuned in answer.data["recipes"].items()]),
        ]
