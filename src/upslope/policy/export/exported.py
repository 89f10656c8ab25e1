"""What an export is written from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.nn.actuation import Actuation
from upslope.nn.layers import Network
from upslope.nn.symbolic import Symbol, as_operand
from upslope.policy.guards import Guards
from upslope.policy.recovery import FALLBACK, Recovery
from upslope.spaces.actions import Actions
from upslope.spaces.memory import Memory
from upslope.spaces.observations import Observations


class Exported(NamedTuple):
    """The part of a policy that acts."""

    title: str  # in ASCII, on one line
    observations: Observations
    actions: Actions
    network: Network
    actuation: Actuation | None
    doubles: NumpyArray  # for each real reading, whether its datum must be subtracted in float64
    needs_mask: bool  # from its caller
    mask_in_observation: bool
    usual_masks: NumpyArray | None
    names: dict[str, list[str]]  # of the entries of an "observation" and an "action", where the environment gave any
    dt: float | None
    is_correction: bool
    observation_space: Any  # the environment's own, without a baseline's action
    guards: Guards | None
    recovery: Recovery
    tells_outside: bool  # in an output of an ONNX model
    answer: Callable[..., Any]  # a fresh copy's `Policy.answer`

    @property
    def takes_baseline(self) -> bool:
        return self.is_correction or self.recovery.source == FALLBACK


class Footprint(NamedTuple):
    """What a C header needs. Its code and the maths library take a few kilobytes of flash more."""

    flash: int  # bytes of constants
    ram: int  # bytes, for one plant's memory and the working arrays
    operations: int  # of arithmetic in a step, about
    functions: int  # calls of such as tanhf in a step

    def __str__(self) -> str:
        return (
            f"{self.flash:,} bytes of constants in flash, {self.ram:,} bytes of RAM, and about {self.operations:,} "
            f"operations a step, with {self.functions:,} calls of functions such as tanhf"
        )


class RecoveryTrace(NamedTuple):
    """The inputs that a recovery's expressions are written in."""

    state: Any
    ease: Any
    last: Any
    frame: Any
    output: Any

    @classmethod
    def of(cls, policy: Exported) -> RecoveryTrace:
        layout, size = policy.observations.layout, policy.actions.size
        return cls(*map(Symbol.input, (layout.size - layout.frame_size, 1, size, layout.frame_size, size)))


class MemoryTrace(NamedTuple):
    """A memory's two functions as expressions, and the inputs that they are written in."""

    frame: Symbol
    obs: Symbol
    action: Symbol
    initial: Symbol
    next_state: Symbol

    @classmethod
    def of(cls, memory: Memory, policy: Exported) -> MemoryTrace:
        layout = policy.observations.layout
        inputs: list[Any] = [Symbol.input(size) for size in (layout.frame_size, layout.size, policy.actions.size)]
        frame, obs, action = inputs
        states = [as_operand(memory.initial(frame)), as_operand(memory.step(obs, action))]
        if any(state.shape != (memory.size,) for state in states):
            raise ValueError(f"{type(memory).__name__} must give states of {memory.size} numbers")
        return cls(frame, obs, action, *states)


class ActuationTrace(NamedTuple):
    """An actuation as an expression, and the inputs that it is written in."""

    obs: Symbol
    base: Symbol  # what its own network gives
    output: Symbol
    action: Symbol

    @classmethod
    def of(cls, actuation: Actuation, actions: Actions) -> ActuationTrace:
        inputs: list[Any] = [Symbol.input(size) for size in (actuation.layout.size, actions.size, actions.size)]
        obs, base, output = inputs
        if actuation.base:
            actuation = actuation._replace(base=(lambda _: base,))
        return cls(obs, base, output, as_operand(actuation(obs, output)))


def finite_bounds(box: Any) -> tuple[NumpyArray, NumpyArray]:
    """A Box's limits as flat, finite float64 numbers, each a member of its dtype and never beyond the true limit."""
    low, high = box.low.astype(float).ravel(), box.high.astype(float).ravel()
    if box.dtype.kind == "f":
        largest = float(np.finfo(box.dtype).max)
        return np.clip(low, -largest, largest), np.clip(high, -largest, largest)
    # Python compares an int with a float exactly. The largest int64, for one, rounds up to a float that overflows it.
    low = np.where(low.astype(object) < box.low.ravel(), np.nextafter(low, np.inf), low)
    high = np.where(high.astype(object) > box.high.ravel(), np.nextafter(high, -np.inf), high)
    return low, high
