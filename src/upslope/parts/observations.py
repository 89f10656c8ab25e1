"""The codec from members of an observation space to frames: the vectors that `Form` describes."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.errors import UpslopeError
from upslope.parts.arrays import Array, all_finite
from upslope.parts.form import Form
from upslope.parts.spaces import Path, at, counts_and_starts, describe, leaves, limits, meaning

SMALLEST_IMAGE = 5  # pixels along each side
IMAGE_HISTORY = 4


class Part(NamedTuple):
    path: Path
    space: Any
    axes: tuple[int, ...] | None  # for an image, the order that puts its height and width first
    counts: Array | None  # for a discrete space
    starts: Array | None

    @classmethod
    def of(cls, path: Path, space: Any) -> "Part":
        if isinstance(space, spaces.Box):
            return cls(path, space, _image_axes(space), None, None)
        return cls(path, space, None, *counts_and_starts(space))

    @property
    def size(self) -> int:
        return math.prod(self.space.shape)

    @property
    def image(self) -> tuple[int, int, int]:
        height, width, *rest = (self.space.shape[axis] for axis in self.axes or ())
        return height, width, math.prod(rest)

    def flat(self, x: Array) -> Array:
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
        return "the observation" + "".join(f"[{key!r}]" for key in self.path)


def _image_axes(box: spaces.Box) -> tuple[int, ...] | None:
    """Bytes or booleans in two to four dimensions are an image, with its channels or stacked frames at either end."""
    shape = box.shape
    if box.dtype not in (np.uint8, np.bool_) or not 2 <= len(shape) <= 4:
        return None
    channels_first = shape[0] < shape[1] and shape[-1] > 4
    axes = {2: (0, 1), 3: (1, 2, 0) if channels_first else (0, 1, 2), 4: (1, 2, 0, 3)}[len(shape)]
    return axes if min(shape[axes[0]], shape[axes[1]]) >= SMALLEST_IMAGE else None


class Observations:
    """With no `history`, single images get four frames, and all else one."""

    def __init__(self, space: spaces.Space[Any], history: int | None = None) -> None:
        describe(space)  # refuse now a space that a policy file could not hold
        found = [Part.of(path, leaf) for path, leaf in leaves(space)]
        self.space = space
        self.parts = sorted(found, key=lambda part: (part.axes is None, part.counts is not None))
        images = [part for part in self.parts if part.axes]
        self.form = Form(
            reals=sum(part.size for part in self.parts if part.axes is None and part.counts is None),
            categories=tuple(int(count) for part in self.parts if part.counts is not None for count in part.counts),
            images=tuple(part.image for part in images),
            brightest=tuple(max(1, int(part.space.high.max())) for part in images),
            history=history or (IMAGE_HISTORY if any(part.image[2] <= 3 for part in images) else 1),
        )
        if not self.form.frame_size:
            raise UpslopeError(f"The observation space {space} is empty.")
        self._meaning = (self.form, meaning(space, with_limits=False))
        self._vector_shape = space.shape if isinstance(space, spaces.Box) and len(space.shape) == 1 else None
        only_reals = self.form.reals == self.form.frame_size
        self._real_shapes = [part.space.shape for part in self.parts] if only_reals else None
        self._states = range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else range(0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Observations) and self._meaning == other._meaning

    def __hash__(self) -> int:
        return hash(self._meaning)

    def pack(self, obs: Any) -> Array:
        """The frame for a compiled environment's observation, whose values cannot be checked."""
        import jax.numpy as jnp

        pieces = [part.flat(jnp.asarray(at(obs, part.path))).astype(self.form.dtype) for part in self.parts]
        return jnp.concatenate(pieces, -1)

    def encode(self, obs: Any) -> Array:
        """A new frame, checked. Leading batch axes are kept."""
        try:
            if self._vector_shape:  # the commonest cases skip the check of each part
                frame = np.array(obs, np.float32)
                if (frame.shape == self._vector_shape or frame.shape[1:] == self._vector_shape) and all_finite(frame):
                    return frame
            elif isinstance(obs, int | np.integer) and int(obs) in self._states:
                return np.array([obs - self._states.start], np.float32)
            values = [np.asarray(at(obs, part.path)) for part in self.parts]
            if [value.shape for value in values] == self._real_shapes:
                with np.errstate(over="ignore"):  # the check below names the entry
                    frame = np.concatenate(values, None, dtype=np.float32, casting="unsafe")
                if all_finite(frame):
                    return frame
            pieces = list(map(self._checked, self.parts, values))
            return np.concatenate(pieces, -1, dtype=self.form.dtype, casting="unsafe")
        except UpslopeError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            raise UpslopeError(f"the observation {obs!r} does not fit {self.space}.") from error

    def _checked(self, part: Part, value: Array) -> Array:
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
            raise UpslopeError(f"entry {index % part.size} of {part.called()} is {found}{outside}.")
        return x

    def limits(self) -> tuple[Array, Array]:
        """The least and greatest value of each entry of an observation, infinite where there is none."""
        ends = [
            limits(part.space) if part.counts is None else (0 * part.counts, part.counts - 1) for part in self.parts
        ]
        low, high = (np.tile(np.concatenate(end), self.form.history) for end in zip(*ends, strict=True))
        return low, high
