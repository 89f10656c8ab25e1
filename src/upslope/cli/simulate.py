"""`upslope simulate`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

import upslope
from upslope.cli import own_code
from upslope.cli.output import Json, answering
from upslope.cli.runs import BaselineName, EnvArgs, Limits, MaxSteps, OtherEnv, PolicyPath, Track, Vary
from upslope.reports.numbers import finite
from upslope.training.settings import config


def simulate(
    policy: PolicyPath,
    env: OtherEnv = None,
    env_arg: EnvArgs = None,
    baseline: BaselineName = None,
    track: Track = None,
    limit: Limits = None,
    vary: Vary = None,
    margins: Annotated[
        bool | None, typer.Option(help="Add gain and dead time until the loop oscillates. [default: with --vary]")
    ] = None,
    episodes: Annotated[int, typer.Option(help="Episodes that each controller plays.")] = 20,
    seed: Annotated[int, typer.Option(help="Fixes the episodes.")] = 0,
    max_steps: MaxSteps = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the report and CSV files. [default: a new one by the policy]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw and measure a policy's time responses, beside your own controller's."""
    with answering(as_json) as answer:
        from upslope.simulation.simulating import FILES
        from upslope.storage.files import first_free

        policy = policy.expanduser()
        beside = policy if policy.is_dir() else policy.parent
        out = out or first_free(lambda number: beside / f"simulation-{number}")
        controller = own_code.load_controller(baseline)
        result = upslope.simulate(
            upslope.load(policy, baseline=controller),
            env,
            baseline=controller,
            track=config.parse_track(track),
            limits=limit or None,
            vary=vary,
            margins=margins,
            episodes=episodes,
            seed=seed,
            env_args=config.parse_pairs(env_arg or [], "--env-arg"),
            max_steps=max_steps,
            out=out,
        )
        answer.data = {
            "figures": _as_data(result.figures),
            "sweeps": [
                {"name": sweep.name, "values": sweep.values, "figures": [*map(_as_data, sweep.figures)]}
                for sweep in result.sweeps
            ],
            "margins": {
                name: {kind: one._asdict() for kind, one in found._asdict().items()}
                for name, found in result.margins.items()
            },
            "verdict": result.verdict and finite(dataclasses.asdict(result.verdict)),
            "beats_baseline": result.beats_baseline,
            "out": str(out),
        }
        answer.lines = [str(result), f"Wrote {', '.join(FILES)} in {out}"]


def _as_data(figures: list[Any]) -> list[dict[str, Any]]:
    return [{**figure._asdict(), "values": finite(figure.values)} for figure in figures]
