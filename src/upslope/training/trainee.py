"""Learning inside a loop that the user owns, for hardware and outside simulators."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self, cast

import numpy as np

from upslope.agents.base import Agent
from upslope.common import checks
from upslope.common.arrays import NumpyArray, clip
from upslope.compiling import device
from upslope.envs.adapters.python_env import StepReader
from upslope.envs.description import Description
from upslope.envs.loading.source import ExternalEnv, Source
from upslope.errors import EnvError, UpslopeError
from upslope.policy import controllers
from upslope.policy.controllers import Controller, legal_action
from upslope.policy.policy import Policy
from upslope.spaces.observations import MASK
from upslope.training import api
from upslope.training.loop import Learner, Opening, Step
from upslope.training.realtime import RemoteLearner
from upslope.training.run import Run
from upslope.training.settings.plan import AgentChoice
from upslope.training.trainer import Trainer

SAME_ACTION = 0.01  # of a half range; an actuator's own rounding overrules nobody


def _on_its_device[Method: Callable[..., Any]](method: Method) -> Method:
    """The caller's own JAX code runs between calls, so each call chooses the run's device anew."""

    @functools.wraps(method)
    def placed(self: Trainee, *arguments: Any, **options: Any) -> Any:
        with device.on(self._learner.device_name):
            return method(self, *arguments, **options)

    return cast(Method, placed)


class Trainee:
    """Ask it for an action with `act`, and tell it what happened with `observe`. Use it in a `with` block.

    It takes the arguments of `upslope.train`, with two spaces in place of the environment, and the names and `dt` that
    an environment would give. With a `baseline`, that drives the plant throughout, with a dither to learn from. With
    `realtime`, learning and saving go on in another process, so that `act` and `observe` never wait for them.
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
        baseline: Controller | None = None,
        limits: Mapping[Any, tuple[float | None, float | None]] | None = None,
        move_cost: float | Sequence[float] | None = None,
        rate_limit: float | Sequence[float] | None = None,
        until_return: float | None = None,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        dt: float | None = None,
        realtime: bool = False,
        progress: bool = True,
    ) -> None:
        given = api.merged(
            settings,
            steps=steps,
            seed=seed,
            track=track,
            limits=limits,
            supervised=None if baseline is None else True,
            move_cost=move_cost,
            rate_limit=rate_limit,
            until_return=until_return,
        )
        names = {"observation": observation_names, "action": action_names}
        env = ExternalEnv(observation_space, action_space, names, checks.optional(checks.positive)("dt", dt))
        Description.of(env)  # names that do not fit are refused

        def opening(stack: ExitStack) -> Trainer:
            return api.new_trainer(stack, Source(env), agent, given, out=out, progress=progress, realtime=realtime)

        self._begin(opening, baseline, realtime)

    @classmethod
    def resume(
        cls,
        run: Run | str | os.PathLike[str],
        *,
        steps: int | None = None,
        like: Agent | type[Agent] | None = None,
        baseline: Controller | None = None,
        realtime: bool = False,
        device: str = device.CPU,
        progress: bool = True,
    ) -> Self:
        """Continue a run, or the one in a folder, at a fresh episode. `steps` sets a new total budget."""

        def opening(stack: ExitStack) -> Trainer:
            options: dict[str, Any] = {"like": like, "device": device, "progress": progress, "realtime": realtime}
            return api.resumed_trainer(stack, run, ExternalEnv, steps=steps, **options)

        self = cls.__new__(cls)
        self._begin(opening, baseline, realtime)
        return self

    def _begin(self, opening: Opening, baseline: Controller | None, realtime: bool) -> None:
        if baseline is not None:
            controllers.require_callable(baseline, "baseline")
        self._learner = RemoteLearner(opening) if checks.flag("realtime", realtime) else Learner(opening)
        if (baseline is None) == bool(self._learner.supervisor):
            self._learner.close()
            raise UpslopeError(
                "In this run the baseline drives the plant, and files hold no code. Give it again, with baseline."
                if baseline is None
                else "This run began with no baseline. To have one drive it, report its actions with applied."
            )
        self._baseline, self._reader = baseline, StepReader(*self._learner.task[:2])
        self._chosen: Step | None = None  # while it awaits its outcome
        self._in_episode = False
        self._observed_mask = False  # whether the latest `observe` was given one
        self._open = True

    @property
    def steps(self) -> int:
        """Those observed so far."""
        return self._learner.collector.steps

    @property
    def finished(self) -> bool:
        """Whether the budget is spent, or `until_return` reached."""
        return self._learner.finished

    @property
    def policy(self) -> Policy:
        """What has been learnt so far, with no exploration. With `realtime`, it waits for learning to catch up."""
        return self.run.policy if hasattr(self, "run") else self._learner.policy()

    @_on_its_device
    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """The action to try now. The first call, and the first after an episode's end, begins an episode."""
        self._require(self._chosen is None, "act was called twice. Call observe in between, or abandon.")
        # Learning that lags may reach `until_return` between the caller's look at `finished` and this call.
        is_over = self.finished if isinstance(self._learner, Learner) else self.steps >= self._learner.plan.steps
        self._require(not is_over, "Training has finished. Check `finished`, and act with `policy` after.")
        collector, is_first = self._learner.collector, not self._in_episode
        frame = self._read(self._reader.opening_frame, obs)
        mask = self._read(self._reader.action_mask, {MASK: action_mask}, False, frame)
        self._require(
            is_first or self._observed_mask or mask is None or mask.all(),
            "act was given an action mask, but the observe before it was not. Give the mask to both: learning "
            "needs to know what may follow each step.",
        )
        collector.show(is_first, frame, mask)
        applied, action, noise_state = collector.choose()
        if self._baseline and (supervisor := self._learner.supervisor):
            if is_first:
                controllers.reset(self._baseline)
            own = legal_action(self._baseline, "baseline", obs, collector.actions, None, f"at step {self.steps:,}")
            applied = collector.supervised(supervisor, own)
            action = collector.output_for(np.asarray(applied))
        self._chosen, self._in_episode = Step(is_first, frame, mask, applied, action, noise_state, ()), True
        return collector.actions.decode(applied)

    @_on_its_device
    def observe(
        self,
        next_obs: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        action_mask: Any = None,
        *,
        applied: Any = None,
    ) -> None:
        """Report what the last action led to. A report that is refused changes nothing, and may be made again.

        `applied` is the action that really reached the plant, if an interlock or an operator may have changed it.
        """
        self._require(self._chosen is not None, "observe needs a call of act before it.")
        assert self._chosen is not None
        ended, step, collector = bool(terminated or truncated), self._chosen, self._learner.collector
        frame = self._read(self._reader.frame, next_obs)
        mask = self._read(self._reader.action_mask, {MASK: action_mask}, ended, frame)
        outcome = frame, self._read(self._reader.reward, reward), np.bool_(terminated), np.bool_(truncated), mask
        is_overruled = self._baseline is not None
        if applied is not None:
            real = self._really_applied(applied)
            limit = np.where(collector.actions.limited, 1, np.inf).astype(np.float32)
            is_overruled |= bool(abs(real - clip(step.applied, -limit, limit)).max() > SAME_ACTION)
            step = step._replace(applied=real, action=collector.output_for(real))
        collector.overruled += is_overruled

        def kept() -> None:
            self._chosen, self._in_episode, self._observed_mask = None, not ended, mask is not None

        self._learner.keep(step._replace(outcome=outcome), kept)

    def _really_applied(self, given: Any) -> NumpyArray:
        agent = self._learner.plan.agent
        self._require(
            agent.off_policy,
            f"{agent.name} learns only from its own actions, so it cannot take applied. Use an off-policy agent: sac, "
            f"td3 or svg, or for discrete actions dqn or q-learning.",
        )
        return legal_action(lambda _: given, "caller", None, self._reader.actions, None, "as applied")

    def abandon(self) -> None:
        """Give up the episode under way, and any action whose outcome is unknown. Its earlier steps still count."""
        self._chosen = None
        self._in_episode = False

    def close(self) -> Run:
        """Save, and hand back the run."""
        self._end(None)
        if not hasattr(self, "run"):
            raise UpslopeError("This trainee failed, so it has no run to hand back.")
        return self.run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if self._open:
            self._open = False
            if run := self._learner.close(error):
                self.run = run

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
