"""Building an ONNX graph, and printing layers and expressions into it.

Between layers a value is [batch, width].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from upslope.errors import UpslopeError
from upslope.nn import layers
from upslope.nn.layers import Network
from upslope.nn.symbolic import Symbol
from upslope.policy.shapes import Vector, through, trace

MOST_BYTES = 2**31 - 2**24  # one protobuf message holds 2 GB
OPERATORS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min"},
    **{"abs": "Abs", "arcsinh": "Asinh", "exp": "Exp", "floor": "Floor", "log": "Log", "sinh": "Sinh"},
    **{"sqrt": "Sqrt", "tanh": "Tanh", "where": "Where", "less": "Less", "less_equal": "LessOrEqual"},
    **{"logical_and": "And", "logical_or": "Or", "logical_not": "Not"},
}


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


class Printer:
    """Turns expressions into nodes. `inputs` gives the name of each input's value."""

    def __init__(self, graph: Graph, inputs: dict[Symbol, str]) -> None:
        self.graph, self.names = graph, dict(inputs)
        self.any_input = next(iter(inputs.values()))

    def batched(self, symbol: Symbol) -> str:
        """Its value as [batch, size]. Only a constant lacks the batch axis, and it gains one by adding zeros."""
        if symbol.op != "constant":
            return self.value(symbol)
        column = self.graph.cut(self.any_input, 0, 1)
        return self.graph("Add", self.graph.cast(self.graph("Less", column, column), np.float32), self.value(symbol))

    def value(self, operand: Symbol | float) -> str:
        if not isinstance(operand, Symbol):
            return self.graph.constant(operand)
        if operand not in self.names:
            self.names[operand] = self._node(operand)
        return self.names[operand]

    def _node(self, symbol: Symbol) -> str:
        graph = self.graph
        match symbol:
            # Runtimes fuse these first two with their neighbours, but only under their own names.
            case Symbol("add", (Symbol("dot", (x,), shape, weight), Symbol("constant", detail=bias))) if (
                shape == symbol.shape
            ):
                return graph("Gemm", self.value(x), weight, bias)
            case Symbol("where", (Symbol("less", (x, 0.0)), 0.0, same)) if x is same:
                return graph("Relu", self.value(x))
            case Symbol("constant", detail=vector):
                return graph.constant(vector)
            case Symbol("dot", (x,), detail=weight):
                return graph("Gemm", self.value(x), weight)
            case Symbol("sum", (x,)):
                return graph.sum(self.value(x), 1, keep=True)
            case Symbol("reshape", (x,)):
                return self.value(x)
            case Symbol("slice", (x,), detail=(1, _, first)):
                return graph.cut(self.value(x), first, first + symbol.size)
            case Symbol("slice", (x,), shape, (rows, columns, first)):
                taken = graph.cut(graph.reshape(self.value(x), rows, columns), first, first + shape[-1], axis=2)
                return graph.reshape(taken, symbol.size)
            case Symbol("concatenate", parts):
                return graph.join([self.batched(part) for part in parts])
            case Symbol("tile", (x,)):
                return graph("Tile", self.batched(x), [1, symbol.size // x.size])
            case Symbol("network", (x,), detail=network):
                return forward(graph, network, self.value(x), Vector(x.size))
        return graph(OPERATORS[symbol.op], *map(self.value, symbol.inputs))


def forward(graph: Graph, network: Network, x: str, vector: Vector) -> str:
    for layer in network:
        x = _layer(graph, layer, x, vector.width)
        vector = through((layer,), vector)
    return x


def _layer(graph: Graph, layer: Any, x: str, width: int) -> str:
    match layer:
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
    symbol = Symbol.input(width)
    return Printer(graph, {symbol: x}).value(trace(layer, symbol))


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
    frames, height, width, channels, stride, side = conv.geometry
    rows, columns, filters = conv.output_shape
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
