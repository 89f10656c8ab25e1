"""What `check` notes of an environment's observations, and what it makes of them."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.spaces.nested import at, limits
from upslope.spaces.observations import Observations, Part

LOOSEST_LIMITS = 1e6  # an observation's declared range, over the one seen
FEWEST_LEVELS = 256  # that float32 must tell apart within the range of an observation


class Readings(Observations):
    """Notes the raw values on their way to being encoded."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, 1)
        self.ranges = [ObservedRange(part) for part in self.parts if isinstance(part.space, spaces.Box)]
        self._hash = hashlib.sha256()

    def encode(self, obs: Any) -> NumpyArray:
        frame = super().encode(obs)
        self._hash.update(frame.tobytes())
        for box in self.ranges:
            self._hash.update(box.add(at(obs, box.part.path)).tobytes())
        return frame

    def digest(self) -> bytes:
        """A hash of all that was observed since the last call, at its full precision."""
        digest = self._hash.digest()
        self._hash = hashlib.sha256()
        return digest


class ObservedRange:
    """The least and greatest value seen in each entry of a Box. Each finding names only the first entry with it."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.least = np.full(part.size, np.inf)
        self.greatest = np.full(part.size, -np.inf)
        self._last: tuple[Any, NumpyArray] | None = None  # the last value, and a copy of it
        self._reused = False  # whether the environment has overwritten an array that it returned
        self._in_float32 = np.ones(part.size, bool)  # whether float32 has held every value exactly
        self._in_whole_numbers = np.ones(part.size, bool)

    def add(self, value: Any) -> NumpyArray:
        self._reused |= self._last is not None and not np.array_equal(*self._last)
        self._last = value, np.array(value)
        rows = self._last[1].reshape(-1, self.part.size).astype(float)
        self.least, self.greatest = np.minimum(self.least, rows.min(0)), np.maximum(self.greatest, rows.max(0))
        self._in_float32 &= (rows == rows.astype(np.float32)).all(0)
        self._in_whole_numbers &= (rows == rows.round()).all(0)
        return rows

    def faults(self) -> Iterator[str]:
        spread = self.greatest - self.least
        rounding = self._rounding()
        coarse = (spread > 0) & (spread < FEWEST_LEVELS * rounding) & (abs(self.least) > 1e3 * spread)
        counted = self._in_whole_numbers & (rounding < 1)  # a count, which has lost nothing
        if np.issubdtype(self.part.space.dtype, np.floating):
            for i in np.flatnonzero(coarse & self._in_float32 & ~counted)[:1]:
                yield (
                    f"{self._described(i)}, and the environment rounds it to float32, in steps of {rounding[i]:.3g}. "
                    f"Return it as float64, in a space of that dtype, or subtract the offset first."
                )

    def warnings(self, may_reuse: bool) -> Iterator[str]:
        low, high = limits(self.part.space)
        spread = self.greatest - self.least
        rounding = self._rounding()
        if self._reused and not may_reuse:
            yield (
                f"The environment later overwrote the array that it returned as {self.part.called()}. upslope copies "
                f"it, but a wrapper that keeps it will not. Return a copy."
            )
        if self._last and not isinstance(self._last[0], np.ndarray | np.generic | int | float):
            yield (
                f"The environment returns {self.part.called()} as a {type(self._last[0]).__name__}. upslope converts "
                f"it, but Gymnasium's wrappers expect a NumPy array."
            )
        for i in np.flatnonzero((self.least < low - rounding) | (self.greatest > high + rounding))[:1]:
            yield (
                f"{self._described(i)}, outside its space's {low[i]:g} to {high[i]:g}. upslope takes it as it is, "
                f"but tile coding lays its grid between the limits."
            )
        for i in np.flatnonzero((spread > 0) & np.isfinite(high - low) & (high - low > LOOSEST_LIMITS * spread))[:1]:
            yield (
                f"{self._described(i)}, but its space says {low[i]:g} to {high[i]:g}. "
                f"Tile coding would see only one value."
            )

    def _rounding(self) -> NumpyArray:
        return np.spacing(np.maximum(abs(self.least), abs(self.greatest)).astype(np.float32))

    def _described(self, i: np.intp) -> str:
        return f"Entry {i} of {self.part.called()} ran from {self.least[i]:.12g} to {self.greatest[i]:.12g}"
