"""`upslope identify`."""

from pathlib import Path
from typing import Annotated

import typer

import upslope
from upslope.cli.output import Json, answering
from upslope.cli.runs import Limits, Track
from upslope.cli.shell import command
from upslope.training.settings import config


def identify(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG.csv...", help="Logs of the same plant.")],
    actions: Annotated[list[str], typer.Option(help="The columns that a controller sets, separated by commas.")],
    track: Track = None,
    limit: Limits = None,
    time: Annotated[str | None, typer.Option(help="The column of times. [default: one called time or date]")] = None,
    episode: Annotated[str | None, typer.Option(help="The column of episodes. [default: one called episode]")] = None,
    reward: Annotated[str | None, typer.Option(help="The column of rewards. [default: one called reward]")] = None,
    seed: Annotated[int, typer.Option(help="Fixes every random choice.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The model's file. [default: a new one, named after the log]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Learn a model of a plant from its log, and show how well it fits."""
    with answering(as_json) as answer:
        from upslope.models import learnt
        from upslope.storage.files import first_free, replacing

        out = (
            out.expanduser()
            if out
            else first_free(lambda number: Path(f"{logs[0].stem}-model-{number}{learnt.SUFFIX}"))
        )
        arguments, others = config.plant_arguments(actions, track, limit)
        if others:
            raise upslope.UpslopeError(
                f'Here --limit takes an action\'s range, as in "0<power<100". Give {others[0]} to train.'
            )
        model = upslope.identify(logs, **arguments, time=time, episode=episode, reward=reward, seed=seed, out=out)
        fit, picture = model.fit, out.with_suffix(".png")
        with replacing(picture) as temporary:
            fit.picture().savefig(temporary, format="png")
        answer.data = {
            "model": str(out),
            "picture": str(picture),
            "steps": fit.steps,
            "dt": fit.dt,
            "dead_time": fit.dead_time,
        }
        answer.data |= {"readings": fit.readings, "coverage": fit.coverage, "doubts": fit.doubts}
        answer.lines = [
            str(model),
            f"Model:   {out}",
            f"Picture: {picture}",
            f"To train on it: {command('upslope', 'train', out)}",
        ]
