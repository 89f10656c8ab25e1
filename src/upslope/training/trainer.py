"""Advancing a run in short chunks. Logging, evaluation and saving are ordinary code between them."""

import collections
import signal
import statistics
import time
from typing import Any

import jax
import numpy as np

from upslope.errors import DivergenceError, diverged
from upslope.policy.policy import Origin, Policy
from upslope.training import checkpoint, evaluation
from upslope.training.folder import Folder
from upslope.training.progress import Progress
from upslope.training.rig import Rig
from upslope.training.run import Interrupted, Run, latest_return, training_return
from upslope.training.signals import pause_requests
from upslope.training.state import copied, on_device, on_host

CHUNK_SECONDS = 0.2
CHECKPOINT_SECONDS = 30.0
QUICK_EPISODES, QUICK_STEPS = 5, 1_000  # an evaluation's default size, and the least allowance for it


def next_chunk(chunk: int, taken: int, seconds: float) -> int:
    """How many steps to take next: few enough to answer Ctrl-C at once, and enough to hide the cost of a call."""
    return max(1, int(min(4 * chunk, taken / seconds * CHUNK_SECONDS)))


class Trainer:
    def __init__(self, rig: Rig, past: Run | None, folder: Folder | None, progress: Progress) -> None:
        self.plan, self.rig, self.driver, self.folder, self.progress = rig.plan, rig, rig.driver, folder, progress
        self.metrics = list(past.metrics) if past else []
        self.best_return = past.best_return if past else None
        self.best_policy = past.best_policy if past and past.best_return is not None else None
        self._started = time.perf_counter() - (past.seconds if past else rig.seconds_to_build)
        self._save_due = 0.0
        self._told_of_cap = False

    def train(self, stop_at: int | None) -> Run:
        """Advance to the budget, to `stop_at` or to `until_return`. However it ends, what is sound is saved."""
        if self.folder:
            self.folder.begin(self.plan, self.rig.source.label(), self.metrics)
        with pause_requests() as signals:
            try:
                self._advance(stop_at, signals)
            except DivergenceError:
                raise
            except KeyboardInterrupt:
                if not self.driver.sound:
                    raise
                signals.clear()
                raise Interrupted(self._conclude()) from None
            except Exception as error:
                self._rescue(error)
                raise
            finally:
                self.progress.close()
            received = signals.copy()
            signals.clear()  # so that an impatient second Ctrl-C does not cut the save short
            run = self._conclude()
        if signal.SIGTERM in received + signals:
            run.close()
            raise SystemExit(128 + signal.SIGTERM)
        if received or signals:
            raise Interrupted(run)
        return run

    def _advance(self, stop_at: int | None, signals: list[int]) -> None:
        plan, driver, count = self.plan, self.driver, self.plan.num_envs
        end = plan.steps // count * count
        stop = end if stop_at is None else min(end, stop_at // count * count)
        chunk, rates = 1, collections.deque[float](maxlen=9)
        while driver.steps < stop and not signals and not self._reached():
            before, began = driver.steps, time.perf_counter()
            next_log, next_evaluation = (self._next_multiple(every, end) for every in (plan.log_every, plan.eval_every))
            driver.advance(min(before + chunk * count, next_log, next_evaluation, stop))
            if driver.steps in (next_log, next_evaluation):
                self._log()
            chunk = next_chunk(chunk, (driver.steps - before) // count, time.perf_counter() - began)
            if driver.steps == next_evaluation and plan.eval_every:
                self._evaluate()
            if self.folder and driver.steps in (next_log, next_evaluation):
                self.folder.append(self.metrics[-1:])
            if self.folder and self.metrics and time.perf_counter() > self._save_due:
                self._save(self.folder)
            # The median ignores the chunks that compiled or evaluated.
            rates.append((driver.steps - before) / (time.perf_counter() - began))
            self.progress.update(driver.steps, end, statistics.median(rates), latest_return(self.metrics[-100:]))

    def _next_multiple(self, every: int, end: int) -> int:
        """The first step count that the environments reach at or past the next multiple of `every`."""
        count = self.plan.num_envs
        return min(end, -(-(self.driver.steps // every + 1) * every // count) * count) if every else end

    def _reached(self) -> bool:
        goal = self.plan.until_return
        return goal is not None and self.best_return is not None and self.best_return >= goal

    def _log(self) -> None:
        learning = self.driver.learning
        diagnostics = {
            name: value.item() for name, value in self.plan.agent.diagnostics(on_host(learning.agent)).items()
        }
        if not np.isfinite(list(diagnostics.values())).all():
            raise diverged(self.driver.steps)
        tally = copied(learning.tally)
        episodes = int(tally.episodes.sum())
        self.metrics.append(
            {
                "step": self.driver.steps,
                "seconds": round(time.perf_counter() - self._started, 3),
                "episodes": episodes,
                "train_return": float(tally.total.sum(dtype=float)) / episodes if episodes else None,
                "eval_return": None,
                **diagnostics,
            }
        )
        self.driver.learning = learning._replace(tally=on_device(tally.cleared()))

    def _evaluate(self) -> None:
        plan, policy = self.plan, self._policy()
        episodes = plan.eval_episodes or QUICK_EPISODES
        if self.rig.eval_env is None:
            found = training_return(self.metrics, episodes, at_least=episodes)
        else:
            allowance = np.inf if plan.eval_episodes else max(QUICK_STEPS, plan.eval_every // 5)
            result = evaluation.score(policy, self.rig.eval_env, episodes, plan.seed, allowance=allowance)
            found = self.metrics[-1]["eval_return"] = result.mean
            if result.capped and not self._told_of_cap:
                self.progress.say(result.cap_notice())
                self._told_of_cap = True
        if found is not None and (self.best_return is None or found >= self.best_return):
            self.best_return, self.best_policy = found, policy

    def _policy(self) -> Policy:
        heads = copied(self.plan.agent.heads(on_host(self.driver.learning.agent), self.rig.task.actions.size))
        self._require_finite(heads)
        origin = Origin(self.plan.agent.name, self.driver.steps, self.rig.source.label())
        return Policy(self.rig.task.observations.space, self.rig.action_space, heads, origin)

    def _require_finite(self, tree: Any) -> None:
        # The extremes show any NaN or infinity, and need no array the size of the replay buffer.
        if not all(np.isfinite([leaf.min(initial=0), leaf.max(initial=0)]).all() for leaf in jax.tree.leaves(tree)):
            raise diverged(self.driver.steps)

    def _snapshot(self) -> Run:
        state, policy = self.driver.state(), self._policy()
        self._require_finite(state.learning)
        return Run(
            self.plan,
            self.driver.steps,
            time.perf_counter() - self._started,
            list(self.metrics),
            policy,
            self.best_policy or policy,
            self.best_return,
            self.folder.path if self.folder else None,
            checkpoint.by_path(state),
            self.driver.records(),
            self.rig.source,
            self.rig.eval_source,
        )

    def _save(self, folder: Folder) -> None:
        began = time.perf_counter()
        folder.save(self._snapshot())
        # A young run is saved often, so that a divergence leaves something. Saving stays under 2% of the time.
        interval = max(min(CHECKPOINT_SECONDS, began - self._started), 60 * (time.perf_counter() - began))
        self._save_due = time.perf_counter() + interval

    def _conclude(self) -> Run:
        run = self._snapshot()
        if run.records and run.paused:
            run.live_envs = self.rig.keep_open()
        if self.folder:
            self.folder.save(run)
            self.folder.draw(run)
        return run

    def _rescue(self, error: Exception) -> None:
        """Keep what was learnt before `error`, which goes on to the caller unchanged but for a note."""
        if not self.driver.steps or not self.driver.sound:
            return
        try:
            run = self._conclude()
        except Exception as failure:
            error.add_note(f"The run could not be saved: {failure}")
            return
        vars(error).setdefault("run", run)
        where = f"saved in {run.out}" if run.out else "in this exception's `run`"
        error.add_note(f"The run up to step {run.steps:,} is {where}, and can be resumed.")
