"""What a deployed policy does on a fault, and how it takes over again afterwards, or from another controller.

Like a memory, it is written once for the Python policy and both exports. A *plain* action has its continuous entries in
the environment's units, and then the index of each discrete choice.

The *ease* is the share of the last action that is kept in the next. It is 0 in ordinary running, 1 after a gap in the
readings, and fades from there. At a takeover it is 2, which also says that the memory knows nothing of past actions.
"""

from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import Array, NumpyArray, clip, library, row
from upslope.errors import UpslopeError
from upslope.nn.actuation import Actuation
from upslope.policy.controllers import legal_action
from upslope.spaces.actions import Actions
from upslope.spaces.memory import Filters
from upslope.spaces.nested import at

HOLD, FALLBACK = "hold", "fallback"
AFTER_GAP, TAKEOVER = 1.0, 2.0
FADING, FADED = 0.7, 0.02

type OnFault = str | NumpyArray | None
"""HOLD, FALLBACK, a plain action, or None for the default."""


class Recovery(NamedTuple):
    filters: Filters | None
    actions: Actions
    eases: bool
    source: str | None  # of the action on a fault: HOLD, FALLBACK, or None for `value`
    value: NumpyArray  # a plain action, which also serves where the source has none
    is_applied: bool  # whether that action can be taken to reach the plant; by default, the caller decides
    bounds: NumpyArray | None  # [least and most, plain actions], if they are narrower than the space

    @classmethod
    def of(cls, filters: Filters | None, actions: Actions, actuation: Actuation | None, on_fault: OnFault) -> Recovery:
        """By default, a policy whose actions have a bound keeps to it."""
        is_correction = actuation is not None and actuation.residual is not None
        value, bounds = on_fault if isinstance(on_fault, np.ndarray) else np.zeros(actions.size, np.float32), None
        if actuation and actuation.bounds is not None:
            bounds = np.asarray(actions.centres + actions.half_ranges * actuation.bounds, np.float32)
            value = np.clip(value, *bounds)
        if on_fault is None and actuation:
            on_fault = FALLBACK if is_correction else None if actuation.rate_limit is None else HOLD
        return cls(
            filters,
            actions,
            eases=bool(filters) and not actions.choices and not is_correction,
            source=on_fault if isinstance(on_fault, str) else None,
            value=value,
            is_applied=on_fault is not None,
            bounds=bounds,
        )

    @property
    def has_state(self) -> bool:
        """Whether the ease and the last action are kept from call to call."""
        return bool(self.filters) or self.source == HOLD

    def recalled(self, state: Array, ease: Array, last: Array, frame: Array) -> Array:
        """The memory's state to act on."""
        assert self.filters is not None
        xp = library(state)
        state = xp.where(ease >= TAKEOVER, self.filters.at_action(state, self.as_agents(last)), state)
        return xp.where(ease >= AFTER_GAP, self.filters.resumed(state, frame), state)

    def eased(self, output: Array, ease: Array, last: Array) -> Array:
        share = library(ease).minimum(ease, 1.0)
        return share * self.as_agents(self.bounded(last)) + (1 - share) * output

    def bounded(self, plain: Array) -> Array:
        return plain if self.bounds is None else clip(plain, row(self.bounds[0], plain), row(self.bounds[1], plain))

    def faded(self, ease: Array) -> Array:
        xp = library(ease)
        return xp.where(ease < FADED, 0.0, FADING * xp.minimum(ease, 1.0))

    def coasted(self, state: Array, last: Array) -> Array:
        assert self.filters is not None
        return self.filters.coasted(state, self.as_agents(last))

    def as_agents(self, plain: Array) -> Array:
        choices, half_ranges = (0, len(self.actions.choices)), self.actions.half_ranges
        centres = np.pad(self.actions.centres, choices).astype(np.float32)
        units = np.pad(np.where(half_ranges > 0, half_ranges, 1), choices, constant_values=1).astype(np.float32)
        return (plain - row(centres, plain)) / row(units, plain)


def plain(action: Any, actions: Actions) -> NumpyArray:
    """From a member of the space, or a batch of them."""
    encoded = actions.encode(action)
    reals = [np.reshape(at(action, part.path), (*encoded.shape[:-1], -1)) for part in actions.ranges]
    return np.concatenate([*reals, encoded[..., actions.reals :]], -1, dtype=np.float32, casting="unsafe")


def checked_action(name: str, action: Any, actions: Actions) -> NumpyArray:
    """A user's action as a plain one. One number serves for every entry of a Box."""
    if isinstance(action, int | float) and actions.space.shape and not actions.choices:
        action = np.full(actions.space.shape, action)
    legal_action(lambda _: action, "caller", None, actions, None, f"as {name}")
    return plain(action, actions)


def checked_on_fault(given: Any, actions: Actions) -> OnFault:
    if given is None:
        return None
    if not isinstance(given, str):
        return checked_action("on_fault", given, actions)
    if given not in (HOLD, FALLBACK):
        raise UpslopeError(f"on_fault must be {HOLD!r}, {FALLBACK!r} or an action, not {given!r}.")
    if given == FALLBACK and actions.choices:
        raise UpslopeError(f"on_fault={FALLBACK!r} needs continuous actions. Give {HOLD!r}, or an action.")
    return given
