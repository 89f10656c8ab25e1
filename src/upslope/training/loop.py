"""The steps of a loop that the user owns, as they pass from a Trainee to whatever learns from them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

from upslope.common.arrays import Array
from upslope.errors import DivergenceError, UpslopeError
from upslope.policy.policy import Policy
from upslope.training.drivers.collector import Collector
from upslope.training.run import Run
from upslope.training.signals import deferred
from upslope.training.trainer import Trainer

type Opening = Callable[[ExitStack], Trainer]
"""Begins or resumes a run. The stack closes what it opens."""


class Step(NamedTuple):
    is_first: bool  # of an episode
    frame: Array
    mask: Array | None
    applied: Array
    action: Array  # the agent's own, or the one that would have given `applied`
    noise_state: Array
    outcome: tuple[Any, ...]


class Learner:
    """It learns and saves in the caller's thread, within the step that makes either due."""

    def __init__(self, opening: Opening) -> None:
        with ExitStack() as stack:
            self.trainer = opening(stack)
            if self.trainer.plan.num_envs != 1 or not isinstance(self.trainer.driver, Collector):
                raise UpslopeError("A loop of your own drives one environment.")
            self._stack = stack.pop_all()
        self.plan, self.task = self.trainer.plan, self.trainer.builder.task
        self.supervisor, self.device_name = self.trainer.builder.supervisor, self.trainer.device_name

    @property
    def collector(self) -> Collector:
        return cast(Collector, self.trainer.driver)

    @property
    def finished(self) -> bool:
        return self.trainer.finished

    def policy(self) -> Policy:
        return self.trainer.policy()

    def keep(self, step: Step, kept: Callable[[], None]) -> None:
        """`kept` is called once the step counts, and before anything that may fail."""
        with deferred(self.collector.about_to_learn):
            self.collector.keep(step.applied, step.action, step.noise_state, step.outcome)
            kept()
        self.trainer.attend()

    def close(self, error: BaseException | None = None) -> Run | None:
        """After a divergence there is no run, and the error says what was saved."""
        with self._stack:
            if isinstance(error, DivergenceError):
                self.trainer.rescue(error)
                return None
            try:
                return self.trainer.conclude()
            except DivergenceError as diverged:
                self.trainer.rescue(diverged)
                raise
