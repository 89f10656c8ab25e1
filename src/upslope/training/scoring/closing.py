"""What a finished run's policies score, for the command's closing lines."""

import math
import time
from dataclasses import dataclass
from typing import Any

from upslope.evaluation import evaluation
from upslope.evaluation.evaluation import Evaluation
from upslope.policy.policy import Policy
from upslope.training.run import Run
from upslope.training.scoring.evaluator import endless_cap

EPISODES, STEPS, SECONDS = 100, 20_000, 10.0  # for the last policy's score
ENDLESS_EPISODES = 2
SIDE_SHARE = 0.125  # of the last policy's allowance, for each of the other scores
SLOW_SECONDS, SLOW_SHARE = 1.0, 0.05  # an episode longer than both, the second of the run's time, gets no other scores


@dataclass(frozen=True)
class Closing:
    last: Evaluation
    sampled: Evaluation | None  # the last policy drawing its choices, if that makes a difference
    contest: tuple[Evaluation, Evaluation] | None  # the last and the best policy, on the same fresh episodes

    @property
    def best_is_better(self) -> bool:
        return self.contest is not None and self.contest[1].mean > self.contest[0].mean


def closing_scores(run: Run) -> Closing:
    source = run.eval_source or run.source
    assert source is not None
    with source.opened() as env:
        began = time.perf_counter()
        last = _score(run, run.policy, env, run.plan.seed)
        if (time.perf_counter() - began) / len(last.returns) > max(SLOW_SECONDS, SLOW_SHARE * run.seconds):
            return Closing(last, None, None)
        return Closing(last, _sampled(run, env, last), _contest(run, env))


def _score(
    run: Run, policy: Policy, env: Any, seed: int, share: float = 1.0, most: int = EPISODES, sample: bool = False
) -> Evaluation:
    """Long runs can afford more of a game's long episodes. Short runs and slow environments are not kept waiting."""
    steps, seconds = min(max(STEPS, run.steps // 10), 4 * run.steps), max(SECONDS, run.seconds / 5)
    cap = evaluation.cap_for(run.policy, env)
    if evaluation.seems_endless(run.policy, env):
        cap = endless_cap(run.plan.eval_every, env)
        steps = ENDLESS_EPISODES * cap
    return evaluation.score(policy, env, most, seed, cap, share * steps, seconds=share * seconds, sample=sample)


def _sampled(run: Run, env: Any, last: Evaluation) -> Evaluation | None:
    if not run.policy.can_sample:
        return None
    sampled = _score(run, run.policy, env, run.plan.seed, SIDE_SHARE, sample=True)
    error = math.sqrt(sum(one.std**2 / len(one.returns) for one in (last, sampled)))
    return sampled if abs(sampled.mean - last.mean) > 2 * error else None


def _contest(run: Run, env: Any) -> tuple[Evaluation, Evaluation] | None:
    """The best was chosen for its score on a few of the run's own episodes, which therefore flatter it."""
    if run.best_policy.origin.steps == run.steps:
        return None
    seed = run.plan.seed + 1
    last = _score(run, run.policy, env, seed, SIDE_SHARE)
    best = _score(run, run.best_policy, env, seed, SIDE_SHARE, len(last.returns))
    if len(best.returns) < len(last.returns):  # its episodes are longer, so the last's are quick to play again
        last = _score(run, run.policy, env, seed, math.inf, len(best.returns))
    return last, best
