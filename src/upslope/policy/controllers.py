"""Calling any controller, such as the user's PID, and checking what it answers."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.spaces.actions import Actions, BoxAction
from upslope.spaces.nested import at, limits

ROUNDING = 1e-5  # of a half range; an action no further than this past its limit is taken to be at it

type Controller = Callable[[Any], Any]
"""From a raw observation to an action. If it has a `reset`, that is called as each episode begins."""


def require_callable(controller: Any, name: str) -> None:
    if isinstance(controller, type):
        raise UpslopeError(f"{name} must be a controller, and not its class. Give {controller.__name__}().")
    if not callable(controller):
        raise UpslopeError(
            f"{name} must be a policy, such as run.policy or upslope.load(path), or any other function from an "
            f"observation to an action, not {controller!r}."
        )


def reset(controller: Controller | None) -> None:
    owner: Any = getattr(controller, "__self__", controller)  # as in `pid.update`
    if hasattr(owner, "reset"):
        owner.reset()


def legal_action(
    controller: Controller, name: str, obs: Any, actions: Actions, mask: NumpyArray | None, when: str
) -> NumpyArray:
    """The controller's action as agents give one. `name` and `when` are for messages."""
    try:
        given = controller(copy.deepcopy(obs))
    except Exception as error:
        error.add_note(f"The {name} raised this {when}, given the observation {obs!r}.")
        raise
    try:
        action = actions.encode(given)
        fault = _fault(given, action, actions, mask)
    except TypeError, ValueError, LookupError:
        fault = f"It does not fit {actions.space}."
    if fault:
        raise UpslopeError(f"The {name} gave the action {given!r} {when}. {fault}")
    return action


def flat_action(baseline: Controller, obs: Any, actions: Actions, when: str = "within a correction") -> NumpyArray:
    """A baseline's continuous action as one vector, in the environment's units."""
    action = legal_action(baseline, "baseline", obs, actions, None, when)
    return (actions.centres + actions.half_ranges * action).astype(np.float32)


def _fault(given: Any, action: NumpyArray, actions: Actions, mask: NumpyArray | None) -> str | None:
    if action.shape != (actions.size,):
        return f"It does not fit {actions.space}."
    if not np.isfinite(action).all():
        return "It is not a finite number."
    surely_within = all(actions.half_ranges) and abs(action).max() <= 1 and all(actions.limited)
    if not (surely_within or all(_is_within(part, np.ravel(at(given, part.path))) for part in actions.ranges)):
        return f"It lies outside {actions.space}. Clip it to those limits, as the real actuator would."
    if mask is not None and actions.choices:
        places, _ = actions.grid
        if not mask[places[np.arange(len(places)), action[actions.reals :].astype(int)]].all():
            return "The action mask forbids it."
    return None


def _is_within(part: BoxAction, values: NumpyArray) -> bool:
    """The space's own float32 may have rounded the limits that a controller clips to."""
    low, high = limits(part.space)
    slack = ROUNDING * part.half_range + np.finfo(np.float32).eps * np.abs(values)
    return bool(np.all((low - slack <= values) & (values <= high + slack)))
