"""From the settings `residual`, `rate_limit`, `move_cost` and `limits`, in the action's units, to what applies them."""

import numpy as np

from upslope.agents.base import Task
from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.nn.actuation import Actuation
from upslope.nn.layers import Network, Standardise
from upslope.nn.networks import select
from upslope.spaces.actions import Actions
from upslope.training.drivers.moves import MoveCost
from upslope.training.settings.plan import Plan

ROUNDING = 4 * float(np.finfo(np.float32).eps)  # a bound is drawn in by this share of the largest action


def actuation_for(plan: Plan, task: Task, clone: Network = (), limits: NumpyArray | None = None) -> Actuation | None:
    """`limits` are [least and most, actions]."""
    actions, layout, bounds = task.actions, task.layout, bounds_for(limits, task.actions)
    if plan.residual is not None:
        # The baseline's action is the last of the reals.
        first = layout.size - len(layout.categories) - actions.size
        centres, half_ranges = actions.centres.astype(np.float32), actions.half_ranges.astype(np.float32)
        base = select(layout.size, first, actions.size), Standardise(centres, half_ranges)
        return Actuation(layout, base, residual=_bound("residual", plan.residual, actions), bounds=bounds)
    if clone or plan.rate_limit or bounds is not None:
        return Actuation(layout, clone, rate_limit=rate_limit_for(plan, actions), bounds=bounds)
    return None


def bounds_for(limits: NumpyArray | None, actions: Actions) -> NumpyArray | None:
    if limits is None or not np.isfinite(limits).any():
        return None
    _for_each("A limit on an action", 0.0, actions)
    slack = ROUNDING * (abs(actions.centres) + actions.half_ranges) * [[1], [-1]]
    inside = abs(limits - actions.centres) < actions.half_ranges
    bounds = np.clip((limits + slack * inside - actions.centres) / actions.half_ranges, -1, 1).astype(np.float32)
    if (bounds[0] >= bounds[1]).any():
        raise UpslopeError(f"The limits on an action leave it no room within {actions.space}.")
    return bounds if inside.any() else None


def rate_limit_for(plan: Plan, actions: Actions) -> NumpyArray | None:
    return None if plan.rate_limit is None else _bound("rate_limit", plan.rate_limit, actions)


def move_cost_for(plan: Plan, task: Task) -> MoveCost | None:
    if plan.move_cost is None:
        return None
    prices = _for_each("move_cost", plan.move_cost, task.actions) * task.actions.half_ranges
    return MoveCost(task.layout, prices.astype(np.float32))


def require_suited(plan: Plan, actions: Actions) -> None:
    for name in ("residual", "rate_limit", "move_cost"):
        if (given := getattr(plan, name)) is not None:
            _for_each(name, given, actions)
    if plan.supervised:
        _for_each("A run that the baseline drives", 0.0, actions)


def _for_each(name: str, given: float | tuple[float, ...], actions: Actions) -> NumpyArray:
    is_rounded = any(part.space.dtype.kind != "f" for part in actions.ranges)
    if is_rounded or not (all(actions.limited) and actions.half_ranges.all()):
        raise UpslopeError(f"{name} needs continuous actions, each with a finite range, and not {actions.space}.")
    if np.size(given) not in (1, actions.size):
        raise UpslopeError(f"{name} has {np.size(given)} numbers, but an action has {actions.size}.")
    return np.broadcast_to(given, actions.size)


def _bound(name: str, given: float | tuple[float, ...], actions: Actions) -> NumpyArray:
    slack = ROUNDING * (abs(actions.centres) + actions.half_ranges)
    return np.clip((_for_each(name, given, actions) - slack) / actions.half_ranges, 0, 2).astype(np.float32)
