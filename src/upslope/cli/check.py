"""`upslope check`."""

from typing import Annotated

import typer

import upslope
from upslope.cli.output import Json, answering
from upslope.cli.runs import ENV_HELP, EnvArgs
from upslope.training.settings import config


def check(
    env: Annotated[str, typer.Argument(help=ENV_HELP)],
    env_arg: EnvArgs = None,
    steps: Annotated[int | None, typer.Option(help="Random steps to take. [default: 1,000, within 10 s]")] = None,
    seed: Annotated[int, typer.Option(help="Fixes the first episode's start.")] = 0,
    as_json: Json = False,
) -> None:
    """Look for faults in an environment, by taking random actions. Exits with status 1 if it finds any."""
    with answering(as_json) as answer:
        report = upslope.check(env, env_args=config.parse_pairs(env_arg or [], "--env-arg"), steps=steps, seed=seed)
        spaces = {"observation_space": str(report.observation_space), "action_space": str(report.action_space)}
        answer.data = {**vars(report), **spaces, "passed": report.passed}
        answer.lines = [str(report)]
        answer.status = 0 if report.passed else 1
