"""`upslope reproduce`."""

import enum
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from upslope.cli.output import Json, answering
from upslope.errors import UpslopeError
from upslope.reports.columns import table


class Experiment(enum.StrEnum):
    bandit = "bandit"
    control = "control"
    octopus = "octopus"
    variance = "variance"


def reproduce(
    experiment: Annotated[Experiment, typer.Argument(help="A figure of the paper, or variance.", case_sensitive=False)],
    quick: Annotated[bool, typer.Option("--quick", help="A few short runs, to see that it works.")] = False,
    sweep: Annotated[bool, typer.Option("--sweep", help="Search for the step sizes again first.")] = False,
    hard: Annotated[bool, typer.Option("--hard", help="Octopus only: a new target each episode.")] = False,
    out: Annotated[Path | None, typer.Option(help="An empty folder. [default: a new one under results/]")] = None,
    as_json: Json = False,
) -> None:
    """Repeat an experiment from Silver et al., "Deterministic Policy Gradient Algorithms", or compare estimators."""
    with answering(as_json) as answer:
        if hard and experiment != "octopus":
            raise UpslopeError("--hard applies to the octopus only.")
        if sweep and experiment == "variance":
            raise UpslopeError("--sweep does not apply to variance, which uses the default settings.")
        if quick and sweep:
            raise UpslopeError("--sweep takes minutes, so it cannot be --quick.")
        out = out.expanduser() if out else None
        if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise UpslopeError(f"{out} is in use. Choose an empty folder.")
        from upslope.compiling import device
        from upslope.reproduce import bandit, control, octopus, variance
        from upslope.reproduce.protocol import Lab
        from upslope.training.saving.folder import fresh

        experiments: dict[str, Callable[[Lab, bool, bool], None]] = {
            "bandit": bandit.reproduce,
            "control": control.reproduce,
            "variance": variance.reproduce,
            "octopus": functools.partial(octopus.reproduce, hard=hard),
        }
        began = time.perf_counter()
        with fresh(out, Path("results"), experiment) as folder, device.on():
            lab = Lab(folder, progress=True)
            experiments[experiment](lab, quick, sweep)
        files = sorted(str(path) for path in folder.iterdir())
        answer.data = {
            "results": lab.summary,
            "seconds": time.perf_counter() - began,
            "out": str(folder),
            "files": files,
        }
        rows = [tuple(map(_cell, row.values())) for row in lab.summary]
        answer.lines = [*table([tuple(lab.summary[0]), *rows]), f"\nIn {answer.data['seconds']:.0f} s, wrote:", *files]


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
