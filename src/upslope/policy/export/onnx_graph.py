"""Building an ONNX graph, and each layer as its operators. Between layers a value is [batch, width]."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from upslope.errors import UpslopeError
from upslope.nn import layers
from upslope.nn.layers import Network
from upslope.policy.shapes import Signal, through

MOST_BYTES = 2**31 - 2**24  # one protobuf message holds 2 GB


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Nodes and constants so far. A value is known by its name."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._bytes = 0

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node. An input that is not a name is a constant."""
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, value: Any, name: str = "") -> str:
        """Python's own integers become int64, and its floats float32."""
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self._bytes += array.nbytes
        if self._bytes > MOST_BYTES:
            raise UpslopeError("This policy is too large for an ONNX file, which holds 2 GB.")
        self.constants.append(numpy_helper.from_array(array, name or f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, *shape: int) -> str:
        """`shape` follows the batch axis."""
        return self("Reshape", x, [0, *shape])

    def cut(self, x: str, first: int, last: int, axis: int = 1) -> str:
        return self("Slice", x, [first], [last], [axis])

    def join(self, pieces: Sequence[str]) -> str:
        return pieces[0] if len(pieces) == 1 else self("Concat", *pieces, axis=1)

    def sum(self, x: str, axis: int, keep: bool = False) -> str:
        return self("ReduceSum", x, [axis], keepdims=int(keep))

    def any(self, flags: str, axis: int = 1, keep: bool = True) -> str:
        return self("Greater", self.sum(self.cast(flags, np.float32), axis, keep), 0.0)

    def all(self, flags: str, axis: int = 1, keep: bool = True) -> str:
        return self("Not", self.any(self("Not", flags), axis, keep))


def forward(graph: Graph, network: Network, x: str, signal: Signal) -> str:
    for layer in network:
        x, signal = _layer(graph, layer, x, signal.width), through((layer,), signal)
    return x


def _layer(graph: Graph, layer: Any, x: str, width: int) -> str:
    match layer:
        case layers.Dense(weight, bias):
            return graph("Gemm", x, weight, bias)
        case layers.Standardise(centre, spread):
            return graph("Div", graph("Sub", x, centre), spread)
        case layers.Scale(factor):
            return graph("Mul", x, factor)
        case layers.Relu() | layers.Tanh() | layers.Sigmoid():
            return graph(type(layer).__name__, x)
        case layers.Compress(knee):
            return graph("Mul", graph("Asinh", graph("Div", x, knee)), knee)
        case layers.Expand(knee):
            return graph("Mul", graph("Sinh", graph("Div", x, knee)), knee)
        case layers.Norm():
            mean_square = graph("ReduceMean", graph("Mul", x, x), axes=[1])
            return graph("Div", x, graph("Sqrt", graph("Add", mean_square, layers.NORM_FLOOR)))
        case layers.Dueling():
            advantages = graph.cut(x, 1, width)
            mean = graph("ReduceMean", advantages, axes=[1])
            return graph("Add", advantages, graph("Sub", graph.cut(x, 0, 1), mean))
        case layers.Differences((size,)):
            changes = graph("Sub", graph.cut(x, size, width), graph.cut(x, 0, width - size))
            return graph.join([changes, graph.cut(x, width - size, width)])
        case layers.OneHot(counts):
            repeated = graph("Gather", x, np.repeat(np.arange(width, dtype=np.int32), counts), axis=1)
            values = np.concatenate([np.arange(count, dtype=np.float32) for count in counts])
            return graph.cast(graph("Equal", repeated, values), np.float32)
        case layers.Index():
            return graph.sum(graph("Mul", graph.cast(x, np.int64), layer.strides.astype(np.int64)), 1, keep=True)
        case layers.Tiles():
            return _tiles(graph, layer, x, width)
        case layers.Lookup(table):
            return graph("Mul", graph.sum(graph("Gather", table, x), 1), width**-0.5)
        case layers.Conv():
            return _conv(graph, layer, x)
        case layers.Beside((frames, *widths), networks):
            x, results, first = graph.reshape(x, frames, width // frames), [], 0
            for size, network in zip(widths, networks, strict=True):
                part = graph.reshape(graph.cut(x, first, first + size, axis=2), frames * size)
                results.append(forward(graph, network, part, Signal(frames * size)))
                first += size
            return graph.join(results)
    raise NotImplementedError(type(layer).__name__)


def _tiles(graph: Graph, tiles: layers.Tiles, x: str, width: int) -> str:
    """Runtimes have little unsigned arithmetic, so each 32-bit word is an int64 that is reduced before it overflows."""
    side, strides, starts, mixers, direct, hashed = (np.asarray(words, np.int64) for words in tiles[3:])

    def wrapped(word: str) -> str:
        return graph("Mod", word, 2**32)

    def folded(word: str) -> str:
        """word ^ (word >> 16), a bit at a time: this opset has no exclusive or of integers."""
        places, words = 2 ** np.arange(32, dtype=np.int64), graph("Unsqueeze", word, [2])
        bits = graph("Mod", graph("Add", graph("Div", words, places), graph("Div", words, places << 16)), 2)
        return graph.sum(graph("Mul", bits, places), 2)

    scaled = graph.reshape(graph("Mul", graph("Sub", x, tiles.low), tiles.density), 1, width)
    cell = graph.cast(graph("Floor", graph("Clip", graph("Add", scaled, tiles.offsets), -1e9, 1e9)), np.int64)
    inside = graph.all(graph("Less", wrapped(cell), side), 2, keep=False)
    in_box = graph("Add", graph.sum(graph("Mul", cell, strides), 2), starts)
    word = wrapped(graph("Add", graph.sum(wrapped(graph("Mul", cell, mixers[:, :-1])), 2), mixers[:, -1]))
    word = folded(wrapped(graph("Mul", folded(word), 0x45D9F3B)))
    return graph("Where", inside, in_box, graph("Add", graph("Mod", word, hashed), direct))


def _conv(graph: Graph, conv: layers.Conv, x: str) -> str:
    (frames, height, width, channels, stride, side), (rows, columns, filters) = conv.geometry, conv.output_shape
    kernel = conv.weight.reshape(side, side, frames, stride, stride, channels, filters).transpose(6, 2, 5, 0, 3, 1, 4)
    planes = graph("Transpose", graph.reshape(x, frames, height, width, channels), perm=[0, 1, 4, 2, 3])
    result = graph(
        "Conv",
        graph.reshape(planes, frames * channels, height, width),
        kernel.reshape(filters, frames * channels, side * stride, side * stride),
        conv.bias,
        strides=[stride, stride],
        pads=[0, 0, -height % stride, -width % stride],
    )
    return graph.reshape(graph("Transpose", result, perm=[0, 2, 3, 1]), rows * columns * filters)
