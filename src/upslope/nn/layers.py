"""The closed set of layers that default networks and saved policies are made of.

A layer is a named tuple of arrays, so JAX can differentiate it and a file can hold it, and it runs on
either array library. Inputs may have any leading batch axes.

To add one, write its class and name it in LAYERS. If it keeps to the operations that `nn.symbolic` lists, its shapes
and its ONNX and C follow from its `__call__`. It may have a `check(width)` that raises ValueError for any other fault
in a file's values. Only Conv, Tiles, Index, Lookup and OneHot have code of their own in `policy`.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import (
    Array,
    NumpyArray,
    Scalar,
    ceil_div,
    clip,
    computed_once,
    library,
    row,
    without_gradient,
)
from upslope.nn.symbolic import Symbol
from upslope.spaces.memory import tracking_errors
from upslope.storage.names import stored_as

NORM_FLOOR = 0.01  # added to the mean square
ZERO = np.zeros((), np.float32)  # NumPy takes as long to convert a Python number as to apply a small layer

type Network = tuple[Any, ...]
"""Layers, applied in order. Each is callable on an array."""


class Sizes(tuple[int, ...]):
    """Whole numbers that are part of a layer's structure, and not of its weights."""


def forward[SameArray: Array](network: Network, x: SameArray) -> SameArray:
    """Apply each layer in turn, to a NumPy or a JAX array."""
    for layer in network:
        x = layer(x)
    return x


@stored_as("weight", "bias")
class Dense(NamedTuple):
    """x · weight + bias."""

    weight: Array  # [inputs, outputs]
    bias: Array

    def __call__(self, x: Array) -> Array:
        return x.dot(self.weight) + row(self.bias, x)


@stored_as("centre", "spread")
class Standardise(NamedTuple):
    centre: Array
    spread: Array

    def __call__(self, x: Array) -> Array:
        return (x - row(self.centre, x)) / row(self.spread, x)


@stored_as("factor")
class Scale(NamedTuple):
    """Multiplies by one number."""

    factor: Array  # a scalar

    def __call__(self, x: Array) -> Array:
        return x * self.factor


class Relu(NamedTuple):
    def __call__(self, x: Array) -> Array:
        # The same values: `maximum` is the quicker in NumPy, and `where` has the cheaper gradient.
        return np.maximum(x, ZERO) if isinstance(x, np.ndarray) else library(x).where(x < 0, 0, x)


class Tanh(NamedTuple):
    def __call__(self, x: Array) -> Array:
        return library(x).tanh(x)


class Sigmoid(NamedTuple):
    def __call__(self, x: Array) -> Array:
        return 0.5 + 0.5 * library(x).tanh(0.5 * x)


class Norm(NamedTuple):
    """Layer normalisation by the root mean square (Zhang and Sennrich 2019), with no weights of its own.

    However far out an input lies, what follows stays bounded.
    """

    def __call__(self, x: Array) -> Array:
        return x * (1 / library(x).sqrt(_quick_mean(x * x) + NORM_FLOOR))


def _quick_mean(x: Array | Symbol) -> Any:
    """Over the last axis, as a matrix product, which is quicker than `mean`. An export is spared the matrix."""
    if isinstance(x, Symbol):
        return x.mean(-1, keepdims=True)
    return x.dot(_averaging_column(x.shape[-1], x.dtype))


@functools.lru_cache(maxsize=16)
def _averaging_column(width: int, dtype: np.dtype[Any]) -> NumpyArray:
    return np.full((width, 1), 1 / width, dtype)


@stored_as("knee")
class Compress(NamedTuple):
    """Close to the identity within ±knee, and logarithmic beyond."""

    knee: Array  # a scalar

    def __call__(self, x: Array) -> Array:
        return self.knee * library(x).arcsinh(x / self.knee)

    def check(self, width: int) -> None:
        if not np.all(self.knee > 0):
            raise ValueError("its knee is not positive")


@stored_as("knee")
class Expand(NamedTuple):
    """The inverse of Compress."""

    knee: Array

    def __call__(self, x: Array) -> Array:
        return self.knee * library(x).sinh(x / self.knee)

    def check(self, width: int) -> None:
        if not np.all(self.knee > 0):
            raise ValueError("its knee is not positive")


@stored_as("low", "density", "offsets", "side", "strides", "starts", "mixers", "direct", "hashed")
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

    @property
    def rows(self) -> int:
        return int(self.direct) + int(self.hashed)

    def __call__(self, x: Array) -> Array:
        xp, lead = library(x), (None,) * (x.ndim - 1)
        position = ((x - row(self.low, x)) * row(self.density, x))[..., None, :] + self.offsets[lead]
        # Negative cells wrap round to large words, so one comparison finds those outside the box.
        cell = xp.floor(clip(position, -1e9, 1e9)).astype(np.int32).astype(np.uint32)
        direct = self.starts[lead] + (cell * row(self.strides, cell)).sum(-1, dtype=np.uint32)
        word = self.mixers[lead][..., -1] + (cell * self.mixers[lead][..., :-1]).sum(-1, dtype=np.uint32)
        word = (word ^ (word >> 16)) * np.uint32(0x45D9F3B)
        hashed = self.direct + (word ^ (word >> 16)) % self.hashed
        return xp.where(cell.max(-1) < self.side, direct, hashed)


@stored_as("table")
class Lookup(NamedTuple):
    """A linear function of tile-coded features. They have unit length, so step sizes need no dividing."""

    table: Array  # [rows, outputs]

    def __call__(self, rows: Array) -> Array:
        if isinstance(rows, np.ndarray):
            if rows.shape == (1,):  # a plain table, at every step of its training
                return self.table[rows.item()]
            found = self.table[rows]
        else:
            found = library(rows).take(self.table, rows, 0, mode="clip")
        return found.sum(-2) * rows.shape[-1] ** -0.5


@stored_as("counts")
class Index(NamedTuple):
    """From categories to the one row of a table that stands for them all."""

    counts: Sizes

    @property
    def strides(self) -> NumpyArray:
        return np.cumprod((1, *self.counts[:-1]), dtype=np.int32)

    def __call__(self, x: Array) -> Array:
        rows = x.astype(np.int32)
        return rows if len(self.counts) == 1 else (rows * row(self.strides, x)).sum(-1, np.int32, keepdims=True)


@stored_as("counts")
class OneHot(NamedTuple):
    counts: Sizes

    def __call__(self, x: Array) -> Array:
        pieces, first = [], 0
        for count, alike in itertools.groupby(self.counts):
            last = first + len(list(alike))
            index = x[..., first:last, None]
            pieces.append((index == row(np.arange(count, dtype=np.float32), index)).reshape(*x.shape[:-1], -1))
            first = last
        return library(x).concatenate(pieces, -1).astype(np.float32)


@stored_as("frame")
class Differences(NamedTuple):
    """From frames, oldest first, to the changes between them and then the newest."""

    frame: Sizes  # one number: the size of a frame

    def __call__(self, x: Array) -> Array:
        (size,) = self.frame
        return library(x).concatenate([x[..., size:] - x[..., :-size], x[..., -size:]], -1)

    def check(self, width: int) -> None:
        if len(self.frame) != 1 or width % self.frame[0]:
            raise ValueError("its input is not whole frames")


@stored_as("sizes", "tracked")
class Departures(NamedTuple):
    """From the state of `Filters` and then the readings, to as many numbers that differ more among themselves.

    They are the readings' departures from their averages, the rest of the state, the readings and the errors.
    """

    sizes: Sizes  # the number of readings, and of averages of each
    tracked: Sizes  # each tracked reading and then its set point, counting from 1

    def __call__(self, x: Array) -> Array:
        xp, (size, averages) = library(x), self.sizes
        pairs = tuple((found - 1, wanted - 1) for found, wanted in itertools.batched(self.tracked, 2, strict=True))
        readings, end = x[..., -size:], len(pairs) + averages * size
        parts = [xp.concatenate([readings] * averages, -1) - x[..., len(pairs) : end], x[..., end:]]
        return xp.concatenate([*parts, tracking_errors(readings, pairs)] if pairs else parts, -1)

    def check(self, width: int) -> None:
        size, averages = self.sizes
        if len(self.tracked) // 2 + (averages + 1) * size > width or max(self.tracked, default=0) > size:
            raise ValueError("its readings do not fit its input")


@stored_as("pick", "low", "high", "spread")
class Recentre(NamedTuple):
    """Brings some entries within a range, and moves others along with each by as much."""

    pick: Array  # [inputs, entries that are picked]
    low: Array
    high: Array
    spread: Array  # [the same, inputs]

    def __call__(self, x: Array) -> Array:
        picked = x.dot(self.pick)
        return x - (picked - clip(picked, row(self.low, x), row(self.high, x))).dot(self.spread)


@stored_as("cuts", "networks")
class Beside(NamedTuple):
    """Cuts each frame into parts, passes each part of all frames through its own network, and joins the results."""

    cuts: Sizes  # the number of frames, then the width of each part within a frame
    networks: tuple[Network, ...]

    def __call__(self, x: Array) -> Array:
        frames, *widths = self.cuts
        lead = x.shape[:-1]
        x = x.reshape(*lead, frames, -1)
        results, first = [], 0
        for width, network in zip(widths, self.networks, strict=True):
            results.append(forward(network, x[..., first : first + width].reshape(*lead, -1)))
            first += width
        return library(x).concatenate(results, -1)

    def check(self, width: int) -> None:
        frames, *widths = self.cuts
        if frames * sum(widths) != width or len(widths) != len(self.networks):
            raise ValueError(f"its parts do not add up to {width} inputs")


@stored_as("weight", "bias", "geometry")
class Conv(NamedTuple):
    """A convolution, as patches times a matrix: XLA's own is many times slower on a CPU once differentiated.

    Its input is [frames, height, width, channels] flattened, and its output [height, width, filters] flattened.
    The image is cut into square cells one stride wide, with zeros to fill the last, and a patch is a square of cells.
    """

    weight: Array  # [patch, filters]; a patch runs over [cell row, cell column, frames, row, column, channels]
    bias: Array
    geometry: Sizes  # frames, height, width, channels, the stride, and a patch's side in cells

    @property
    def output_shape(self) -> tuple[int, int, int]:
        _, height, width, _, stride, side = self.geometry
        return ceil_div(height, stride) - side + 1, ceil_div(width, stride) - side + 1, len(self.bias)

    def __call__(self, x: Array) -> Array:
        frames, height, width, channels, stride, side = self.geometry
        rows, columns, filters = self.output_shape
        xp, lead = library(x), x.shape[:-1]
        x = computed_once(x.reshape(-1, frames, height, width, channels))
        if height % stride or width % stride:
            x = xp.pad(x, ((0, 0), (0, 0), (0, -height % stride), (0, -width % stride), (0, 0)))
        cells = x.reshape(len(x), frames, -1, stride, x.shape[3] // stride, stride * channels)
        cells = computed_once(
            cells.transpose(0, 2, 4, 1, 3, 5).reshape(len(x), rows + side - 1, columns + side - 1, -1)
        )
        # Whole patches would take longer to copy than to multiply. So each strip of cells meets every row of the
        # kernel, and the results are shifted and summed.
        strips = xp.concatenate([cells[:, :, j : j + columns] for j in range(side)], -1)
        by_row = self.weight.reshape(side, -1, filters).transpose(1, 0, 2).reshape(-1, side * filters)
        terms = strips.reshape(-1, len(by_row)).dot(by_row).reshape(len(x), -1, columns, side * filters)
        shifted = (terms[:, i : i + rows, :, i * filters : (i + 1) * filters] for i in range(side))
        return sum(shifted, self.bias[None, None, None]).reshape(*lead, -1)


class Dueling(NamedTuple):
    """From a value and then advantages to action values: V + A − mean A."""

    def __call__(self, x: Array) -> Array:
        return x[..., 1:] + (x[..., :1] - x[..., 1:].mean(-1, keepdims=True))


@stored_as("values")
class Expectation(NamedTuple):
    """From a score for each of these values to their mean under its softmax."""

    values: Array

    def __call__(self, x: Array) -> Array:
        top = x.mean(-1, keepdims=True) if isinstance(x, Symbol) else x.max(-1, keepdims=True)
        odds = library(x).exp(x - without_gradient(top))
        return (odds * row(self.values, x)).sum(-1, keepdims=True) / odds.sum(-1, keepdims=True)


# By the kind that a policy file gives each.
LAYERS: dict[str, Any] = {
    "Dense": Dense,
    "Conv": Conv,
    "Dueling": Dueling,
    "Expectation": Expectation,
    "Norm": Norm,
    "Relu": Relu,
    "Tanh": Tanh,
    "Sigmoid": Sigmoid,
    "Standardise": Standardise,
    "Scale": Scale,
    "Compress": Compress,
    "Expand": Expand,
    "Tiles": Tiles,
    "Index": Index,
    "Lookup": Lookup,
    "OneHot": OneHot,
    "Differences": Differences,
    "Departures": Departures,
    "Recentre": Recentre,
    "Beside": Beside,
}


def stored_kind(layer: Any) -> str | None:
    """None for a user's own module."""
    return next((kind for kind, cls in LAYERS.items() if type(layer) is cls), None)


@stored_as("features", "action", "q", "value", "advantage", "stochastic", "value_offset")
class Heads(NamedTuple):
    """The networks of a trained policy. Every head starts from `features(observation)`."""

    features: Network
    action: Network  # to the continuous entries in ±1, then a score for each option of each discrete choice
    q: Network | None = None  # from the features and a continuous action to a value; or to each discrete action's value
    value: Network | None = None
    advantage: Network | None = None  # to the coefficients of d, then perhaps of d², in Q − V; d = action − μ
    stochastic: bool = False  # whether the scores are log-probabilities up to a constant, or else action values
    offset: Scalar = 0.0  # is added to every value. Within the heads, it would round away the gaps between actions
