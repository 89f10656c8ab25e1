"""From a budget of seconds to settings that fill it."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import jax
import numpy as np

from upslope.agents.registry import is_built_in
from upslope.compiling import device
from upslope.errors import UpslopeError
from upslope.reports.progress import Progress
from upslope.training.drivers import state
from upslope.training.drivers.collector import Collector
from upslope.training.trainer import Trainer

TRIAL_SHARE = 0.02  # of the seconds, for measuring the rate
SCOUTING_SHARE = 0.1  # at most, for finding set points
TRAINING_SHARE = 0.95  # of those that are left; evaluation and saving take the rest
LATEST = 1.08  # times the seconds: a run that has fallen behind ends then
MOST_STEPS = 2_000_000_000
UPDATES = "updates_per_step"
MOST_UPDATES = 8  # times the usual number; more would only overfit the steps
SACS_UPDATES = 50_000  # in all; with steps enough for these, more do not raise its scores
UPDATES_SHARE = 0.7  # of the seconds left, where the environment's own pace is unknown


class Clock(NamedTuple):
    seconds: float
    began: float

    @property
    def left(self) -> float:
        return self.began + self.seconds - time.perf_counter()

    @property
    def deadline(self) -> float:
        return self.began + LATEST * self.seconds


def filling(
    clock: Clock, given: dict[str, Any], is_object: bool, new_trainer: Callable[..., Trainer], progress: Progress
) -> dict[str, Any]:
    """The settings, with the budget that fills the time or, if they have a budget, the updates that do.

    `is_object` says that the agent is one, and so is to be used exactly as given.
    """
    progress.say(f"Timing a short trial, to see what fits in {clock.seconds:g} s.")
    with ExitStack() as stack:
        trial = new_trainer(stack, given | {"until_return": None}, out=None, progress=False)
        agent = trial.plan.agent
        is_ours_to_set = is_built_in(agent) and not is_object and UPDATES not in given
        updates = agent.settings().get(UPDATES) if is_ours_to_set else None
        with device.on(trial.device_name):
            settings, pace = (_more_updates if "steps" in given else _more_steps)(trial, clock, updates)
    name, why = trial.plan.agent.name, trial.builder.why_agent
    progress.say(f"{name}{why and f', {why},'} {pace}. {max(clock.left, 0):.0f} s are left.")
    return given | settings | ({"agent": name, "track": trial.plan.track, "memory": trial.plan.memory} if why else {})


def closing_seconds(trainer: Trainer) -> float:
    """About what a verdict takes. A policy is slower to call than most baselines."""
    return 2 * trainer.builder.contest.seconds if trainer.builder.contest else 0.0


def _more_steps(trial: Trainer, clock: Clock, updates: float | None) -> tuple[dict[str, Any], str]:
    plan = trial.plan
    least, rollout = plan.agent.steps_before_update(trial.builder.task), plan.agent.horizon * plan.num_envs
    trial.start_trial(least)
    ready = clock.seconds - clock.left
    first, began = trial.driver.steps, time.perf_counter()
    while clock.left > 0 and time.perf_counter() - began < TRIAL_SHARE * clock.seconds:
        trial.driver.advance(trial.driver.steps + rollout * max(1, (trial.driver.steps - first) // rollout // 2))  # type: ignore[union-attr]
        jax.block_until_ready(trial.driver.learner)
    rate = (trial.driver.steps - first) / (time.perf_counter() - began)
    steps = float(f"{min(rate * TRAINING_SHARE * (clock.left - closing_seconds(trial)), MOST_STEPS):.2g}")
    if steps < 2 * least:
        raise _too_short(clock, ready)
    # The rate holds only at this pace of updates, which might otherwise follow from the budget.
    return {"steps": int(steps)} | ({UPDATES: updates} if updates else {}), f"takes {rate:,.0f} steps a second here"


def _more_updates(trial: Trainer, clock: Clock, usual: float | None) -> tuple[dict[str, Any], str]:
    """The budget's steps are all that the environment may be asked for, so the updates are timed on made-up ones."""
    plan, task = trial.plan, trial.builder.task
    if usual is None:
        return {}, "has no updates to add, so the seconds are only a limit"
    agent = dataclasses.replace(plan.agent, warmup=0)  # type: ignore[call-arg]
    learner = Collector(agent, task, plan.seed, state.initial(agent, task, plan.seed), 0)

    def learn_a_rollout() -> float:
        began = time.perf_counter()
        learner.relive(task.zeros(agent.horizon), task.layout, learner.state().envs)
        jax.block_until_ready(learner.learner)
        return time.perf_counter() - began

    learn_a_rollout()  # which compiles
    rate = usual * agent.horizon * plan.num_envs / float(np.median([learn_a_rollout() for _ in range(5)]))
    if clock.left <= 0:
        raise _too_short(clock, clock.seconds - clock.left)
    affordable = rate * UPDATES_SHARE * (clock.left - closing_seconds(trial)) / plan.steps
    most = np.clip(SACS_UPDATES / plan.steps if agent.name == "sac" else np.inf, usual, usual * MOST_UPDATES)
    updates = float(f"{np.clip(affordable, usual / 10, most):.1g}")
    return {UPDATES: updates}, f"makes {rate:,.0f} updates a second here, so {updates:g} for each step"


def _too_short(clock: Clock, ready: float) -> UpslopeError:
    return UpslopeError(
        f"seconds={clock.seconds:g} leaves no time to learn: compiling and reaching the first update took "
        f"{ready:.1f} s. Give more. What was compiled is kept, so a second try starts sooner."
    )
