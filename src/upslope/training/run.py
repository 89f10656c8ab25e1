"""What training hands back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upslope.agents.base import Agent
from upslope.envs.fleet import Fleet
from upslope.envs.source import Source
from upslope.policy.policy import Policy
from upslope.training.plan import Plan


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
    arrays: dict[str, Any]  # the run's state, by path
    records: list[dict[str, Any] | None] | None  # the episodes under way in Python environments
    source: Source | None = None
    eval_source: Source | None = None
    live: Fleet | None = None  # the environments, left open by a pause, mid-episode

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
        return latest_return(self.metrics)

    @property
    def reached(self) -> bool:
        """Whether the run stopped because it met `until_return`."""
        return self.plan.is_met_by(self.best_return)

    @property
    def paused(self) -> bool:
        return self.steps + self.plan.num_envs <= self.plan.steps and not self.reached


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during training. `upslope.resume` accepts it, or its `run`."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"paused at step {run.steps:,}")
        self.run = run


def latest_return(metrics: list[dict[str, Any]]) -> float | None:
    evaluated = (row["eval_return"] for row in reversed(metrics) if row["eval_return"] is not None)
    return next(evaluated, training_return(metrics, 10, at_least=1))


def training_return(metrics: list[dict[str, Any]], episodes: int, at_least: int) -> float | None:
    """The mean over the latest rows that hold `episodes` episodes between them."""
    total, count = 0.0, 0
    for row in reversed(metrics):
        if row["episodes"]:
            total, count = total + row["train_return"] * row["episodes"], count + row["episodes"]
        if count >= episodes:
            break
    return total / count if count >= at_least else None
