"""The codec between an action space and what agents choose.

An agent's action is one float32 vector: the continuous entries, in units where their limits are ±1, then the index
of each discrete choice. A network gives the same continuous entries, then a score for every option of every choice.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import Array, NumpyArray, clip, library
from upslope.errors import UpslopeError
from upslope.spaces.nested import Path, assembled, at, counts_and_starts, describe, leaves, limits, meaning

FORBIDDEN = -1e30  # the score of an option that a mask rules out
_FORBIDDEN = np.array(FORBIDDEN, np.float32)  # which NumPy need not convert


class BoxAction(NamedTuple):
    """A Box. An entry that lacks a limit keeps the environment's own unit."""

    path: Path
    space: Any
    centre: NumpyArray
    half_range: NumpyArray

    @classmethod
    def of(cls, path: Path, box: spaces.Box, anchored: bool) -> BoxAction:
        low, high = limits(box)
        bounded = np.isfinite(low) & np.isfinite(high)
        # Exploring round zero would never reach a range such as 273 to infinity.
        anchor = np.clip(0, low, high) if anchored else 0
        low, high = np.where(bounded, low, anchor - 1.0), np.where(bounded, high, anchor + 1.0)
        return cls(path, box, (low + high) / 2, (high - low) / 2)

    def decode(self, action: Array) -> Array:
        box, xp = self.space, library(action)
        scaled = (self.centre + self.half_range * action).reshape(action.shape[:-1] + box.shape)
        if box.dtype.kind != "f":
            scaled = xp.round(scaled)
        return xp.asarray(clip(scaled, box.low, box.high), box.dtype if xp is np else np.float32)

    def encode(self, flat: NumpyArray) -> NumpyArray:
        return (flat - self.centre) / np.where(self.half_range > 0, self.half_range, 1)


class DiscreteAction(NamedTuple):
    """A Discrete, MultiDiscrete or MultiBinary space."""

    path: Path
    space: Any
    counts: NumpyArray
    starts: NumpyArray

    def decode(self, action: Array) -> Array:
        on_host = isinstance(action, np.ndarray)
        values = (action.astype(np.int32) + self.starts).reshape(action.shape[:-1] + self.space.shape)
        return values.astype(self.space.dtype)[()] if on_host else values

    def encode(self, flat: NumpyArray) -> NumpyArray:
        index = flat - self.starts
        if not ((index >= 0) & (index < self.counts) & (index == index.round())).all():
            raise UpslopeError(f"The action {flat} is not in {self.space}.")
        return index

    def action_mask(self, mask: Any) -> NumpyArray:
        """One flag an option, from a mask in the form that the space's `sample` takes."""
        if mask is None:
            return np.ones(self.counts.sum(), bool)
        if isinstance(self.space, spaces.MultiBinary) and np.shape(mask) == self.space.shape:
            if np.asarray(mask).dtype == np.bool_:
                raise UpslopeError(
                    f"a mask of booleans would force every switch of {self.space}. Give 0 or 1 to force a switch and "
                    f"2 to leave it free, or two flags for each."
                )
            return (np.reshape(mask, (-1, 1)) != [1, 0]).ravel()  # 0 or 1 forces that value, and 2 leaves it free
        return _flattened(mask)


def _flattened(mask: Any) -> NumpyArray:
    nested = isinstance(mask, tuple | list) and not np.isscalar(mask[0])
    return np.concatenate([_flattened(part) for part in mask]) if nested else _flags(np.ravel(mask))


def _flags(mask: NumpyArray) -> NumpyArray:
    # Read as flags, a mask that is meant to be added to logits would allow just what it forbids.
    if mask.dtype.kind == "f" and not mask.min(initial=0) >= 0:
        raise UpslopeError(f"the action mask holds {mask.min()}. Give 1 for an allowed action, and 0 for any other.")
    return mask != 0


class Actions:
    """An entry that lacks a limit is measured from its value nearest zero or, if not `anchored`, from zero itself."""

    def __init__(self, space: spaces.Space[Any], anchored: bool = True) -> None:
        describe(space, "action")  # refuse now a space that a policy file could not hold
        found = list(leaves(space))
        self.space, self.anchored = space, anchored
        self._meaning = (meaning(space), anchored)
        self.ranges = [BoxAction.of(path, leaf, anchored) for path, leaf in found if isinstance(leaf, spaces.Box)]
        self.discrete = [
            DiscreteAction(path, leaf, *counts_and_starts(leaf))
            for path, leaf in found
            if not isinstance(leaf, spaces.Box)
        ]
        # In the order of an agent's action.
        self.parts: list[BoxAction | DiscreteAction] = [*self.ranges, *self.discrete]
        self.reals = sum(len(part.centre) for part in self.ranges)
        self.choices = tuple(int(count) for part in self.discrete for count in part.counts)
        self.options = sum(self.choices)
        self.size = self.reals + len(self.choices)  # of an agent's action
        self.outputs = self.reals + self.options  # of a network
        if not self.size:
            raise UpslopeError(f"The action space {space} is empty.")
        # For the fast paths of `decode`: a lone Discrete, and a lone Box.
        self._start = space.start if isinstance(space, spaces.Discrete) else None
        self._box = self.ranges[0] if isinstance(space, spaces.Box) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Actions) and self._meaning == other._meaning

    def __hash__(self) -> int:
        return hash(self._meaning)

    def unbounded(self) -> list[int]:
        """The continuous entries that lack a lower or an upper limit."""
        spans = [np.subtract(*limits(part.space)) for part in self.ranges]
        return np.flatnonzero(np.isinf(np.concatenate([[], *spans]))).tolist()

    @cached_property
    def centres(self) -> NumpyArray:
        """Of the continuous entries, as are `half_ranges`."""
        return np.concatenate([[], *(part.centre for part in self.ranges)])

    @cached_property
    def half_ranges(self) -> NumpyArray:
        return np.concatenate([[], *(part.half_range for part in self.ranges)])

    @cached_property
    def limited(self) -> tuple[bool, ...]:
        """For each entry of an agent's action, whether `decode` holds it within ±1."""
        unbounded = set(self.unbounded())
        return tuple(entry < self.reals and entry not in unbounded for entry in range(self.size))

    def decode(self, action: Array) -> Any:
        """The nearest member of the space. NumPy's leading batch axes are kept."""
        if self._box:
            return self._box.decode(action)
        if self._start is not None and type(action) is np.ndarray and action.ndim == 1:
            return self._start + int(action.item())
        values, first = {}, 0
        for part in self.parts:
            last = first + math.prod(part.space.shape)
            values[part.path] = part.decode(action[..., first:last])
            first = last
        return assembled(self.space, values)

    def nearest(self, plain: NumpyArray, action_mask: NumpyArray | None = None) -> Any:
        """The member for continuous entries in the environment's units, and then indices. A choice that the mask
        forbids becomes the first that it allows."""
        indices = plain[self.reals :]
        if self.choices:
            wanted = np.concatenate(
                [np.arange(count) == index for count, index in zip(self.choices, indices, strict=True)]
            )
            indices = self.choose(np.r_[plain[: self.reals], wanted].astype(np.float32), action_mask)[self.reals :]  # type: ignore[assignment]
        values, first, flat = {}, 0, np.r_[plain[: self.reals], indices]
        for part in self.parts:
            piece = flat[first : (first := first + math.prod(part.space.shape))]
            unscaled = (
                part._replace(centre=0 * piece, half_range=1 + 0 * piece) if isinstance(part, BoxAction) else part
            )
            values[part.path] = unscaled.decode(piece.astype(float))
        return assembled(self.space, values)

    def encode(self, action: Any) -> NumpyArray:
        pieces = []
        for part in self.parts:
            x, shape = np.asarray(at(action, part.path), np.float64), part.space.shape
            lead = max(0, x.ndim - len(shape))
            if x.shape[lead:] != shape and (x.shape, shape) != ((), (1,)):
                raise UpslopeError(f"The action has shape {x.shape}, but its space has shape {shape}.")
            pieces.append(part.encode(x.reshape(*x.shape[:lead], -1)))
        return np.concatenate(pieces, -1, dtype=np.float32)

    def action_mask(self, mask: Any) -> NumpyArray:
        """One flag for each option, from a mask that is nested like the space or already flat."""
        try:
            if isinstance(mask, np.ndarray) and mask.shape[-1:] == (self.options,):
                return _flags(mask)
            nested = isinstance(mask, dict) or (isinstance(mask, tuple) and isinstance(self.space, spaces.Tuple))
            if nested or self.discrete[0].space is self.space:
                flags = np.concatenate([part.action_mask(at(mask, part.path)) for part in self.discrete])
            else:
                flags = _flattened(mask)
        except UpslopeError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            raise UpslopeError(f"the action mask {mask!r} does not fit {self.space}.") from error
        if len(flags) != self.options:
            raise UpslopeError(
                f"the action mask has {len(flags)} entries, but {self.space} has {self.options} options."
            )
        return flags

    def leaves_a_choice(self, action_mask: Array) -> bool:
        """Whether a NumPy mask allows some option of every choice."""
        return bool(np.logical_or.reduceat(action_mask, self._firsts, -1).all())

    @cached_property
    def _firsts(self) -> NumpyArray:
        return np.cumsum(self.choices, dtype=int) - np.array(self.choices, int)

    @cached_property
    def grid(self) -> tuple[NumpyArray, NumpyArray]:
        """For each choice, where its options' scores lie, and which of those places are more than padding."""
        columns = np.arange(max(self.choices, default=0))
        exists = columns < np.array(self.choices)[:, None]
        return np.where(exists, self._firsts[:, None] + columns, 0), exists

    def scores(self, output: Array, action_mask: Array | None) -> Array:
        """A network's scores as [..., choices, options], with FORBIDDEN for those masked or absent."""
        xp, scores = library(output), output[..., self.reals :]
        if action_mask is not None:
            scores = xp.where(action_mask, scores, FORBIDDEN)
        if len(set(self.choices)) == 1:
            return scores.reshape(*scores.shape[:-1], len(self.choices), -1)
        places, exists = self.grid
        return xp.where(exists, scores[..., places], FORBIDDEN)

    def choose(self, output: Array, action_mask: Array | None) -> Array:
        """The action for a network's output: its continuous entries, and the allowed option that scores highest."""
        if not self.choices:
            return output
        if self.size == 1 and type(output) is np.ndarray and output.ndim == 1:  # a hot path
            allowed = output if action_mask is None else np.where(action_mask, output, _FORBIDDEN)
            return np.array([allowed.argmax()], np.float32)
        best = self.scores(output, action_mask).argmax(-1).astype(np.float32)
        return library(output).concatenate([output[..., : self.reals], best], -1) if self.reals else best
