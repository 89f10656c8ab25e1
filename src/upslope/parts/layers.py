"""The closed set of layers that default networks and saved policies are made of.

A layer is a named tuple of arrays, so JAX can differentiate it and a file can hold it, and it runs on
either array library. Inputs may have any leading batch axes.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from upslope.parts.arrays import Array, clip, library

Network: TypeAlias = tuple[Any, ...]
"""Layers, applied in order. Each is callable on an array."""


def forward(network: Network, x: Array) -> Array:
    for layer in network:
        x = layer(x)
    return x


def _row(vector: Array, like: Array) -> Array:
    """`vector` with leading axes of length one, up to the rank of `like`."""
    return vector if like.ndim == 1 else vector[(None,) * (like.ndim - 1)]


class Dense(NamedTuple):
    weight: Array  # [inputs, outputs]
    bias: Array

    def __call__(self, x: Array) -> Array:
        return x @ self.weight + _row(self.bias, x)


class Standardise(NamedTuple):
    centre: Array
    spread: Array

    def __call__(self, x: Array) -> Array:
        return (x - _row(self.centre, x)) / _row(self.spread, x)


class Scale(NamedTuple):
    factor: Array  # a scalar

    def __call__(self, x: Array) -> Array:
        return x * self.factor


class Relu(NamedTuple):
    def __call__(self, x: Array) -> Array:
        # The same values: `maximum` is the quicker in NumPy, and `where` has the cheaper gradient.
        return np.maximum(x, 0) if isinstance(x, np.ndarray) else library(x).where(x < 0, 0, x)


class Tanh(NamedTuple):
    def __call__(self, x: Array) -> Array:
        return library(x).tanh(x)


class Sigmoid(NamedTuple):
    def __call__(self, x: Array) -> Array:
        return 0.5 + 0.5 * library(x).tanh(0.5 * x)


class Compress(NamedTuple):
    """Close to the identity within ±knee, and logarithmic beyond."""

    knee: Array  # a scalar

    def __call__(self, x: Array) -> Array:
        return self.knee * library(x).arcsinh(x / self.knee)


class Expand(NamedTuple):
    """The inverse of Compress."""

    knee: Array

    def __call__(self, x: Array) -> Array:
        return self.knee * library(x).sinh(x / self.knee)


class Tiles(NamedTuple):
    """Tile coding: from an observation to the row of its tile in each tiling.

    Tiles within the box have a row each. All others are hashed into further rows, so an observation that
    strays outside its stated limits is not clipped.
    """

    low: Array
    density: Array  # tiles per unit of each observation
    offsets: Array  # [tilings, observation], in tiles
    side: Array  # tiles along an edge of the box; zero if everything is hashed
    strides: Array
    starts: Array  # each tiling's first row
    mixers: Array  # [tilings, observation + 1], odd random words
    direct: Array  # the number of rows for the box
    hashed: Array  # and for the rest

    def __call__(self, x: Array) -> Array:
        xp, lead = library(x), (None,) * (x.ndim - 1)
        position = ((x - _row(self.low, x)) * _row(self.density, x))[..., None, :] + self.offsets[lead]
        # Negative cells wrap round to large words, so one comparison finds those outside the box.
        cell = xp.floor(clip(position, -1e9, 1e9)).astype(np.int32).astype(np.uint32)
        direct = self.starts[lead] + (cell * _row(self.strides, cell)).sum(-1, dtype=np.uint32)
        word = self.mixers[lead][..., -1] + (cell * self.mixers[lead][..., :-1]).sum(-1, dtype=np.uint32)
        word = (word ^ (word >> 16)) * np.uint32(0x45D9F3B)
        hashed = self.direct + (word ^ (word >> 16)) % self.hashed
        return xp.where(cell.max(-1) < self.side, direct, hashed)


class Lookup(NamedTuple):
    """A linear function of tile-coded features. They have unit length, so step sizes need no dividing."""

    table: Array  # [rows, outputs]

    def __call__(self, rows: Array) -> Array:
        found = (
            self.table[rows] if isinstance(rows, np.ndarray) else library(rows).take(self.table, rows, 0, mode="clip")
        )
        return found.sum(-2) * rows.shape[-1] ** -0.5


LAYERS: dict[str, Any] = {
    layer.__name__: layer for layer in (Dense, Standardise, Scale, Relu, Tanh, Sigmoid, Compress, Expand, Tiles, Lookup)
}


class Heads(NamedTuple):
    """The networks of a trained policy. Every head starts from `features(observation)`."""

    features: Network
    action: Network  # to an action in units where the limits are ±1
    q: Network | None = None  # from the features followed by an action, to a value
    value: Network | None = None
    advantage: Network | None = None  # to the coefficients of d, then perhaps of d², in Q − V; d = action − μ
