"""Evaluating during a run, and keeping its best policy. Two scores are compared only if taken on the same terms."""

import collections
import json
import math
import statistics
import time
from typing import Any

from upslope.envs.loading.source import is_vector
from upslope.evaluation import evaluation
from upslope.evaluation.evaluation import Evaluation
from upslope.policy.policy import Policy
from upslope.reports.curve import BASELINE_COLUMN
from upslope.reports.numbers import return_text
from upslope.reports.progress import Progress
from upslope.training.builder import RunBuilder
from upslope.training.run import Run, training_return

QUICK_EPISODES, QUICK_STEPS = 5, 1_000  # an evaluation's default size, and the least allowance for it
SHORTEST_CAP = 100


def endless_cap(eval_every: int, env: Any) -> int:
    """Where a run cuts off the episodes of a task that seems endless, so that they are a small share of its steps."""
    copies = env.num_envs if is_vector(env) else 1  # each of which plays an episode
    return min(max(SHORTEST_CAP, eval_every // (10 * copies)), evaluation.EPISODE_CAP)


class Evaluator:
    def __init__(self, builder: RunBuilder, past: Run | None, progress: Progress) -> None:
        self._plan, self._builder, self._progress = builder.plan, builder, progress
        self.best_return = past.best_return if past else None
        self.best_policy = past.best_policy if past and past.best_return is not None else None
        if self.best_policy and self.best_policy.is_correction and builder.contest:
            self.best_policy.baseline = builder.contest.baseline
        self._best_result: Evaluation | None = None
        self._first_row = 0  # training episodes in earlier rows of metrics were on other terms
        self._durations = collections.deque[float](maxlen=3)
        self._cap, self._endless, self._told_of_cap = evaluation.EPISODE_CAP, False, False

    @property
    def seconds(self) -> float:
        """How long an evaluation takes. The median passes over one that compiled."""
        return statistics.median_low(self._durations) if self._durations else 0.0

    def take_over(self, policy: Policy, metrics: list[dict[str, Any]]) -> Policy | None:
        """Put a resumed run's best on the present terms. Returns it if it cannot be, and so is given up.

        It is always scored again, because no record could show every change, such as one to the environment's code.
        """
        best, before = self.best_policy, self.best_return
        if best is None or before is None or not self._plan.eval_every:
            return None
        same_env = _environment(best) == _environment(policy)
        about = f"The best policy so far, from step {best.origin.steps:,},"
        if self._builder.eval_env is not None:
            self._set_terms(policy)
            now = self._score_best(best)
            if not (same_env and math.isclose(now, before, rel_tol=1e-6)):
                was, new = (return_text(value, abs(now - before)) for value in (before, now))
                self._progress.say(f"{about} was scored again on the present terms: {new}, where it had {was}.")
            return None
        evaluated = any(row["step"] == best.origin.steps and row["eval_return"] is not None for row in metrics)
        if same_env and not evaluated:
            return None
        self._progress.say(
            f"{about} was scored on other terms, and there is no copy of the environment to score it again on. "
            f"The best is chosen afresh, from training episodes."
        )
        self.best_policy, self.best_return, self._first_row = None, None, len(metrics)
        return best

    def evaluate(self, policy: Policy, metrics: list[dict[str, Any]]) -> None:
        """Score `policy` into the last row of `metrics`, and keep it if it is the best."""
        if self._builder.eval_env is None:
            if self._builder.contest:
                metrics[-1][BASELINE_COLUMN] = self._builder.contest.fresh_mean
            episodes = self._plan.eval_episodes or QUICK_EPISODES
            self._consider(policy, training_return(metrics[self._first_row :], episodes, at_least=episodes), None)
            return
        self._set_terms(policy)
        if self.best_policy and not (self._best_result and _holds_under(self._best_result, self._cap)):
            self._score_best(self.best_policy)
        result = self._score(policy)
        metrics[-1] |= {"eval_return": result.mean, "eval_capped": result.capped}
        self._consider(policy, result.mean, result)
        if contest := self._builder.contest:
            episodes = len(result.returns)
            metrics[-1][BASELINE_COLUMN] = contest.mean_return(
                self._builder.eval_env, self._plan.seed, episodes, self._cap
            )
        if result.capped and not self._told_of_cap:
            self._told_of_cap, notice = True, result.cap_notice()
            if self._endless:
                notice += " No training episode has ended either. If none ever does, give the task a time limit."
                if self._plan.until_return is not None:
                    notice += " Until one ends, a score that is cut off does not count for until_return."
            self._progress.say(notice)

    def _consider(self, policy: Policy, found: float | None, result: Evaluation | None) -> None:
        if found is not None and (self.best_return is None or found >= self.best_return):
            self.best_policy, self.best_return, self._best_result = policy, found, result

    def _set_terms(self, latest: Policy) -> None:
        env = self._builder.eval_env
        self._endless = evaluation.seems_endless(latest, env)
        self._cap = endless_cap(self._plan.eval_every, env) if self._endless else evaluation.cap_for(latest, env)

    def _score_best(self, best: Policy) -> float:
        self._best_result = self._score(best)
        self.best_return = self._best_result.mean
        return self.best_return

    def _score(self, policy: Policy) -> Evaluation:
        plan, began = self._plan, time.perf_counter()
        episodes, allowance = QUICK_EPISODES, float(max(QUICK_STEPS, plan.eval_every // 5))
        if plan.eval_episodes:
            episodes, allowance = plan.eval_episodes, math.inf
        elif self._endless:
            allowance = self._cap
        result = evaluation.score(policy, self._builder.eval_env, episodes, plan.seed, self._cap, allowance)
        self._durations.append(time.perf_counter() - began)
        return result


def _holds_under(result: Evaluation, cap: int) -> bool:
    """Whether the same episodes would give this result under `cap`."""
    return bool(result.lengths.max() == cap if result.capped else result.lengths.max() <= cap)


def _environment(policy: Policy) -> str:
    """Its name and arguments, alike whether or not they have been through a file."""
    env = policy.origin.env
    return json.dumps([env["name"].rpartition(":")[2], env.get("args")], sort_keys=True)
