"""What training hands back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upslope.agents.base import Agent
from upslope.envs.loading.source import Source
from upslope.envs.vector.base import VectorEnv
from upslope.evaluation.evaluation import episode_cap
from upslope.evaluation.verdict import Verdict
from upslope.policy.policy import Policy
from upslope.reports.numbers import return_text
from upslope.training.baseline.contest import Baseline
from upslope.training.settings.plan import Plan

CROSSINGS, OVERRULED = "crossings", "overruled"  # columns of metrics
MOST_OVERRULED = 0.01  # the share of steps, beyond which the returns are not the agent's


@dataclass(repr=False)
class Run:
    """A run at a stopping point. `upslope.resume` continues from it, and leaves it as it is."""

    plan: Plan
    steps: int  # environment steps taken, exactly
    seconds: float
    metrics: list[dict[str, Any]]  # the rows of metrics.csv
    policy: Policy  # the latest
    best_policy: Policy  # the one that scored highest when evaluated
    best_return: float | None
    out: Path | None

    # What only resuming needs.
    arrays: dict[str, Any]  # the run's state, by its stored names
    records: list[dict[str, Any] | None] | None  # the episodes under way in Python environments
    source: Source | None = None
    eval_source: Source | None = None
    live: VectorEnv | None = None  # the environments, left open by a pause, mid-episode
    baseline: Baseline | None = None
    verdict: Verdict | None = None  # on `policy` against the baseline, once a run that has one is finished

    def __repr__(self) -> str:
        return (
            f"<Run: {self.agent.name} on {self.policy.origin.env['name']}, {self.steps:,} of {self.plan.steps:,} steps>"
        )

    def close(self) -> None:
        """Close the environments that a pause left open."""
        live, self.live = self.live, None
        if live and self.source:
            live.close(self.source.close)

    @property
    def agent(self) -> Agent:
        return self.plan.agent

    @property
    def settings(self) -> dict[str, Any]:
        return self.plan.settings()

    @property
    def mean_return(self) -> float | None:
        """The latest evaluation's mean; with no environment to evaluate on, that of recent training episodes."""
        return latest_return(self.metrics, self.plan.eval_every)

    @property
    def beats_baseline(self) -> bool | None:
        """Whether `policy` is better, on fresh episodes. None where they cannot tell, or there is no verdict."""
        return self.verdict.beats_baseline if self.verdict else None

    @property
    def crossings(self) -> int | None:
        """The steps of training that left a reading beyond its limits, up to the last row of metrics."""
        return self.metrics[-1].get(CROSSINGS) if self.metrics else None

    @property
    def capped(self) -> int:
        """How many of the episodes behind `mean_return` were cut off before they ended."""
        return latest_evaluation(self.metrics, self.plan.eval_every).get("eval_capped") or 0

    @property
    def reached(self) -> bool:
        """Whether the run stopped because it met `until_return`."""
        return has_reached(self.plan, self.metrics, self.policy, self.best_policy, self.best_return)

    @property
    def paused(self) -> bool:
        return self.steps + self.plan.num_envs <= self.plan.steps and not self.reached


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during training. `upslope.resume` accepts it, or its `run`."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"paused at step {run.steps:,}")
        self.run = run


def has_reached(
    plan: Plan, metrics: list[dict[str, Any]], policy: Policy, best: Policy | None, best_return: float | None
) -> bool:
    """Whether `policy`, the latest, has just been scored at `until_return` or above."""
    if not metrics or metrics[-1]["step"] != policy.origin.steps:
        return False
    row = metrics[-1]
    if row["eval_return"] is None:  # scored on training episodes, if at all
        return best is not None and best.origin.steps == row["step"] and plan.is_met_by(best_return)
    # Until training has seen an episode end, one that was cut off may be any part of the whole.
    return plan.is_met_by(row["eval_return"]) and not (row.get("eval_capped") and episode_cap(policy) is None)


def latest_return(metrics: list[dict[str, Any]], eval_every: int) -> float | None:
    return latest_evaluation(metrics, eval_every).get("eval_return", training_return(metrics, 10, at_least=1))


def latest_return_text(metrics: list[dict[str, Any]], eval_every: int) -> str | None:
    """With enough digits to show how it changes from row to row, and marked if it is not of whole episodes."""
    value, row = latest_return(metrics, eval_every), latest_evaluation(metrics, eval_every)
    if value is None:
        return None
    column = "eval_return" if row else "train_return"
    recent = [one[column] for one in metrics if one[column] is not None][-5:]
    return return_text(value, max(recent) - min(recent)) + (" (cut off)" if row.get("eval_capped") else "")


def latest_evaluation(metrics: list[dict[str, Any]], eval_every: int) -> dict[str, Any]:
    """Its row, or nothing. One that was never followed up is from before a resume with no copy to evaluate on."""
    for row in reversed(metrics):
        if metrics[-1]["step"] - row["step"] >= eval_every:
            break
        if row["eval_return"] is not None:
            return row
    return {}


def training_return(metrics: list[dict[str, Any]], episodes: int, at_least: int) -> float | None:
    """The mean over the latest rows that hold `episodes` episodes between them, if those were the agent's own."""
    total, count, overruled, steps = 0.0, 0, 0, 0
    for row in reversed(metrics):
        steps = metrics[-1]["step"] - row["step"]
        if count >= episodes:
            break
        overruled += row.get(OVERRULED) or 0
        if row["episodes"]:
            total, count = total + row["train_return"] * row["episodes"], count + row["episodes"]
    if overruled > MOST_OVERRULED * steps:
        return None
    return total / count if count >= at_least else None
