"""Advancing a run in short chunks. Logging, evaluation and saving are ordinary code between them."""

import collections
import dataclasses
import math
import signal
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from upslope.common.arrays import ceil_div
from upslope.compiling import device
from upslope.data.hidden_state import HiddenState
from upslope.envs.loading.source import ExternalEnv, is_compiled
from upslope.errors import DivergenceError, FileInUseError, UpslopeError, diverged
from upslope.policy.policy import Origin, Policy
from upslope.reports import curve
from upslope.reports.curve import BASELINE_COLUMN
from upslope.reports.numbers import crossings_text
from upslope.reports.progress import Progress
from upslope.storage.state import named_arrays
from upslope.training import memory
from upslope.training.builder import SUPERVISOR, Driver, RunBuilder
from upslope.training.drivers.collector import Collector
from upslope.training.drivers.state import copied, on_device, on_host, policy_of
from upslope.training.first_steps import FirstSteps
from upslope.training.run import CROSSINGS, OVERRULED, Interrupted, Run, has_reached, latest_return_text
from upslope.training.saving import checkpoint
from upslope.training.saving.checkpoint import CHECKPOINT_FILE
from upslope.training.saving.folder import METRICS_FILE, SETTINGS_FILE, Folder
from upslope.training.scoring.evaluator import Evaluator
from upslope.training.scoring.lengths import Lengths
from upslope.training.signals import pause_requests

CHUNK_SECONDS, RATE_SECONDS = 0.2, 0.1
FEWEST_RATES = 5  # before which their median may be of compiling, and the time left far too long
USUAL_INTERVAL, LONGEST_INTERVAL = 30.0, 50.0  # seconds between checkpoints; the longest leaves time to write one
LARGE_STATE, LARGEST_KEPT_IN_MEMORY = 100_000_000, 2**24  # bytes

type Hook = Callable[[dict[str, Any]], object]


def next_chunk(chunk: int, taken: int, seconds: float) -> int:
    """How many steps to take next: few enough to answer Ctrl-C at once, and enough to hide the cost of a call."""
    return max(1, int(min(4 * chunk, taken / seconds * CHUNK_SECONDS)))


def checkpoint_interval(age: float, cost: float, size: int) -> float:
    """Seconds until the next save, for a run that is `age` seconds old and took `cost` to save `size` bytes.

    A young run is saved often, and saving takes under 2% of the time. But however slow the disk, a kill loses under a
    minute unless the state is large.
    """
    interval = max(min(USUAL_INTERVAL, age), 60 * cost)
    return interval if size >= LARGE_STATE else min(interval, LONGEST_INTERVAL)


class Trainer:
    def __init__(
        self,
        builder: RunBuilder,
        past: Run | None,
        folder: Folder | None,
        progress: Progress,
        device_name: str = device.CPU,
    ) -> None:
        self.builder, self.plan = builder, builder.plan
        self.folder, self.progress, self.device_name = folder, progress, device_name
        self.metrics = list(past.metrics) if past else []
        self._evaluator = Evaluator(builder, past, progress)
        self._lengths = Lengths(builder, past)
        self._first_steps = FirstSteps.of(builder, past)
        self._signals = builder.signal_names(past)
        self.deadline = math.inf  # on `perf_counter`, when the budget is cut to the steps taken
        self._reached = False
        self._end = self.plan.steps // self.plan.num_envs * self.plan.num_envs
        self._started = time.perf_counter() - (past.seconds if past else builder.seconds_to_build)
        self._save_due = 0.0
        self._last_good = past
        self._hook: Hook | None = None
        self._next_log = self._next_evaluation = 0
        self._schedule()
        self._next_look = self._next_multiple(self._lengths.look_every)
        if folder:
            folder.saved_steps = self.driver.steps
            curve.warm_up()
        given_up = self._evaluator.take_over(self.policy(), self.metrics) if past else None
        if given_up and folder:
            progress.say(f"The earlier one is kept as {folder.keep(given_up)}.")
        self._rates = collections.deque[float](maxlen=9)  # in steps a second
        self._rate_step, self._rate_time = self.driver.steps, time.perf_counter()  # where the next rate begins

    @property
    def driver(self) -> Driver:
        return self.builder.driver

    def train(self, stop_at: int | None, hook: Hook | None) -> Run:
        """Advance to the budget, to `stop_at` or to `until_return`. However it ends, what is sound is saved."""
        if isinstance(self.builder.source.instance, ExternalEnv):
            raise UpslopeError("This run was driven by a loop of your own. Use Trainee.resume, or give an environment.")
        self._hook = hook
        with device.on(self.device_name), pause_requests() as signals:
            try:
                self._advance(stop_at, signals)
                received = signals.copy()
                signals.clear()  # so that an impatient second Ctrl-C does not cut the save short
                run = self.conclude()
            except KeyboardInterrupt:
                if not self.driver.sound:
                    raise
                signals.clear()
                raise Interrupted(self.conclude()) from None
            except Exception as error:
                self.rescue(error)
                raise
        if signal.SIGTERM in received + signals:
            run.close()
            raise SystemExit(128 + signal.SIGTERM)
        if received or signals:
            raise Interrupted(run)
        if not run.paused:
            if run.crossings is not None:
                self.progress.conclude(crossings_text(run.crossings))
            self._judge(run)
        return run

    def start_trial(self, steps: int) -> None:
        """Compile all that the run will need, by settling its memory and taking at least these steps."""
        while self._first_steps:
            self.driver.advance(self._first_steps.next_due(self.driver.steps))  # type: ignore[union-attr]
            self._watch_first_steps(self._first_steps)
        self.driver.advance(max(steps, self.driver.steps))  # type: ignore[union-attr]
        jax.block_until_ready(self.driver.learner)
        if is_compiled(self.builder.eval_env):
            self._evaluator.evaluate(self.policy(), [{}])

    def _judge(self, run: Run) -> None:
        """The run is saved by now, so nothing that happens here can lose it."""
        if not (contest := self.builder.contest):
            return
        try:
            with device.on(self.device_name), self.builder.judging_env() as env:
                run.verdict = contest.verdict(run.policy, env, self.plan)
        except KeyboardInterrupt:
            raise Interrupted(run) from None
        except Exception as error:
            vars(error).setdefault("run", run)
            error.add_note(f"Training had finished. The run is in {run.out or "this exception's `run`"}.")
            raise
        self.progress.conclude(str(run.verdict))

    def _advance(self, stop_at: int | None, signals: list[int]) -> None:
        count, chunk = self.plan.num_envs, 1
        stop = self._end if stop_at is None else min(self._end, stop_at // count * count)
        while self.driver.steps < stop and not signals and not self.finished:
            before, began = self.driver.steps, time.perf_counter()
            if began > self.deadline:
                self._cut_budget()
            due = min(self._next_log, self._next_evaluation, self._next_look)
            if self._first_steps:
                due = min(due, self._first_steps.next_due(before))
            self.driver.advance(min(before + chunk * count, due, stop))  # type: ignore[union-attr]
            self.attend()
            chunk = next_chunk(chunk, (self.driver.steps - before) // count, time.perf_counter() - began)

    def _cut_budget(self) -> None:
        """Schedules keep their settings, so the saved budget repeats the run."""
        least = self.plan.agent.steps_before_update(self.builder.task)
        self._end = min(self._end, max(least, self.driver.steps + self.plan.num_envs))
        self.plan, self.deadline = dataclasses.replace(self.plan, steps=self._end), math.inf
        self._next_log, self._next_evaluation, self._next_look = (
            min(due, self._end) for due in (self._next_log, self._next_evaluation, self._next_look)
        )
        if self.folder:
            self.folder.outdate(SETTINGS_FILE)
        self.progress.say(f"The time is up, so the budget becomes {self._end:,} steps.")

    def attend(self) -> None:
        """Do whatever is due at this step or this time."""
        steps = self.driver.steps
        if self._first_steps and 0 < steps == self._first_steps.next_due(steps - 1):
            self._watch_first_steps(self._first_steps)
        if steps == self._next_look:
            self._lengths.look()
            self._next_look = self._next_multiple(self._lengths.look_every)
        if steps in (self._next_log, self._next_evaluation):
            evaluating = steps == self._next_evaluation and self.plan.eval_every
            self._schedule()
            self._log()
            try:
                if evaluating:
                    self._evaluate()
            finally:  # an evaluation that fails leaves no gap in the metrics
                if self.folder:
                    self.folder.append(self.metrics[-1])
            if self._hook:
                self._hook(dict(self.metrics[-1]))
        now = time.perf_counter()
        if now > self._save_due:
            self._save()
        if now > self._rate_time + RATE_SECONDS or steps == self._end:
            self._show_progress(steps, now)

    def _watch_first_steps(self, first_steps: FirstSteps) -> None:
        if not first_steps.take(self.driver.state().rollout, self.driver.steps):
            return
        task = self.builder.task
        overruled = sum(row.get(OVERRULED) or 0 for row in self.metrics) + getattr(self.driver, "overruled", 0)
        if (plan := self.builder.if_overruled) and overruled > self.driver.steps / 2:
            observations = memory.suited_to_finding(task.observations, task.actions, HiddenState(0), plan.memory or 1)
            self.builder.give_memory(observations, first_steps.steps, plan)
            self.plan = self.builder.plan
            if self.folder:
                self.folder.outdate(SETTINGS_FILE)
            self.progress.say(
                "Most actions have been overruled, and a critic knows only the actions that were tried. So the agent "
                "is now svg, which learns a model of the plant. Its policy has memory: reset it for each episode."
            )
        elif found := first_steps.finding():
            observations = memory.suited_to_finding(task.observations, task.actions, found, self.plan.agent.usual_lags)
            if observations is not task.observations:
                self.builder.give_memory(observations, first_steps.steps)
            self.progress.say(memory.notice(found, observations.layout))
        self._first_steps = None

    def _show_progress(self, steps: int, now: float) -> None:
        self._rates.append((steps - self._rate_step) / (now - self._rate_time))
        self._rate_step, self._rate_time = steps, now
        if len(self._rates) < FEWEST_RATES and steps < self._end:
            return
        rate = statistics.median(self._rates)  # which ignores the stretches that compiled
        every = self.plan.eval_every
        evaluations = math.ceil(self._end / every) - steps // every if every and steps < self._end else 0
        score = latest_return_text(self.metrics[-1000:], every)
        self.progress.update(steps, self._end, rate, score, evaluations * self._evaluator.seconds)

    def _schedule(self) -> None:
        self._next_log, self._next_evaluation = map(self._next_multiple, (self.plan.log_every, self.plan.eval_every))

    def _next_multiple(self, every: int) -> int:
        """The first step count that the environments reach at or past the next multiple of `every`."""
        count, end = self.plan.num_envs, self._end
        return min(end, count * ceil_div((self.driver.steps // every + 1) * every, count)) if every else end

    @property
    def finished(self) -> bool:
        return self.driver.steps >= self._end or self._reached

    def _log(self) -> None:
        learner = self.driver.learner
        diagnostics = {
            name: value.item() for name, value in self.plan.agent.diagnostics(on_host(learner.agent)).items()
        }
        if not np.isfinite(list(diagnostics.values())).all():
            raise diverged(self.driver.steps)
        totals = copied(learner.totals)
        episodes = int(totals.episodes.sum())
        row = {
            "step": self.driver.steps,
            "seconds": round(time.perf_counter() - self._started, 3),
            "episodes": episodes,
            "train_return": float(totals.total.sum(dtype=float)) / episodes if episodes else None,
            "eval_return": None,
            "eval_capped": None,
            **({BASELINE_COLUMN: None} if self.builder.contest or BASELINE_COLUMN in (self.metrics or [{}])[0] else {}),
            **self._counts(),
            **diagnostics,
        }
        self.metrics.append(row)
        if list(row) != list(self.metrics[0]):  # the rows of an earlier format
            self.metrics = [dict.fromkeys(row | self.metrics[0]) | one for one in self.metrics]
            if self.folder:
                self.folder.outdate(METRICS_FILE)
                self._save_due = 0.0
        self.driver.learner = learner._replace(totals=on_device(totals.cleared()))

    def _counts(self) -> dict[str, int]:
        """The steps beyond a limit so far, and those since the last row that were not the agent's own."""
        driver, counts = self.driver, {}
        if isinstance(driver, Collector):
            driver.measure_limits()
        if self.builder.task.limits is not None:
            learner, *_, rollout = driver.state()
            assert learner.watch is not None
            assert learner.watch.crossings is not None
            filled = driver.steps // self.plan.num_envs % self.plan.agent.horizon
            waiting = jax.tree.map(lambda x: x[:filled], rollout)  # for the rest of their rollout
            counts[CROSSINGS] = int(learner.watch.crossings + learner.watch.crossings_in(waiting))
        if isinstance(driver, Collector) and (driver.overruled or OVERRULED in (self.metrics or [{}])[0]):
            counts[OVERRULED], driver.overruled = driver.overruled, 0
        return counts

    def _evaluate(self) -> None:
        policy, evaluator, began = self.policy(), self._evaluator, time.perf_counter()
        evaluator.evaluate(policy, self.metrics)
        self._reached = has_reached(self.plan, self.metrics, policy, evaluator.best_policy, evaluator.best_return)
        self._rate_time += time.perf_counter() - began  # the rate is of training alone

    def policy(self) -> Policy:
        builder = self.builder
        origin = Origin(
            self.plan.agent.name, self.driver.steps, builder.source.label() | self._signals | self._lengths.record()
        )
        policy = policy_of(self.plan.agent, builder.task, on_host(self.driver.learner), origin)
        policy.baseline = builder.contest.baseline if builder.contest and policy.is_correction else None
        self._require_finite(policy.heads)
        return policy

    def _require_finite(self, tree: Any) -> None:
        # The extremes show any NaN or infinity, and need no array the size of the replay buffer.
        floats = (leaf for leaf in jax.tree.leaves(tree) if leaf.dtype.kind == "f")
        if not all(np.isfinite([leaf.min(initial=0), leaf.max(initial=0)]).all() for leaf in floats):
            raise diverged(self.driver.steps)

    def _snapshot(self) -> Run:
        arrays, policy = named_arrays(self.driver.state()), self.policy()
        self._require_finite(checkpoint.agent_arrays(arrays))
        arrays |= self._first_steps.arrays() if self._first_steps else {}
        if supervisor := self.builder.supervisor:
            arrays |= named_arrays(copied(supervisor.notes), SUPERVISOR)
        return Run(
            self.plan,
            self.driver.steps,
            time.perf_counter() - self._started,
            list(self.metrics),
            policy,
            self._evaluator.best_policy or policy,
            self._evaluator.best_return,
            self.folder.path if self.folder else None,
            arrays,
            self.driver.records(),
            self.builder.source,
            self.builder.eval_source,
            baseline=self.builder.contest.baseline if self.builder.contest else None,
        )

    def _save(self) -> None:
        """Write a checkpoint or, with no folder, keep a small run in memory, so that a divergence leaves something."""
        jax.block_until_ready(self.driver.learner)  # waiting for the learner is no cost of saving
        began, run = time.perf_counter(), self._snapshot()
        size = sum(array.nbytes for array in run.arrays.values())
        if self.folder:
            self.folder.save(run)
        elif size < LARGEST_KEPT_IN_MEMORY or not self._last_good:
            self._last_good = dataclasses.replace(run, arrays=copied(run.arrays))
        ended = time.perf_counter()
        self._save_due = ended + checkpoint_interval(began - self._started, ended - began, size)

    def conclude(self) -> Run:
        self.progress.close()
        run = self._snapshot()
        if self.folder:
            self.folder.finish(run)
        if run.records and run.paused:
            run.live = self.builder.keep_open()
        return run

    def rescue(self, error: Exception) -> None:
        """Keep what was learnt before `error`, which goes on to the caller unchanged but for a note."""
        run = None
        if self.driver.steps and self.driver.sound and not isinstance(error, DivergenceError):
            try:
                run = self.conclude()
            except Exception as failure:
                saved = self.folder and self.folder.saved_steps == self.driver.steps  # a lesser file failed
                if str(failure) != str(error) and not saved:
                    error.add_note(f"The run could not be saved as it stands: {failure}")
                if isinstance(failure, FileInUseError):
                    run = self._snapshot()
        run = run or (None if self.folder else self._last_good)
        if run:
            vars(error).setdefault("run", run)
        steps = self.folder.saved_steps if self.folder else run.steps if run else 0
        if steps:
            where = f"saved in {self.folder.path / CHECKPOINT_FILE}" if self.folder else "in this exception's `run`"
            # The same settings would diverge again.
            ending = "" if isinstance(error, DivergenceError) else ", and can be resumed"
            error.add_note(f"The run up to step {steps:,} is {where}{ending}.")
