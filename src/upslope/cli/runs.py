"""`upslope train`, `resume` and `evaluate`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import upslope
from upslope.cli.output import Answer, Json, answering
from upslope.training import config

if TYPE_CHECKING:
    from upslope.training.run import Run

ENV_HELP = "A Gymnasium id, file.py:factory or module:factory."
OtherEnv = Annotated[str | None, typer.Option("--env", help=f"{ENV_HELP} Needed unless the run used an id.")]
EnvArgs = Annotated[
    list[str] | None, typer.Option("--env-arg", metavar="NAME=VALUE", help="An argument for the environment.")
]
TensorBoard = Annotated[bool, typer.Option("--tensorboard", help="Also log for TensorBoard, in the run folder.")]
StopAt = Annotated[int | None, typer.Option(help="Pause at this step; the budget stays.")]

FINAL_EPISODES, FINAL_STEPS, FINAL_SECONDS = 100, 20_000, 10.0  # for the closing score


def train(
    env: Annotated[str, typer.Argument(help=ENV_HELP)],
    agent: Annotated[str | None, typer.Option(help="See `upslope list`. Chosen for you if left out.")] = None,
    steps: Annotated[int | None, typer.Option(help="The budget of environment steps.")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes every random choice. [default: 0]")] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")] = None,
    config_file: Annotated[Path | None, typer.Option("--config", help="A TOML file of settings.")] = None,
    env_arg: EnvArgs = None,
    workers: Annotated[int | None, typer.Option(help="Run this many copies, each in a process of its own.")] = None,
    until_return: Annotated[float | None, typer.Option(help="Stop once evaluation reaches this.")] = None,
    stop_at: StopAt = None,
    tensorboard: TensorBoard = False,
    out: Annotated[Path | None, typer.Option(help="The run folder. [default: a new one under runs/]")] = None,
    as_json: Json = False,
) -> None:
    """Train a policy, and save it in a run folder."""
    with answering(as_json) as answer:
        settings, env_args = config.read(config_file) if config_file else ({}, {})
        settings |= {config.tidy(name): value for name, value in config.parse_pairs(changes or [], "--set").items()}
        env_args |= config.parse_pairs(env_arg or [], "--env-arg")
        from upslope.training.folder import fresh

        with fresh(out, Path("runs"), env.rpartition(":")[2]) as folder:
            _report(
                answer,
                lambda: upslope.train(
                    env,
                    agent,
                    steps=steps,
                    seed=seed,
                    out=folder,
                    settings=settings,
                    env_args=env_args,
                    workers=workers,
                    until_return=until_return,
                    stop_at=stop_at,
                    tensorboard=tensorboard,
                ),
            )


def resume(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    env: OtherEnv = None,
    env_arg: EnvArgs = None,
    steps: Annotated[int | None, typer.Option(help="A new total budget.")] = None,
    replay_episode: Annotated[
        bool,
        typer.Option("--replay-episode", help="Restore your environment by repeating the episode's actions."),
    ] = False,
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
                replay_episode=replay_episode,
                stop_at=stop_at,
                tensorboard=tensorboard,
            ),
        )


def evaluate(
    policy: Annotated[Path, typer.Argument(metavar="RUN_OR_POLICY", help="A run folder or a policy file.")],
    env: OtherEnv = None,
    env_arg: EnvArgs = None,
    episodes: Annotated[int, typer.Option(help="Episodes to average.")] = 100,
    seed: Annotated[int, typer.Option(help="Fixes the episodes' starts.")] = 0,
    max_steps: Annotated[
        int | None, typer.Option(help="Cut episodes off here. [default: the time limit, or 10,000]")
    ] = None,
    video: Annotated[Path | None, typer.Option(help="Film the first episode, as a .gif or .mp4 file.")] = None,
    as_json: Json = False,
) -> None:
    """Score a trained policy."""
    with answering(as_json) as answer:
        env_args = config.parse_pairs(env_arg or [], "--env-arg")
        result = upslope.evaluate(
            upslope.load(policy), env, episodes, seed=seed, env_args=env_args, max_steps=max_steps, video=video
        )
        answer.data = {**_scores(result), "returns": result.returns.tolist()}
        answer.lines = [_score_line(result)]
        if video:
            answer.data["video"] = str(video)
            answer.lines.append(f"Video: {video}")


def _scores(result: "upslope.Evaluation") -> dict[str, float]:
    return {
        "mean_return": result.mean,
        "std_return": result.std,
        "episodes": len(result.returns),
        "capped": result.capped,
    }


def _score_line(result: "upslope.Evaluation") -> str:
    if len(result.returns) == 1:
        return f"Return {result.mean:.5g} in one episode."
    return f"Mean return {result.mean:.5g} ± {result.std:.3g} over {len(result.returns):,} episodes."


def _closing_score(run: "Run") -> "upslope.Evaluation | None":
    """Long runs can afford more of a game's long episodes. Short runs and slow environments are not kept waiting."""
    from upslope.training.evaluation import score

    assert run.source is not None
    steps, seconds = min(max(FINAL_STEPS, run.steps // 10), 4 * run.steps), max(FINAL_SECONDS, run.seconds / 5)
    try:
        with run.source.opened() as env:
            return score(run.policy, env, FINAL_EPISODES, run.plan.seed, allowance=steps, seconds=seconds)
    except KeyboardInterrupt:  # the run is saved, so Ctrl-C skips only this
        return None


def _report(answer: Answer, go: "Callable[[], Run]") -> None:
    from upslope.training.folder import CURVE_FILE

    try:
        run = go()
    except upslope.Interrupted as interrupt:
        run, answer.status = interrupt.run, 130
    run.close()
    assert run.out is not None
    assert run.source is not None
    answer.data = {
        "steps": run.steps,
        "seconds": run.seconds,
        "mean_return": run.mean_return,
        "out": str(run.out),
    }
    answer.data |= {"agent": run.agent.name, "reached": run.reached, "settings": run.settings}
    answer.lines = [f"{'Paused after' if run.paused else 'Trained for'} {run.steps:,} steps in {run.seconds:.1f} s."]
    if run.plan.until_return is not None and not run.paused:
        answer.lines.append(f"The return {run.plan.until_return:g} was {'' if run.reached else 'not '}reached.")
    if run.plan.eval_every and not (run.paused or run.reached or answer.status) and (result := _closing_score(run)):
        answer.data |= _scores(result)
        answer.lines += [_score_line(result), *[result.cap_notice()] * bool(result.capped)]
    elif run.mean_return is not None:
        answer.lines.append(f"Mean return {run.mean_return:.5g} when last measured.")
    again = ["upslope", "resume", str(run.out)]
    again += [] if run.source.id == run.source.name else ["--env", run.source.name]
    again += [] if run.paused else ["--steps", str(2 * run.steps)]
    answer.lines += [
        f"Policy: {run.out / 'policy.safetensors'}",
        f"Curve:  {run.out / CURVE_FILE}",
        f"To {'continue' if run.paused else 'train for longer'}: {shlex.join(again)}",
    ]
