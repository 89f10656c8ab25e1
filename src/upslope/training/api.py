"""`upslope.train` and `upslope.resume`."""

import dataclasses
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from upslope.agents.base import Agent
from upslope.common import checks
from upslope.compiling import programs
from upslope.compiling.device import CPU, on
from upslope.envs.loading.source import ExternalEnv, Source
from upslope.envs.loading.varying import check_vary
from upslope.errors import UpslopeError
from upslope.policy.controllers import Controller
from upslope.reports.progress import Progress
from upslope.training import timing
from upslope.training.baseline.contest import Baseline
from upslope.training.baseline.start import BaselineStart
from upslope.training.builder import RunBuilder
from upslope.training.planning import advised_baseline, planned
from upslope.training.run import Interrupted, Run
from upslope.training.saving import checkpoint
from upslope.training.saving.folder import Folder
from upslope.training.settings.in_use import in_use
from upslope.training.settings.plan import AgentChoice, Plan
from upslope.training.tensorboard import logging_hook
from upslope.training.trainer import Hook, Trainer

_check_stop = checks.optional(checks.whole(0))


def train(
    env: Any,
    agent: AgentChoice = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    track: Mapping[Any, Any] | None = None,
    baseline: Controller | None = None,
    limits: Mapping[Any, tuple[float | None, float | None]] | Sequence[str] | None = None,
    vary: Mapping[str, Any] | Sequence[str] | None = None,
    residual: float | Sequence[float] | None = None,
    move_cost: float | Sequence[float] | None = None,
    rate_limit: float | Sequence[float] | None = None,
    num_envs: int | None = None,
    workers: int | None = None,
    eval_env: Any = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    until_return: float | None = None,
    device: str | None = None,
    stop_at: int | None = None,
    on_metrics: Hook | None = None,
    tensorboard: bool = False,
    progress: bool = True,
) -> Run:
    """Train a policy.

    Args:
        env: A Gymnasium id, `"package:id"` for one that a package registers, `"module:factory"`,
            `"file.py:factory"`, a class, a factory, an instance, a vector environment or an MDP.
        agent: A name, which takes the environment's recipe if it has one; a class; or an object, used exactly as
            given.
        steps: The budget of environment steps; the recipe's, or the agent's usual one.
        seconds: A budget of wall time. A short trial turns it into one of steps, which is saved. With `steps` as
            well, the time goes into more updates for each step.
        seed: Fixes every random choice; 0 by default.
        out: The run folder. Without it nothing is written, the compile cache aside.
        settings: Changes to the settings of an agent given by name or class, as `--set` makes them.
        env_args: Keyword arguments for building the environment.
        track: Maps each reading that should follow a set point to the reading that holds it, by number or by name.
            The policy then gets memory, with each error and its integral.
        baseline: Your own controller: any function from an observation to an action, with `reset` if it has a state.
            Training starts from it, and the run's `beats_baseline` says whether the policy ended up better.
        limits: Maps signals to (low, high), with None for no limit. An action never leaves its range. The policy
            learns to keep a reading within it, and with a `baseline`, training aims to as well. Neither is a proof.
        vary: Maps arguments of the environment to a list of choices or a (low, high) range, drawn for each episode.
        residual: The furthest that any action may be from the baseline's. The policy is then a correction to it.
        move_cost: The reward to give up for each unit by which an action changes from one step to the next.
        rate_limit: The most by which an action may change in a step. This and the two above are in the action's own
            units, as one number or one for each entry.
        num_envs: Copies of the environment to collect from.
        workers: The same, with each copy in a process of its own.
        eval_env: The environment to evaluate on; by default, another copy of `env`.
        eval_every: Steps between evaluations; 0 turns them off.
        eval_episodes: Episodes in each evaluation.
        until_return: Stop at the first evaluation that reaches this.
        device: Where JAX computes: `cpu` by default, or a name such as `gpu` or `gpu:1`.
        stop_at: Pause at this step. The budget stays, for `resume`.
        on_metrics: Called with each new row of metrics, as a dict, for any tracker.
        tensorboard: Also log the metrics for TensorBoard, in the run folder.
        progress: Whether to show the settings and a progress bar on standard error.
    """
    began = time.perf_counter()
    given = merged(
        settings,
        steps=steps,
        seed=seed,
        track=track,
        limits=limits,
        vary=vary,
        residual=residual,
        move_cost=move_cost,
        rate_limit=rate_limit,
        num_envs=num_envs,
        workers=workers,
        device=device,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        until_return=until_return,
    )
    stop_at = _check_stop("stop_at", stop_at)
    clock = None if seconds is None else timing.Clock(checks.positive("seconds", seconds), began)
    source = env if isinstance(env, Source) else Source(env, env_args)  # a study has one already
    # A copy of a logged controller reacts to noise in ways that a policy would first have to unlearn.
    imitates = baseline is not None
    baseline = advised_baseline(source) if baseline is None else baseline
    allowed = clock.seconds if clock else math.inf
    start = None if baseline is None else BaselineStart(Baseline(baseline), allowed, imitates)

    def trainer_for(stack: ExitStack, given: dict[str, Any], **options: Any) -> Trainer:
        return new_trainer(stack, source, agent, given, eval_env=eval_env, start=start, seconds=allowed, **options)

    if clock:
        given = timing.filling(clock, given, isinstance(agent, Agent), trainer_for, Progress(progress))
    with ExitStack() as stack:
        trainer = trainer_for(stack, given, out=out, progress=progress)
        if clock:
            trainer.deadline = clock.deadline - timing.closing_seconds(trainer)
        return trainer.train(stop_at, logging_hook(stack, trainer, on_metrics) if tensorboard else on_metrics)


def resume(
    run: Run | Interrupted | str | os.PathLike[str],
    env: Any = None,
    *,
    steps: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    baseline: Controller | None = None,
    like: Agent | type[Agent] | None = None,
    replay_episode: bool = False,
    device: str | None = None,
    stop_at: int | None = None,
    on_metrics: Hook | None = None,
    tensorboard: bool = False,
    progress: bool = True,
) -> Run:
    """Continue a run to its budget.

    Args:
        run: A run folder, a paused run, or the interrupt that carries one.
        env: Needed for a folder, unless the run used a registered id.
        steps: A new total budget.
        env_args: Needed only for arguments that a file cannot hold, such as arrays.
        eval_env: As for `train`.
        baseline: For a folder, the run's baseline again. A run with `residual` needs it; any other, for a verdict.
        like: For a folder whose run used your own modules or class of agent, an agent with the same, or the class.
            It supplies only code: the settings are the run's.
        replay_episode: Restore your own environment by repeating the actions of the episode under way.
        device: As for `train`. A run does not remember its device, so that it can move between machines.
        stop_at: Pause again at this step.
        on_metrics: As for `train`.
        tensorboard: As for `train`.
        progress: As for `train`.
    """
    stop_at = _check_stop("stop_at", stop_at)
    with ExitStack() as stack:
        trainer = resumed_trainer(
            stack,
            run,
            env,
            steps=steps,
            env_args=env_args,
            eval_env=eval_env,
            baseline=baseline,
            like=like,
            replay_episode=replay_episode,
            device=device or CPU,
            progress=progress,
        )
        return trainer.train(stop_at, logging_hook(stack, trainer, on_metrics) if tensorboard else on_metrics)


def merged(settings: Mapping[str, Any] | None, **arguments: Any) -> dict[str, Any]:
    """The settings, overridden by the arguments that were given."""
    return dict(settings or {}) | {name: value for name, value in arguments.items() if value is not None}


def new_trainer(
    stack: ExitStack,
    source: Source,
    agent: AgentChoice,
    given: dict[str, Any],
    *,
    out: str | os.PathLike[str] | None,
    eval_env: Any = None,
    start: BaselineStart | None = None,
    seconds: float = math.inf,
    realtime: bool = False,
    progress: bool,
) -> Trainer:
    """A run at step zero. `stack` closes what it opens."""
    given = dict(given)
    device = given.pop("device", CPU)  # no part of the plan: it says where the run is, not what it is
    with on(device):
        source = source.varying(check_vary("vary", given.get("vary")))
        builder = RunBuilder(source, None if eval_env is None else Source(eval_env), start)
        stack.callback(builder.close)
        builder.scouting_seconds, builder.is_realtime = timing.SCOUTING_SHARE * seconds, realtime
        plan, heading = planned(builder, agent, given)
    display = Progress(progress)
    folder = _locked_folder(stack, Path(out), display, new=True) if out is not None else None
    return _trainer(stack, plan, builder, folder, display, heading, device)


def resumed_trainer(
    stack: ExitStack,
    run: Run | Interrupted | str | os.PathLike[str],
    env: Any,
    *,
    steps: int | None,
    env_args: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    baseline: Controller | None = None,
    like: Agent | type[Agent] | None,
    replay_episode: bool = False,
    realtime: bool = False,
    device: str,
    progress: bool,
) -> Trainer:
    """A run where it stopped. `stack` closes what it opens."""
    display = Progress(progress)
    with on(device):
        past, folder = _reopened(stack, run.run if isinstance(run, Interrupted) else run, like, display)
    plan = dataclasses.replace(
        past.plan,
        steps=past.plan.steps if steps is None else steps,
        until_return=None if past.reached else past.plan.until_return,
    )
    if plan.steps < past.steps:
        raise UpslopeError(f"steps is the new total, and the run has already taken {past.steps:,}.")
    if env is ExternalEnv:  # a loop of the user's own, with the run's spaces
        env = ExternalEnv(past.policy.observation_space, past.policy.action_space)
    if past.source and (env is None or env == past.source.given) and not env_args:
        source = past.source
    else:
        source = Source.reopen(env, env_args, past.policy.origin.env)
        if source.instance is not None:  # such as the real plant, after a simulator that varied
            plan = dataclasses.replace(plan, vary=None)
        source = source.varying(plan.vary)
        past.close()
    if baseline is None and not past.baseline:
        baseline = advised_baseline(source)
    kept = past.baseline and (baseline is None or baseline == past.baseline.controller)
    if not kept and plan.runs_baseline:
        past.close()  # its open environment is driven by the other baseline
    controller = past.baseline if kept else None if baseline is None else Baseline(baseline)
    if controller:
        controller.reset()  # the user may have called it since, so an episode under way has it catch up
    start = BaselineStart(controller) if controller else None
    builder = RunBuilder(source, past.eval_source if eval_env is None else Source(eval_env), start)
    builder.is_realtime = realtime
    stack.callback(builder.close)
    heading = f"Resuming {plan.agent.name} on {source.name} at step {past.steps:,} of {plan.steps:,}."
    if past.steps + plan.num_envs > plan.steps:
        heading += " The budget is spent: give a larger total with steps."
    return _trainer(stack, plan, builder, folder, display, heading, device, past, replay_episode)


def _reopened(
    stack: ExitStack, run: Run | str | os.PathLike[str], like: Agent | type[Agent] | None, progress: Progress
) -> tuple[Run, Folder | None]:
    """The run to continue, and its folder if it has one."""
    if isinstance(run, Run):
        if run.out is None:
            return run, None
        folder = _locked_folder(stack, run.out, progress, new=False)
        saved = checkpoint.read(folder.path, run.agent)
        if (saved.steps, saved.seconds) != (run.steps, run.seconds):
            raise UpslopeError(
                f"{run.out} has changed since this run, and is at step {saved.steps:,}. Resume the folder."
            )
        return run, folder
    if not (isinstance(run, str | os.PathLike) and (Path(run).expanduser() / checkpoint.CHECKPOINT_FILE).is_file()):
        raise UpslopeError(f"{run} is not a run folder with a checkpoint.")
    if isinstance(like, type) and issubclass(like, Agent):
        like = like()
    if not isinstance(like, Agent | None):
        raise UpslopeError(f"like must be an agent or its class, not {like!r}.")
    folder = _locked_folder(stack, Path(run), progress, new=False)
    return checkpoint.read(folder.path, like), folder


def _locked_folder(stack: ExitStack, path: Path, progress: Progress, *, new: bool) -> Folder:
    folder = Folder(path.expanduser(), new=new, say=progress.say)
    stack.callback(folder.release)
    return folder


def _trainer(
    stack: ExitStack,
    plan: Plan,
    builder: RunBuilder,
    folder: Folder | None,
    progress: Progress,
    heading: str,
    device: str,
    past: Run | None = None,
    replay_episode: bool = False,
) -> Trainer:
    stack.enter_context(programs.disk_cache())
    stack.callback(progress.close)
    with on(device):  # not held by `stack`: it is the thread's, and would reach the caller's own JAX code
        builder.build(plan, past, replay_episode)
        progress.say(heading)
        progress.settings(in_use(builder.plan, builder.task) | ({} if device == CPU else {"device": device}))
        if builder.start and not past:
            progress.say(builder.start.notice(builder.plan))
        if builder.lost_episode:
            progress.say("The episode under way was not restored, so training resumes at a fresh one.")
        if builder.eval_notice:
            progress.say(builder.eval_notice)
        return Trainer(builder, past, folder, progress, device)
