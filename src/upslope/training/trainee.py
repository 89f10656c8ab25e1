"""Learning inside a loop that the user owns, for hardware and outside simulators."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self, cast

import numpy as np

from upslope.agents.base import Agent
from upslope.common.arrays import Array
from upslope.compiling import device
from upslope.envs.adapters.python_env import StepReader
from upslope.envs.loading.source import ExternalEnv, Source
from upslope.errors import DivergenceError, EnvError, UpslopeError
from upslope.policy.policy import Policy
from upslope.spaces.observations import MASK
from upslope.training import api
from upslope.training.drivers.collector import Collector
from upslope.training.run import Run
from upslope.training.settings.plan import AgentChoice
from upslope.training.signals import deferred
from upslope.training.trainer import Trainer


def _on_its_device[Method: Callable[..., Any]](method: Method) -> Method:
    """The caller's own JAX code runs between calls, so each call chooses the run's device anew."""

    @functools.wraps(method)
    def placed(self: Trainee, *arguments: Any, **options: Any) -> Any:
        with device.on(self._trainer.device_name):
            return method(self, *arguments, **options)

    return cast(Method, placed)


class Trainee:
    """Ask it for an action with `act`, and tell it what happened with `observe`. Use it in a `with` block.

    It takes the arguments of `upslope.train`, with two spaces in place of the environment.
    """

    run: Run  # once it is closed, unless it diverged

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        agent: AgentChoice = None,
        *,
        steps: int | None = None,
        seed: int | None = None,
        out: str | os.PathLike[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        track: Mapping[Any, Any] | None = None,
        move_cost: float | Sequence[float] | None = None,
        rate_limit: float | Sequence[float] | None = None,
        until_return: float | None = None,
        progress: bool = True,
    ) -> None:
        given = api.merged(
            settings,
            steps=steps,
            seed=seed,
            track=track,
            move_cost=move_cost,
            rate_limit=rate_limit,
            until_return=until_return,
        )
        with ExitStack() as stack:
            env = ExternalEnv(observation_space, action_space)
            self._begin(stack, api.new_trainer(stack, Source(env), agent, given, out=out, progress=progress))

    @classmethod
    def resume(
        cls,
        run: Run | str | os.PathLike[str],
        *,
        steps: int | None = None,
        like: Agent | type[Agent] | None = None,
        device: str = device.CPU,
        progress: bool = True,
    ) -> Self:
        """Continue a run, or the one in a folder, at a fresh episode. `steps` sets a new total budget."""
        self = cls.__new__(cls)
        with ExitStack() as stack:
            trainer = api.resumed_trainer(
                stack, run, ExternalEnv, steps=steps, like=like, device=device, progress=progress
            )
            self._begin(stack, trainer)
        return self

    def _begin(self, stack: ExitStack, trainer: Trainer) -> None:
        if trainer.plan.num_envs != 1 or not isinstance(trainer.driver, Collector):
            raise UpslopeError("A loop of your own drives one environment.")
        task = trainer.builder.task
        self._trainer = trainer
        self._reader = StepReader(task.observations, task.actions)
        self._chosen: tuple[Array, Array, Array] | None = None  # what `choose` gave, while it awaits its outcome
        self._in_episode = False
        self._observed_mask = False  # whether the latest `observe` was given one
        self._open = True
        self._stack = stack.pop_all()

    @property
    def _collector(self) -> Collector:
        return cast(Collector, self._trainer.driver)

    @property
    def steps(self) -> int:
        """Those observed so far."""
        return self._collector.steps

    @property
    def finished(self) -> bool:
        """Whether the budget is spent, or `until_return` reached."""
        return self._trainer.finished

    @property
    def policy(self) -> Policy:
        """What has been learnt so far, with no exploration."""
        return self._trainer.policy()

    @_on_its_device
    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """The action to try now. The first call, and the first after an episode's end, begins an episode."""
        self._require(self._chosen is None, "act was called twice. Call observe in between, or abandon.")
        self._require(not self.finished, "Training has finished. Check `finished`, and act with `policy` after.")
        frame = self._read(self._reader.opening_frame, obs)
        mask = self._read(self._reader.action_mask, {MASK: action_mask}, False, frame)
        if self._in_episode:
            self._require(
                self._observed_mask or mask is None or mask.all(),
                "act was given an action mask, but the observe before it was not. Give the mask to both: learning "
                "needs to know what may follow each step.",
            )
            self._collector.amend(frame, mask)
        else:
            self._collector.start({0: (frame, mask)})
        self._chosen = self._collector.choose()
        self._in_episode = True
        return self._collector.actions.decode(self._chosen[0])

    @_on_its_device
    def observe(
        self, next_obs: Any, reward: float, terminated: bool = False, truncated: bool = False, action_mask: Any = None
    ) -> None:
        """Report what the last action led to. A report that is refused changes nothing, and may be made again."""
        self._require(self._chosen is not None, "observe needs a call of act before it.")
        assert self._chosen is not None
        ended = bool(terminated or truncated)
        frame = self._read(self._reader.frame, next_obs)
        mask = self._read(self._reader.action_mask, {MASK: action_mask}, ended, frame)
        outcome = frame, self._read(self._reader.reward, reward), np.bool_(terminated), np.bool_(truncated)
        with deferred(self._collector.about_to_learn):
            self._collector.keep(*self._chosen, (*outcome, mask))
            self._chosen = None
            self._in_episode = not ended
            self._observed_mask = mask is not None
        self._trainer.attend()

    def abandon(self) -> None:
        """Give up the episode under way, and any action whose outcome is unknown. Its earlier steps still count."""
        self._chosen = None
        self._in_episode = False

    def close(self) -> Run:
        """Save, and hand back the run."""
        if self._open:
            self._open = False
            with self._stack:
                try:
                    self.run = self._trainer.conclude()
                except DivergenceError as error:
                    self._trainer.rescue(error)
                    raise
        if not hasattr(self, "run"):
            raise UpslopeError("This trainee failed, so it has no run to hand back.")
        return self.run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._open and isinstance(error, DivergenceError):
            self._open = False
            with self._stack:
                self._trainer.rescue(error)
        elif self._open:
            self.close()

    def _require(self, condition: bool, message: str) -> None:
        if not self._open:
            raise UpslopeError("This trainee is closed. Continue with Trainee.resume.")
        if not condition:
            raise UpslopeError(message)

    def _read(self, read: Callable[..., Any], *arguments: Any) -> Any:
        """Check and encode something that the user reported. An error says at which step."""
        try:
            return read(*arguments)
        except EnvError as error:
            raise error.at(1, self.steps + 1) from None
