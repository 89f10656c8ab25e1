"""Building the body of a C function, and each layer as its loops. The function declares the counters i, j and k."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from upslope.common.arrays import Array
from upslope.errors import UpslopeError
from upslope.nn import layers
from upslope.nn.layers import Network
from upslope.policy.shapes import Signal, through

MOST_NUMBERS = 2**24  # in the constants, or in one buffer
C_TYPES = {"float32": "float", "float64": "double", "int32": "int32_t", "uint32": "uint32_t", "uint8": "uint8_t"}
INDENT = " " * 4


def literal(value: Any, kind: str = "float") -> str:
    """A number that reads back exactly as the C type `kind`."""
    if kind == "float":
        return f"{float(value):#.9g}f" if value else "0"
    return repr(float(value)) if kind == "double" else f"{int(value)}{'u' * (kind == 'uint32_t')}"


class Code:
    """Constants, buffers and statements so far."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.constants: list[str] = []
        self.buffers: dict[str, tuple[str, int]] = {}  # name: type and length
        self.lines: list[str] = []
        self.constant_bytes, self._numbers, self._depth = 0, 0, 1

    def constant(self, role: str, array: Array) -> str:
        """Define a flat array, and return its name."""
        self._numbers += array.size
        self.constant_bytes += array.nbytes
        _within_limit(self._numbers)
        name, kind = f"{self.prefix}_{role}{len(self.constants)}", C_TYPES[array.dtype.name]
        items = [literal(value, kind) for value in array.ravel().tolist()]
        rows = "".join(f"{INDENT}{', '.join(items[i : i + 6])},\n" for i in range(0, len(items), 6))
        self.constants.append(f"static const {kind} {name}[{array.size}] = {{\n{rows}}};")
        return name

    def buffer(self, name: str, length: int, kind: str = "float") -> str:
        """A working array of at least this length."""
        _within_limit(length)
        self.buffers[name] = kind, max(length, self.buffers.get(name, (kind, 0))[1])
        return name

    def add(self, text: str) -> None:
        self.lines.append(textwrap.indent(textwrap.dedent(text).strip("\n").rstrip(), INDENT * self._depth))

    def each(self, count: int, statement: str) -> None:
        self.add(f"for (i = 0; i < {count}; i++) {statement};")

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(opening + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")


def _within_limit(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise UpslopeError(f"This policy is too large for a C header, which holds {MOST_NUMBERS:,} numbers. Use .onnx.")


def forward(code: Code, network: Network, x: str, signal: Signal, depth: int = 0) -> str:
    """The buffer that holds the output. Layers write to two buffers in turn, and those within a Beside to two more."""
    for layer in network:
        result = through((layer,), signal)
        if result.rows:
            y = code.buffer("rows", result.width, "uint32_t")
        else:
            y = code.buffer(f"b{depth}" if x == f"a{depth}" else f"a{depth}", result.width)
        code.add(f"/* {type(layer).__name__} */")
        if isinstance(layer, layers.Beside):
            _beside(code, layer, x, y, depth + 1)
        else:
            _layer(code, layer, x, y, signal.width, result.width)
        x, signal = y, result
    return x


def _layer(code: Code, layer: Any, x: str, y: str, inputs: int, outputs: int) -> None:
    match layer:
        case layers.Dense(weight, bias):
            weights = code.constant("weight", weight.T)
            code.add(f"""
                for (i = 0; i < {outputs}; i++) {{
                    float sum = 0;
                    for (j = 0; j < {inputs}; j++) sum += {weights}[i * {inputs} + j] * {x}[j];
                    {y}[i] = sum + {code.constant("bias", bias)}[i];
                }}""")
        case layers.Lookup(table):
            entries = code.constant("table", table)
            code.add(f"""
                for (i = 0; i < {outputs}; i++) {{
                    float sum = 0;
                    for (j = 0; j < {inputs}; j++) sum += {entries}[(int32_t){x}[j] * {outputs} + i];
                    {y}[i] = sum * {literal(np.float32(inputs**-0.5))};
                }}""")
        case layers.Norm():
            code.add(f"""
                {{
                    float sum = 0;
                    for (i = 0; i < {inputs}; i++) sum += {x}[i] * {x}[i];
                    sum = sqrtf(sum / {inputs}.0f + {literal(np.float32(layers.NORM_FLOOR))});
                    for (i = 0; i < {inputs}; i++) {y}[i] = {x}[i] / sum;
                }}""")
        case layers.Dueling():
            code.add(f"{y}[0] = 0;")
            code.each(outputs, f"{y}[0] += {x}[i + 1]")
            code.add(f"for (i = {outputs - 1}; i >= 0; i--) {y}[i] = {x}[i + 1] + ({x}[0] - {y}[0] / {outputs}.0f);")
        case layers.OneHot(counts):
            sizes = code.constant("counts", np.array(counts, np.int32))
            code.add(f"""
                for (i = 0, k = 0; i < {inputs}; i++)
                    for (j = 0; j < {sizes}[i]; j++) {y}[k++] = {x}[i] == (float)j ? 1.0f : 0.0f;""")
        case layers.Index():
            code.add(f"{y}[0] = 0;")
            code.each(inputs, f"{y}[0] += (uint32_t){x}[i] * {code.constant('strides', layer.strides.astype('u4'))}[i]")
        case layers.Tiles():
            _tiles(code, layer, x, y, inputs, outputs)
        case _:
            code.each(outputs, f"{y}[i] = {_entry(code, layer, x, inputs)}")


def _entry(code: Code, layer: Any, x: str, width: int) -> str:
    """The expression for entry i of the output."""
    match layer:
        case layers.Standardise(centre, spread):
            return f"({x}[i] - {code.constant('centre', centre)}[i]) / {code.constant('spread', spread)}[i]"
        case layers.Scale(factor):
            return f"{x}[i] * {literal(factor)}"
        case layers.Relu():
            return f"{x}[i] < 0 ? 0 : {x}[i]"
        case layers.Tanh():
            return f"tanhf({x}[i])"
        case layers.Sigmoid():
            return f"0.5f + 0.5f * tanhf(0.5f * {x}[i])"
        case layers.Compress(knee):
            return f"{literal(knee)} * asinhf({x}[i] / {literal(knee)})"
        case layers.Expand(knee):
            return f"{literal(knee)} * sinhf({x}[i] / {literal(knee)})"
        case layers.Differences((size,)):
            return f"i < {width - size} ? {x}[i + {size}] - {x}[i] : {x}[i]"
    raise UpslopeError(f"A C header cannot hold a {type(layer).__name__} layer. Export to .onnx.")


def _beside(code: Code, beside: layers.Beside, x: str, y: str, depth: int) -> None:
    (frames, *widths), first, written = beside.cuts, 0, 0
    for width, network in zip(widths, beside.networks, strict=True):
        signal = Signal(frames * width)
        part, outputs = code.buffer(f"a{depth}", signal.width), through(network, signal).width
        code.each(signal.width, f"{part}[i] = {x}[i / {width} * {sum(widths)} + {first} + i % {width}]")
        code.each(outputs, f"{y}[{written} + i] = {forward(code, network, part, signal, depth)}[i]")
        first, written = first + width, written + outputs


def _tiles(code: Code, tiles: layers.Tiles, x: str, y: str, size: int, tilings: int) -> None:
    low, density, offsets, strides, starts, mixers = (
        code.constant(name, getattr(tiles, name))
        for name in ("low", "density", "offsets", "strides", "starts", "mixers")
    )
    code.add(f"""
        for (i = 0; i < {tilings}; i++) {{
            uint32_t direct = {starts}[i], word = {mixers}[i * {size + 1} + {size}], furthest = 0, side = {tiles.side}u;
            for (j = 0; j < {size}; j++) {{
                /* A fused multiply-add would round differently, and move the edges of the tiles. */
                volatile float scaled = ({x}[j] - {low}[j]) * {density}[j];
                float position = scaled + {offsets}[i * {size} + j];
                uint32_t cell = (uint32_t)(int32_t)floorf(position > 1e9f ? 1e9f : position > -1e9f ? position : -1e9f);
                if (cell > furthest) furthest = cell;
                direct += cell * {strides}[j];
                word += cell * {mixers}[i * {size + 1} + j];
            }}
            word = (word ^ (word >> 16)) * 0x45D9F3Bu;
            {y}[i] = furthest < side ? direct : {tiles.direct}u + (word ^ (word >> 16)) % {tiles.hashed}u;
        }}""")
