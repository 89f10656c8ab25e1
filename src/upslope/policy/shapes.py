"""What flows between layers, worked out without running them. A file's declared sizes are checked here before use."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.nn import layers
from upslope.nn.layers import Heads, Network, Sizes, stored_kind
from upslope.nn.symbolic import Symbol
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout

WIDEST = 2**26  # numbers that one observation may become, anywhere in a policy
MOST_ROWS = 2**31 - 1  # of a table


class Vector(NamedTuple):
    """One observation's worth of a layer's input or output."""

    width: int
    rows: int = 0  # if its entries are rows of a table, how many that table has
    layout: ObservationLayout | None = None  # if it is the observation itself

    @classmethod
    def of(cls, layout: ObservationLayout) -> Vector:
        return cls(layout.size, layout=layout)


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def through(network: Network, vector: Vector) -> Vector:
    """The network's output. Raises ValueError unless each layer is sound and fits the one before."""
    for layer in network:
        try:
            vector = _after(layer, vector)
            _within_limit(vector.width)
        except ValueError as error:
            raise ValueError(f"{type(layer).__name__}: {error}") from None
    return vector


def check(heads: Heads, layout: ObservationLayout, actions: Actions, usual_masks: NumpyArray | None) -> None:
    """Raises ValueError unless every method of a policy with these parts can run."""
    _within_limit(layout.size)
    if actions.choices:
        _within_limit(len(actions.choices) * max(actions.choices))  # their scores, padded to a grid
    features = through(heads.features, Vector.of(layout))
    one_choice = actions.size == len(actions.choices) == 1

    def gives(name: str, vector: Vector, *widths: int) -> None:
        found = through(getattr(heads, name), vector)
        require(found.width in widths and not found.rows, f"its {name} head gives {found.width} numbers")

    gives("action", features, actions.outputs)
    require(heads.stochastic or one_choice or not actions.choices, "action values need one Discrete action")
    if heads.value is not None:
        gives("value", features, 1)
    if heads.q is not None and one_choice:
        gives("q", features, actions.options)
    elif heads.q is not None:
        require(not (actions.choices or features.rows or heads.stochastic), "its q head does not suit its actions")
        gives("q", Vector(features.width + actions.reals), 1)
    if heads.advantage is not None:
        require(heads.value and heads.advantage and not actions.choices, "its advantage head does not suit it")
        gives("advantage", features, actions.reals, 2 * actions.reals)
    if usual_masks is not None:
        require(
            layout.frame_size == len(layout.categories) == 1 and actions.choices, "its masks do not suit its spaces"
        )
        checked_shape(usual_masks, (layout.categories[0], actions.options), np.bool_)
        require(actions.leaves_a_choice(usual_masks), "one of its masks allows no action")


def trace(layer: Any, x: Symbol) -> Symbol:
    """The layer's output as an expression in `x`. Networks within it stay whole, so that expressions stay shallow."""
    if isinstance(layer, layers.Beside):
        layer = layer._replace(networks=tuple((functools.partial(_whole, network),) for network in layer.networks))
    return layer(x)


def _whole(network: Network, x: Symbol) -> Symbol:
    return Symbol("network", (x,), (through(network, Vector(x.size)).width,), network)


def _after(layer: Any, vector: Vector) -> Vector:
    width = vector.width
    require(
        bool(vector.rows) == isinstance(layer, layers.Lookup), "rows of a table go to Lookup, and nothing else does"
    )
    match layer:
        case layers.OneHot(counts):
            return Vector(sum(_sizes(counts, width)))
        case layers.Index(counts):
            return _after_index(_sizes(counts, width), vector.layout)
        case layers.Tiles():
            return _after_tiles(layer, vector)
        case layers.Lookup(table):
            return Vector(checked_shape(table, (vector.rows, None))[1])
        case layers.Conv():
            return _after_conv(layer, width)
    if stored_kind(layer) is None:
        return _after_user_module(layer, width)
    for name, annotation in type(layer).__annotations__.items():
        if annotation is Sizes:
            _sizes(getattr(layer, name))
        elif not isinstance(layer, layers.Beside):
            _check_weights(getattr(layer, name))
    if hasattr(layer, "check"):
        layer.check(width)
    return Vector(trace(layer, Symbol.input(width)).size)


def _after_user_module(module: Any, width: int) -> Vector:
    inputs, outputs = _sizes(Sizes((module.inputs, module.outputs)))
    require(inputs == width, f"it does not take {width} inputs")
    for weight in module.weights:
        _check_weights(weight)
    return Vector(outputs)


def _after_index(counts: Sizes, layout: ObservationLayout | None) -> Vector:
    # Only the observation's own categories are known to stay below their counts.
    whole = (
        layout is not None
        and len(layout.categories) == layout.frame_size
        and counts == layout.categories * layout.history
    )
    require(whole, "its counts are not the observation's")
    require(sum(map(math.log2, counts)) < math.log2(MOST_ROWS), "it has too many rows")
    return Vector(1, math.prod(counts))


def _after_tiles(tiles: layers.Tiles, vector: Vector) -> Vector:
    require(vector.layout is not None, "its input is not the observation")
    tilings, size = checked_shape(tiles.offsets, (None, vector.width))
    for array in (tiles.low, tiles.density):
        checked_shape(array, (size,))
    words = {"strides": (size,), "starts": (tilings,), "mixers": (tilings, size + 1)}
    for name in (*words, "side", "direct", "hashed"):
        checked_shape(getattr(tiles, name), words.get(name, ()), np.uint32)
    side, direct, hashed = int(tiles.side), int(tiles.direct), int(tiles.hashed)
    last = int(tiles.starts.max()) + (side - 1) * int(tiles.strides.sum(dtype=np.uint64))
    require(side == 0 or max(last, side - 1) < direct, "it gives rows outside its table")
    require(hashed > 0 and direct + hashed <= MOST_ROWS, "it has no hashed rows, or too many")
    return Vector(tilings, direct + hashed)


def _after_conv(conv: layers.Conv, inputs: int) -> Vector:
    frames, height, width, channels, stride, side = _sizes(conv.geometry, 6)
    require(frames * height * width * channels == inputs, f"its image does not have {inputs} entries")
    cell = frames * stride**2 * channels
    checked_shape(conv.weight, (cell * side**2, *checked_shape(conv.bias, (None,))))
    rows, columns, filters = conv.output_shape
    require(min(rows, columns) > 0, "its kernel is larger than its image")
    _within_limit((rows + side - 1) * columns * side * max(cell, filters))  # its strips, and their products
    return Vector(rows * columns * filters)


def _within_limit(width: int) -> None:
    require(1 <= width <= WIDEST, f"it needs a vector of {width:,} numbers, and the limits are 1 and {WIDEST:,}")


def checked_shape(array: Any, shape: tuple[int | None, ...], dtype: Any = np.float32) -> tuple[int, ...]:
    """The array's shape, once checked. None in `shape` stands for any length but zero."""
    require(isinstance(array, np.ndarray | np.generic) and array.dtype == dtype, f"expected {np.dtype(dtype)} numbers")
    fits = array.ndim == len(shape) and all(
        found > 0 if wanted is None else found == wanted for found, wanted in zip(array.shape, shape, strict=True)
    )
    require(fits, f"expected shape {shape}, not {array.shape}")
    require(np.isfinite(array).all(), "a weight is not finite")
    return array.shape


def _check_weights(array: Any) -> None:
    checked_shape(array, getattr(array, "shape", ()))


def _sizes(sizes: Any, length: int | None = None) -> Sizes:
    require(isinstance(sizes, Sizes), "expected a list of sizes")
    require(length in (None, len(sizes)), f"expected {length} sizes")
    require(all(type(size) is int and 0 < size <= WIDEST for size in sizes), f"sizes must be from 1 to {WIDEST:,}")
    return sizes
