"""`upslope compare` and `upslope tune`."""

import itertools
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import upslope
from upslope.agents import registry
from upslope.cli import own_code
from upslope.cli.output import Json, answering
from upslope.cli.runs import ENV_HELP, AgentName, BaselineName, EnvArgs
from upslope.cli.shell import command
from upslope.errors import UpslopeError
from upslope.training.settings import config

Steps = Annotated[int | None, typer.Option(help="Each run's budget of environment steps.")]
Changes = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A setting for every run.")]
Episodes = Annotated[int, typer.Option(help="Episodes on which each final policy is scored.")]
Out = Annotated[
    Path | None,
    typer.Option(help="The study's folder; the same command continues in it. [default: a new one under runs/]"),
]
Cores = Annotated[int | None, typer.Option(help="Runs at a time. [default: one for each core]")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on Ray: local, auto or HOST:PORT.")]
AGENTS_HELP = (
    "Separated by commas: names or your own file.py:Class, each with any settings (td3:noise=0.1:hidden=32,32), "
    "or TOML files."
)
BETWEEN_AGENTS = re.compile(r",(?!\s*\d+\s*(?:[,:)\]]|$))")  # any comma but one before a number, as in hidden=64,64


def compare(
    envs: Annotated[list[str], typer.Argument(metavar="ENV...", help=ENV_HELP)],
    agents: Annotated[list[str], typer.Option(metavar="A,B", help=AGENTS_HELP)],
    seeds: Annotated[int, typer.Option(help="Runs of each agent on each environment.")] = 8,
    first_seed: Annotated[int, typer.Option(help="The seeds count up from this.")] = 0,
    steps: Steps = None,
    changes: Changes = None,
    env_arg: EnvArgs = None,
    baseline: BaselineName = None,
    episodes: Episodes = 20,
    out: Out = None,
    cores: Cores = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Compare agents or settings over many seeds."""
    with answering(as_json) as answer, _folder(out, "compare") as folder:
        from upslope.studies.results.comparison import REPORT_FILE

        env_args = config.parse_pairs(env_arg or [], "--env-arg")
        found = upslope.compare(
            envs,
            parse_agents(",".join(agents), env_args),
            seeds=range(first_seed, first_seed + seeds),
            steps=steps,
            out=folder,
            settings=config.parse_settings(changes or [], "--set"),
            env_args=env_args,
            baseline=own_code.load_controller(baseline),
            episodes=episodes,
            cores=cores,
            ray=ray,
        )
        answer.data = found.data() | {"out": str(folder), "report": str(folder / REPORT_FILE)}
        answer.lines = [str(found), "", f"Report: {folder / REPORT_FILE}"]
        answer.status = int(answer.data["failed"] == len(found.runs))


def tune(
    env: Annotated[str, typer.Argument(help=ENV_HELP)],
    agent: AgentName = None,
    trials: Annotated[int, typer.Option(help="Candidates to try.")] = 24,
    seeds: Annotated[int, typer.Option(help="Runs of each candidate that is not pruned.")] = 3,
    check_seeds: Annotated[int, typer.Option(help="Fresh seeds for checking the winner against the defaults.")] = 8,
    steps: Steps = None,
    changes: Changes = None,
    search: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RANGE", help="Search only these: noise=0.05,0.5 or the choices n_step=[1,3,5]."),
    ] = None,
    env_arg: EnvArgs = None,
    baseline: BaselineName = None,
    episodes: Episodes = 20,
    seed: Annotated[int, typer.Option(help="Fixes the search's choices.")] = 0,
    out: Out = None,
    cores: Cores = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Search for better settings, and check them on fresh seeds."""
    with answering(as_json) as answer, _folder(out, "tune") as folder:
        from upslope.studies.results.comparison import REPORT_FILE
        from upslope.studies.results.tuned import CONFIG_FILE

        found = upslope.tune(
            env,
            own_code.resolve(agent),
            trials=trials,
            seeds=seeds,
            check_seeds=check_seeds,
            steps=steps,
            out=folder,
            settings=config.parse_settings(changes or [], "--set"),
            space=config.parse_settings(search or [], "--search"),
            env_args=config.parse_pairs(env_arg or [], "--env-arg"),
            baseline=own_code.load_controller(baseline),
            episodes=episodes,
            seed=seed,
            cores=cores,
            ray=ray,
        )
        files = {"out": str(folder), "config": str(folder / CONFIG_FILE), "report": str(folder / REPORT_FILE)}
        answer.data = found.data() | files
        own = ["--agent", agent] if own_code.names_code(agent) else []  # the file cannot name code
        own += ["--baseline", baseline] if baseline else []
        again = command("upslope", "train", env, *own, "--config", files["config"])
        answer.lines = [str(found), f"Report: {files['report']}", f"To train with them: {again}"]


def parse_agents(text: str, env_args: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each agent's settings, by the text that named it."""
    agents: dict[str, dict[str, Any]] = {}
    for item in map(str.strip, BETWEEN_AGENTS.split(text)):
        if item in agents:
            raise UpslopeError(f"--agents names {item} twice.")
        if item.endswith(".toml"):
            agents[item], own_args = config.read(Path(item))
            if differing := [name for name in own_args if name not in env_args]:
                raise UpslopeError(
                    f"{item} builds its environment with {', '.join(differing)}. "
                    f"All agents must meet the same environment, so give that with --env-arg."
                )
        else:
            agents[item] = _agent_with_settings(item)
    return agents


def _agent_with_settings(text: str) -> dict[str, Any]:
    """From `td3:noise=0.1`, or `file.py:Class:noise=0.1`."""
    first, *rest = text.split(":")
    rest_of_name = [] if registry.is_name(first) else list(itertools.takewhile(lambda part: "=" not in part, rest))
    name = ":".join([first, *rest_of_name])
    agent = own_code.load_class(name) if own_code.names_code(name) else registry.agent_class(name).name
    return {"agent": agent, **config.parse_settings(rest[len(rest_of_name) :], f"After {name}:, --agents")}


@contextmanager
def _folder(out: Path | None, name: str) -> Iterator[Path]:
    from upslope.training.saving.folder import fresh

    with fresh(out, Path("runs"), name) as folder:
        try:
            yield folder
        except KeyboardInterrupt:
            advice = "repeat the command" + ("" if out else f" with --out {command(folder)}")
            print(f"Interrupted. Finished runs are kept: to continue, {advice}.", file=sys.stderr)
            raise typer.Exit(130) from None
