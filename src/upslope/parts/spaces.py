"""The codec between Gymnasium spaces and what agents see: float32 vectors, and actions in ±1."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.errors import UpslopeError
from upslope.parts.arrays import Array, clip, library

NO_LIMIT = 1e30  # environments often write "unbounded" as the largest float


class Observations:
    """Turns a member of a fixed-size space into one vector."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        describe(space)  # refuse now a space that a policy file could not hold
        self.space = space
        self.size = spaces.flatdim(space)
        self._box_shape = space.shape if isinstance(space, spaces.Box) else None

    def encode(self, obs: Any) -> Array:
        """A new vector; for a Box, leading batch axes are kept."""
        try:
            if self._box_shape is None:
                return np.array(spaces.flatten(self.space, obs), np.float32).reshape(self.size)
            x = np.array(obs, np.float32)
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise UpslopeError(f"The observation {obs!r} does not fit {self.space}.") from error
        if x.shape == self._box_shape:
            return x.ravel()
        batch_axes = x.ndim - len(self._box_shape)
        if x.shape[batch_axes:] == self._box_shape:
            return x.reshape(*x.shape[:batch_axes], self.size)
        if x.shape == () and self.size == 1:
            return x.reshape(1)
        raise UpslopeError(f"The observation has shape {x.shape}, but its space has shape {self._box_shape}.")

    def limits(self) -> tuple[Array, Array]:
        """The least and greatest value of each entry, infinite where there is none."""
        flat = spaces.flatten_space(self.space)
        assert isinstance(flat, spaces.Box)
        return _limits(flat)


class Actions(NamedTuple):
    """Maps ±1 onto a Box's limits. An entry that lacks a limit keeps the environment's own unit."""

    centre: Array
    half_range: Array
    low: Array  # in the space's shape and dtype
    high: Array

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "Actions":
        if not isinstance(space, spaces.Box):
            raise UpslopeError(f"The agents need continuous actions (a Box), but the action space is {space}.")
        low, high = _limits(space)
        bounded = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        return cls((low + high) / 2, (high - low) / 2, space.low, space.high)

    @property
    def size(self) -> int:
        return self.centre.size

    def in_float32(self) -> "Actions":
        """The codec for a compiled environment."""
        return Actions(*(np.asarray(array, np.float32) for array in self))

    def unbounded(self) -> list[int]:
        """The entries that lack a lower or an upper limit."""
        largest = np.maximum(abs(self.low.astype(float)), abs(self.high.astype(float)))
        return np.flatnonzero(largest >= NO_LIMIT).tolist()

    def decode(self, action: Array) -> Array:
        """The nearest member of the space."""
        scaled = (self.centre + self.half_range * action).reshape(action.shape[:-1] + self.low.shape)
        if self.low.dtype.kind != "f":
            scaled = library(scaled).round(scaled)
        return clip(scaled, self.low, self.high).astype(self.low.dtype)

    def encode(self, action: Any) -> Array:
        x = np.asarray(action, float)
        batch_axes = x.ndim - self.low.ndim
        if x.shape[batch_axes:] != self.low.shape and (x.shape, self.size) != ((), 1):
            raise UpslopeError(f"The action has shape {x.shape}, but its space has shape {self.low.shape}.")
        x = x.reshape(*x.shape[:batch_axes], self.size)
        return ((x - self.centre) / np.where(self.half_range > 0, self.half_range, 1)).astype(np.float32)


def _limits(box: spaces.Box) -> tuple[Array, Array]:
    low, high = box.low.astype(float).ravel(), box.high.astype(float).ravel()
    return np.where(low <= -NO_LIMIT, -np.inf, low), np.where(high >= NO_LIMIT, np.inf, high)


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """A space as plain data and arrays."""
    match space:
        case spaces.Box():
            return {"kind": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "shape": list(space.shape)}
        case spaces.Tuple():
            return {"kind": "Tuple", "parts": [describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"kind": "Dict", "parts": [[key, describe(part)] for key, part in space.spaces.items()]}
    raise UpslopeError(
        f"{space!r} is not supported. Use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
    )


def rebuild(description: dict[str, Any]) -> spaces.Space[Any]:
    """The inverse of `describe`."""
    match description:
        case {"kind": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, dtype=low.dtype)
        case {"kind": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"kind": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, start=start)
        case {"kind": "MultiBinary", "shape": shape}:
            return spaces.MultiBinary(shape)
        case {"kind": "Tuple", "parts": parts}:
            return spaces.Tuple(rebuild(part) for part in parts)
        case {"kind": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
    raise ValueError("unknown kind of space")


def require_same(expected: spaces.Space[Any], found: spaces.Space[Any], what: str) -> None:
    """Refuse a space whose members mean something else. An observation's stated limits may differ."""
    boxes = isinstance(expected, spaces.Box) and isinstance(found, spaces.Box)
    if not (expected.shape == found.shape if boxes and what == "observation" else expected == found):
        raise UpslopeError(f"The policy's {what} space is {expected}, but the environment's is {found}.")
