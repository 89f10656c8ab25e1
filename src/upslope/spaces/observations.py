"""The codec from members of an observation space to frames: the vectors that `ObservationLayout` describes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import Array, NumpyArray, all_finite, row
from upslope.errors import FaultError, UpslopeError
from upslope.spaces import datum
from upslope.spaces.actions import Actions
from upslope.spaces.images import has_channels, image_axes, natural_channels
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.memory import Filters
from upslope.spaces.nested import Path, at, called, counts_and_starts, describe, leaves, limits, meaning

IMAGE_HISTORY = 4
MASK = "action_mask"  # its key in `info`, or in a Dict observation


class Part(NamedTuple):
    """One of the Box or discrete spaces within an observation space."""

    path: Path
    space: Any
    axes: tuple[int, ...] | None  # for an image, the order that puts its height and width first
    counts: NumpyArray | None  # for a discrete space
    starts: NumpyArray | None

    @classmethod
    def of(cls, path: Path, space: Any, channels: str | None) -> Part:
        if isinstance(space, spaces.Box):
            return cls(path, space, image_axes(space, channels), None, None)
        return cls(path, space, None, *counts_and_starts(space))

    @property
    def is_real(self) -> bool:
        return self.axes is None and self.counts is None

    @property
    def size(self) -> int:
        return math.prod(self.space.shape)

    @property
    def image(self) -> tuple[int, int, int]:
        height, width, *rest = (self.space.shape[axis] for axis in self.axes or ())
        return height, width, math.prod(rest)

    def flat(self, x: Any) -> Any:
        """A value as its part of a frame. Leading batch axes are kept."""
        shape = self.space.shape
        lead = x.ndim - len(shape)
        if x.shape[lead:] != shape or lead < 0:
            if x.size != 1 or self.size != 1:
                raise UpslopeError(f"{self.called()} has shape {x.shape}, but its space has shape {shape}.")
            lead = 0
        elif self.axes:
            x = x.transpose(*range(lead), *(lead + axis for axis in self.axes))
        x = x.reshape(*x.shape[:lead], self.size)
        return x if self.starts is None else x - self.starts[(None,) * lead]

    def called(self) -> str:
        return called("observation", self.path)


class Observations:
    """With no `history`, single images get four frames, and all else one.

    `channels` says at which end images have theirs: one word for all, or one for each in the order of `leaves`.
    """

    def __init__(
        self,
        space: spaces.Space[Any],
        history: int | None = None,
        channels: str | Sequence[str] | None = None,
        filters: Filters | None = None,
    ) -> None:
        describe(space, "observation")  # refuse now a space that a policy file could not hold
        layered = {path: leaf.shape for path, leaf in leaves(space) if has_channels(leaf)}
        if channels is None or isinstance(channels, str):
            channels = [channels or natural_channels(shape) for shape in layered.values()]
        ends = dict(zip(layered, channels, strict=True))
        found = [Part.of(path, leaf, ends.get(path)) for path, leaf in leaves(space)]
        self.space, self.channels = space, tuple(channels)
        # Images, then reals, then categories.
        self.parts = sorted(found, key=lambda part: (part.axes is None, part.counts is not None))
        images = [part for part in self.parts if part.axes]
        self.layout = ObservationLayout(
            reals=sum(part.size for part in self.parts if part.is_real),
            categories=tuple(int(count) for part in self.parts if part.counts is not None for count in part.counts),
            images=tuple(part.image for part in images),
            brightest=tuple(max(1, int(part.space.high.max())) for part in images),
            history=history or (IMAGE_HISTORY if any(part.image[2] <= 3 for part in images) else 1),
            filters=filters,
        )
        if not self.layout.frame_size:
            raise UpslopeError(f"The observation space {space} is empty.")
        self.real_entries = slice(self.layout.pixels, self.layout.pixels + self.layout.reals)  # of a frame
        self.mask_entries = self._entries_under(MASK)
        self._meaning = (self.layout, meaning(space, with_limits=False), self.channels)
        # For the fast paths of `encode`: a lone vector, several parts that are all real, and a lone Discrete.
        self._vector_shape = space.shape if isinstance(space, spaces.Box) and len(space.shape) == 1 else None
        only_reals = self.layout.reals == self.layout.frame_size
        self._real_shapes = [part.space.shape for part in self.parts] if only_reals else None
        self._states = range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else range(0)
        self.measure_from(np.zeros(self.layout.reals, np.float32))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Observations):
            return False
        return self._meaning == other._meaning and np.array_equal(self.datum, other.datum)

    def __hash__(self) -> int:
        return hash(self._meaning)

    def spans(self) -> Iterator[tuple[Part, slice]]:
        """Each part, and where it lies in a frame."""
        first = 0
        for part in self.parts:
            yield part, slice(first, first + part.size)
            first += part.size

    def _entries_under(self, key: str) -> NumpyArray:
        """Where a frame holds each entry of `obs[key]`, in the order of `leaves`."""
        found = {}
        for part, span in self.spans():
            if part.path[:1] == (key,):
                in_frame_order = np.arange(part.size).reshape(part.space.shape).transpose(part.axes)
                found[part.path] = span.start + np.argsort(in_frame_order, None)
        return np.array([entry for path, _ in leaves(self.space) for entry in found.get(path, ())], np.int32)

    def holds_mask_for(self, actions: Actions) -> bool:
        """Whether `obs["action_mask"]` has a flag for each option."""
        return 0 < len(self.mask_entries) == actions.options

    def measure_from(self, new: Array) -> None:
        """Set the datum, with a float32 number for each real entry. Frames made before then mean something else."""
        self.offsets = np.zeros(self.layout.frame_size)  # the datum, as a frame of float64
        self.offsets[self.real_entries] = new
        tracked = self.layout.filters.tracked if self.layout.filters else ()
        for pair in tracked * len(tracked):  # an error is a difference, so its two readings must share their datum
            self.offsets[list(pair)] = max(self.offsets[list(pair)], key=abs)
        self.offsets[self.mask_entries] = 0  # a flag is told by being zero or not
        self.datum = self.offsets[self.real_entries].astype(np.float32)
        self._shifted = bool(self.offsets.any())
        self.awaits_reading = False  # whether whoever reads the next observation is to take the datum from it

    def measure_from_reading(self, obs: Any) -> None:
        """Take the datum from an observation, or from the first of a batch."""
        self.encode(obs)  # a faulty one is refused
        readings = [np.ravel(at(obs, part.path))[: part.size] for part in self.parts if part.is_real]
        self.measure_from(np.concatenate([datum.from_reading(reading) for reading in readings]))

    def pack(self, obs: Any) -> Array:
        """The frame for a compiled environment's observation, whose values cannot be checked."""
        import jax.numpy as jnp

        pieces = []
        for part, span in self.spans():
            x = part.flat(jnp.asarray(at(obs, part.path)))
            if self.offsets[span].any():
                x = _minus(x, row(self.offsets[span].astype(np.float32), x))
            pieces.append(x.astype(self.layout.dtype))
        return jnp.concatenate(pieces, -1)

    def encode(self, obs: Any) -> NumpyArray:
        """A new frame, checked. Leading batch axes are kept."""
        try:
            if self._vector_shape:  # the commonest cases skip the check of each part
                frame = np.asarray(obs, np.float64) if self._shifted else np.array(obs, np.float32)
                if frame.shape == self._vector_shape or frame.shape[1:] == self._vector_shape:
                    frame = (frame - self.offsets).astype(np.float32) if self._shifted else frame
                    if all_finite(frame):
                        return frame
            elif isinstance(obs, int | np.integer) and int(obs) in self._states:
                return np.array([obs - self._states.start], np.float32)
            values = [np.asarray(at(obs, part.path)) for part in self.parts]
            if [value.shape for value in values] == self._real_shapes:
                with np.errstate(over="ignore"):  # the check below names the entry
                    frame = self._joined(values, None)
                if all_finite(frame):
                    return frame
            return self._joined(list(map(self._checked, self.parts, values, strict=True)), -1)
        except UpslopeError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            raise UpslopeError(f"the observation {obs!r} does not fit {self.space}.") from error

    def _joined(self, pieces: list[NumpyArray], axis: int | None) -> NumpyArray:
        if self._shifted:
            return (np.concatenate(pieces, axis, dtype=np.float64, casting="unsafe") - self.offsets).astype(np.float32)
        return np.concatenate(pieces, axis, dtype=self.layout.dtype, casting="unsafe")

    def _checked(self, part: Part, value: NumpyArray) -> NumpyArray:
        x = part.flat(value)
        if part.axes and x.dtype == np.uint8:
            return x
        if part.axes or part.counts is not None:
            fine = (x >= 0) & (x < (256 if part.axes else part.counts)) & (x == np.floor(x))
        else:
            fine = abs(x.astype(float)) <= np.finfo(np.float32).max
        if not fine.all():
            index = int(np.argmin(fine))
            found = (x if part.starts is None else x + part.starts).flat[index]
            outside = f", which is outside {part.space}" if np.isfinite(found) else ""
            raise FaultError(f"entry {index % part.size} of {part.called()} is {found}{outside}.", x.ndim > 1)
        return x

    def limits(self) -> tuple[NumpyArray, NumpyArray]:
        """The least and greatest value of each entry of an observation, less the datum; infinite if there is none."""
        ends = [
            limits(part.space) if part.counts is None else (0 * part.counts, part.counts - 1) for part in self.parts
        ]
        low, high = (
            np.tile(np.concatenate(end) - self.offsets, self.layout.history) for end in zip(*ends, strict=True)
        )
        state = np.full(self.layout.size - len(low), np.inf)  # of any filters
        return np.concatenate([-state, low]), np.concatenate([state, high])


def _minus(x: Array, offsets: Array) -> Array:
    """x − offsets in JAX, which may have no float64."""
    if x.dtype in (np.int32, np.uint32):
        low = x % 256  # float32 holds the other 24 bits exactly
        return (x - low).astype(np.float32) - offsets + low.astype(np.float32)
    return x.astype(float) - offsets
