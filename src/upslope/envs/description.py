"""What an environment says of itself: the optional `observation_names`, `action_names` and `dt`."""

import math
import numbers
from typing import Any, NamedTuple

import gymnasium

from upslope.envs.adapters.python_env import layers
from upslope.envs.loading.source import spaces_of
from upslope.envs.loading.varying import VariedEnv
from upslope.errors import UpslopeError
from upslope.spaces.signals import Signals


class Evidence(NamedTuple):
    """How far the episodes of a learnt plant bear on the real one."""

    independent: int  # how many of them share no step of the log
    logged_return: float | None  # of an episode, under the real controller
    doubt: str  # why no verdict can be given, or nothing


class Advice(NamedTuple):
    """What one of our own plants would have `train` do, where the user does not say."""

    track: dict[int, int] | None = None
    steps: int | None = None
    baseline: Any = None
    training_env: Any = None  # to learn on in its place, so that it stays fit to judge by
    evidence: Evidence | None = None
    for_apg: dict[str, Any] | None = None  # settings

    @classmethod
    def of(cls, env: Any) -> Advice:
        env = env.env if isinstance(env, VariedEnv) else env
        return env.advice() if isinstance(env, Advising) else cls()


class Advising:
    def advice(self) -> Advice:
        return Advice()


class Description(NamedTuple):
    readings: Signals
    actions: Signals
    dt: float | None  # the time that a step takes

    @classmethod
    def of(cls, env: Any) -> Description:
        stack = layers(env)
        if isinstance(stack[-1], gymnasium.vector.SyncVectorEnv):
            stack += layers(stack[-1].envs[0])
        dt = next((layer.dt for layer in stack if hasattr(layer, "dt")), None)
        is_time = isinstance(dt, numbers.Real) and 0 < float(dt) < math.inf  # an environment may use the name otherwise
        return cls(_signals(stack, 0, "observation"), _signals(stack, 1, "action"), float(dt or 0) if is_time else None)

    @classmethod
    def stored(cls, env: Any) -> dict[str, Any]:
        """As plain data, with only the names that the environment gave. Any that do not fit are no reason to stop."""
        try:
            about = cls.of(env)
        except UpslopeError:
            return {}
        sides = {"observation": about.readings, "action": about.actions}
        names = {
            what: [one.label for one in side]
            for what, side in sides.items()
            if any(one.name != one.key for one in side)
        }
        return {key: value for key, value in {"signals": names, "dt": about.dt}.items() if value}


def _signals(stack: list[Any], side: int, what: str) -> Signals:
    """Names reach through a wrapper only if it leaves the space as it is."""
    space = spaces_of(stack[0])[side]
    for layer in stack:
        if layer is not stack[0] and spaces_of(layer)[side] != space:
            break
        if (names := getattr(layer, f"{what}_names", None)) is not None:
            return Signals.of(space, what, names)
    return Signals.of(space, what)
