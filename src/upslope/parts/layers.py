"""The closed set of layers that default networks and saved policies are made of.

A layer is a named tuple of arrays, so JAX can differentiate it and a file can hold it, and it runs on
either array library. Inputs may have any leading batch axes.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from upslope.parts.arrays import Array, library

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


LAYERS: dict[str, Any] = {layer.__name__: layer for layer in (Dense, Standardise, Scale, Relu, Tanh, Compress, Expand)}


class Heads(NamedTuple):
    """The networks of a trained policy. Every head starts from `features(observation)`."""

    features: Network
    action: Network  # to an action in units where the limits are ±1
    q: Network | None = None  # from the features followed by an action, to a value
    value: Network | None = None
