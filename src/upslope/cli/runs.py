"""`upslope train`, `resume` and `evaluate`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import upslope
from upslope.cli import closing, own_code
from upslope.cli.output import Answer, Json, answering
from upslope.training.settings import config

if TYPE_CHECKING:
    from upslope.training.run import Run

ENV_HELP = (
    "A Gymnasium id, package:id for one that a package registers, file.py:factory or module:factory; "
    "or a log (.csv), an FMU, or a model from `upslope identify`."
)
OtherEnv = Annotated[str | None, typer.Option("--env", help=f"{ENV_HELP} Needed unless the run used an id.")]
EnvArgs = Annotated[
    list[str] | None, typer.Option("--env-arg", metavar="NAME=VALUE", help="An argument for the environment.")
]
TensorBoard = Annotated[bool, typer.Option("--tensorboard", help="Also log for TensorBoard, in the run folder.")]
AgentName = Annotated[
    str | None,
    typer.Option(help="A name from `upslope list`, or your own as file.py:Class or module:Class. [default: chosen]"),
]
StopAt = Annotated[int | None, typer.Option(help="Pause at this step; the budget stays.")]
EvalEnv = Annotated[str | None, typer.Option(help="The environment to evaluate on. [default: another copy]")]
Device = Annotated[str | None, typer.Option(help="Where JAX computes, such as gpu or gpu:1. [default: cpu]")]
PolicyPath = Annotated[Path, typer.Argument(metavar="RUN_OR_POLICY", help="A run folder or a policy file.")]
MaxSteps = Annotated[
    int | None, typer.Option(help="Cut episodes off here. [default: the time limit, or at least 10,000]")
]
Track = Annotated[
    list[str] | None,
    typer.Option(
        metavar="READING=SET_POINT",
        help="A reading that should follow another, each by name or number. "
        "For a log or an FMU, a set point may be a range, as in level=0..2.",
    ),
]

Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--limit", metavar="LOW<SIGNAL<HIGH", help="A reading's limits or an action's range, with one end or both."
    ),
]
Vary = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUES", help="An argument of the environment to vary: delay=3,5,8 or gain=0.5..2."),
]
BASELINE_HELP = "Your own controller, as file.py:name or module:name: a function of the observation, or its maker."
BaselineName = Annotated[str | None, typer.Option(help=BASELINE_HELP)]


def train(
    env: Annotated[str, typer.Argument(help=ENV_HELP)],
    agent: AgentName = None,
    steps: Annotated[int | None, typer.Option(help="The budget of environment steps.")] = None,
    seconds: Annotated[float | None, typer.Option(help="A budget of wall time.")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes every random choice. [default: 0]")] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")] = None,
    config_file: Annotated[Path | None, typer.Option("--config", help="A TOML file of settings.")] = None,
    env_arg: EnvArgs = None,
    track: Track = None,
    actions: Annotated[list[str] | None, typer.Option(help="For a log, the columns that a controller sets.")] = None,
    limit: Limits = None,
    vary: Vary = None,
    baseline: BaselineName = None,
    residual: Annotated[
        float | None, typer.Option(help="The furthest that an action may be from the baseline's.")
    ] = None,
    move_cost: Annotated[
        float | None, typer.Option(help="The reward to give up for each unit that an action moves.")
    ] = None,
    rate_limit: Annotated[float | None, typer.Option(help="The most by which an action may change in a step.")] = None,
    workers: Annotated[int | None, typer.Option(help="Run this many copies, each in a process of its own.")] = None,
    until_return: Annotated[float | None, typer.Option(help="Stop once evaluation reaches this.")] = None,
    eval_env: EvalEnv = None,
    device: Device = None,
    stop_at: StopAt = None,
    tensorboard: TensorBoard = False,
    out: Annotated[Path | None, typer.Option(help="The run folder. [default: a new one under runs/]")] = None,
    as_json: Json = False,
) -> None:
    """Train a policy, and save it in a run folder."""
    with answering(as_json) as answer:
        settings, env_args = config.read(config_file) if config_file else ({}, {})
        settings |= config.parse_settings(changes or [], "--set")
        env_args |= config.parse_pairs(env_arg or [], "--env-arg")
        if actions or env.lower().endswith(".fmu"):  # the plant is then made with them, and tells `train` what to track
            arguments, limit = config.plant_arguments(actions, track, limit)
            env_args, track = env_args | arguments, None
        from upslope.training.saving.folder import fresh

        with fresh(out, Path("runs"), env.rpartition(":")[2]) as folder:
            _report(
                answer,
                lambda: upslope.train(
                    env,
                    own_code.resolve(agent),
                    steps=steps,
                    seconds=seconds,
                    seed=seed,
                    out=folder,
                    settings=settings,
                    env_args=env_args,
                    track=config.parse_track(track),
                    baseline=own_code.load_controller(baseline),
                    limits=limit or None,
                    vary=vary or None,
                    residual=residual,
                    move_cost=move_cost,
                    rate_limit=rate_limit,
                    workers=workers,
                    until_return=until_return,
                    eval_env=eval_env,
                    device=device,
                    stop_at=stop_at,
                    tensorboard=tensorboard,
                ),
                {
                    "--agent": agent if own_code.names_code(agent) else None,
                    "--baseline": baseline,
                    "--eval-env": eval_env,
                    "--device": device or settings.get("device"),
                },
            )


def resume(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    env: OtherEnv = None,
    env_arg: EnvArgs = None,
    agent: Annotated[
        str | None, typer.Option(help="Needed if the run's agent is your own: file.py:Class or module:Class.")
    ] = None,
    baseline: BaselineName = None,
    steps: Annotated[int | None, typer.Option(help="A new total budget.")] = None,
    replay_episode: Annotated[
        bool,
        typer.Option("--replay-episode", help="Restore your environment by repeating the episode's actions."),
    ] = False,
    eval_env: EvalEnv = None,
    device: Device = None,
    stop_at: StopAt = None,
    tensorboard: TensorBoard = False,
    as_json: Json = False,
) -> None:
    """Continue a paused run, or extend a finished one."""
    with answering(as_json) as answer:
        env_args = config.parse_pairs(env_arg or [], "--env-arg")
        _report(
            answer,
            lambda: upslope.resume(
                run,
                env,
                env_args=env_args,
                steps=steps,
                baseline=own_code.load_controller(baseline),
                like=own_code.load_class(agent) if agent else None,
                replay_episode=replay_episode,
                eval_env=eval_env,
                device=device,
                stop_at=stop_at,
                tensorboard=tensorboard,
            ),
            {"--agent": agent, "--baseline": baseline, "--eval-env": eval_env, "--device": device},
        )


def evaluate(
    policy: PolicyPath,
    env: OtherEnv = None,
    env_arg: EnvArgs = None,
    baseline: Annotated[
        str | None, typer.Option(help="For a policy trained with --residual, the controller that it corrects.")
    ] = None,
    episodes: Annotated[int, typer.Option(help="Episodes to average.")] = 100,
    seed: Annotated[int, typer.Option(help="Fixes the episodes' starts.")] = 0,
    max_steps: MaxSteps = None,
    video: Annotated[Path | None, typer.Option(help="Film the first episode, as a .gif or .mp4 file.")] = None,
    sample: Annotated[bool, typer.Option("--sample", help="Draw discrete actions, as in training.")] = False,
    as_json: Json = False,
) -> None:
    """Score a trained policy."""
    with answering(as_json) as answer:
        env_args = config.parse_pairs(env_arg or [], "--env-arg")
        result = upslope.evaluate(
            upslope.load(policy.expanduser(), baseline=own_code.load_controller(baseline)),
            env,
            episodes,
            seed=seed,
            env_args=env_args,
            max_steps=max_steps,
            video=video,
            sample=sample,
        )
        answer.data = {**closing.scores(result), "returns": result.returns.tolist()}
        answer.lines = [closing.score_line(result)]
        if video:
            answer.data["video"] = str(video)
            answer.lines.append(f"Video: {video}")


def _report(answer: Answer, start: Callable[[], Run], flags: dict[str, str | None]) -> None:
    """Train, and say how it went, even after Ctrl-C. `flags` are those that `upslope resume` must be given again."""
    from upslope.reports.progress import CLOSING_LINES_FOLLOW

    try:
        with CLOSING_LINES_FOLLOW.set(True):
            run = start()
    except upslope.Interrupted as interrupt:
        run = interrupt.run
        answer.status = 130
    run.close()
    closing.report(answer, run, flags)
