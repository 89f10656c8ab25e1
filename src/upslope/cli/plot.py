"""`upslope plot`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import upslope
from upslope.cli.output import Json, answering
from upslope.cli.runs import EnvArgs, OtherEnv
from upslope.training.settings import config


def plot(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")],
    env: OtherEnv = None,
    env_arg: EnvArgs = None,
    out: Annotated[
        Path | None, typer.Option(help="A .png, .svg or .pdf file. [default: a new one in the first run's folder]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw runs' learning curves, losses, critics and policies."""
    with answering(as_json) as answer:
        runs = [run.expanduser() for run in runs]
        from upslope.storage.files import first_free

        out = out or first_free(lambda number: runs[0] / f"plot-{number}.png")
        with warnings.catch_warnings(record=True, action="default") as caught:
            upslope.plot(*runs, env=env, env_args=config.parse_pairs(env_arg or [], "--env-arg"), out=out)
        notes = [str(warning.message) for warning in caught or ()]
        for note in notes:
            print(note, file=sys.stderr)
        answer.data = {"out": str(out), "notes": notes}
        answer.lines = [f"Plot: {out}"]
