"""Building the body of a C function, and printing layers and expressions into it as loops over i, j and k."""

import math
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.nn import layers
from upslope.nn.layers import Network, stored_kind
from upslope.nn.symbolic import Symbol
from upslope.policy.shapes import Vector, through, trace

MOST_NUMBERS = 2**24  # in the constants, or in one buffer
C_TYPES = {"float32": "float", "float64": "double", "int32": "int32_t", "uint32": "uint32_t", "uint8": "uint8_t"}
INDENT = " " * 4
DIGEST = "\0"  # stands in a constant's name for the digest of the header, which is known only at the end
FUNCTIONS = {
    **{"abs": "fabsf", "arcsinh": "asinhf", "exp": "expf", "floor": "floorf"},
    **{"log": "logf", "sinh": "sinhf", "sqrt": "sqrtf", "tanh": "tanhf"},
}
OPERATORS = {
    **{"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "divide": "{0} / {1}"},
    **{"less": "{0} < {1}", "less_equal": "{0} <= {1}", "where": "{0} ? {1} : {2}"},
    **{"logical_and": "{0} && {1}", "logical_or": "{0} || {1}", "logical_not": "(!{0})"},
    # Unlike fmaxf and fminf, these pass on a NaN in their first operand, so that it ends as a fault.
    **{"maximum": "{0} < {1} ? {1} : {0}", "minimum": "{0} > {1} ? {1} : {0}"},
}


def literal(value: Any, kind: str = "float") -> str:
    """A number that reads back exactly as the C type `kind`."""
    if kind == "float":
        if math.isinf(value):
            return "INFINITY" if value > 0 else "-INFINITY"
        return f"{float(value):#.9g}f" if value else "0"
    if kind == "double":
        return repr(float(value))
    return f"{int(value)}u" if kind == "uint32_t" else str(int(value))


def _grouped(expression: str) -> str:
    """In parentheses, unless it is one term. Every operator is written between spaces."""
    outermost, found = expression, 1
    while found:
        outermost, found = re.subn(r"\([^()]*\)|\[[^][]*\]", "", outermost)
    return f"({expression})" if " " in outermost else expression


def _shifted(index: str, offset: int) -> str:
    if index.isdigit():
        return str(int(index) + offset)
    return f"{offset} + {index}" if offset else index


class Code:
    """Constants, buffers and statements so far."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.constants: list[str] = []
        self.buffers: dict[str, tuple[str, int]] = {}  # name: type and length
        self.lines: list[str] = []
        self.constant_bytes = self.operations = self.functions = 0  # the last two in a step
        self._kinds: dict[str, str] = {}  # of the constants
        self._numbers = 0  # in the constants
        self._variables = 0
        self._depth = 1

    def constant(self, role: str, array: NumpyArray) -> str:
        """Define a flat array, and return its name."""
        self._numbers += array.size
        self.constant_bytes += array.nbytes
        _within_limit(self._numbers)
        name = f"{self.prefix}_{role}{len(self.constants)}_{DIGEST}"
        kind = self._kinds[name] = C_TYPES[array.dtype.name]
        items = [literal(value, kind) for value in array.ravel().tolist()]
        rows = "".join(f"{INDENT}{', '.join(items[i : i + 6])},\n" for i in range(0, len(items), 6))
        self.constants.append(f"{self.prefix.upper()}_CONSTANT({kind}, {name}, {array.size}) = {{\n{rows}}};")
        return name

    def reading_constants(self, text: str) -> str:
        """With each entry of a constant read through a macro, since not every processor can address its flash."""
        for found in reversed(list(re.finditer(rf"\w+{DIGEST}(?=\[)", text))):
            end, depth = found.end() + 1, 1
            while depth:
                end, depth = end + 1, depth + {"[": 1, "]": -1}.get(text[end], 0)
            read = f"{self.prefix.upper()}_READ({self._kinds[found[0]]}, {text[found.start() : end]})"
            text = text[: found.start()] + read + text[end:]
        return text

    def count(self, loops: int, statements: str) -> None:
        """Add the work of a loop's body. Arithmetic on indices is left out."""
        statements = re.sub(r"\[[^][]*\]", "", statements)
        self.operations += loops * len(re.findall(r" (?:[-+*/<>]|\+=|<=) ", statements))
        self.functions += loops * len(re.findall(r"\b(?:asinh|exp|log|sinh|sqrt|tanh)f\(", statements))

    def buffer(self, name: str, length: int, kind: str = "float") -> str:
        """A working array of at least this length."""
        _within_limit(length)
        self.buffers[name] = kind, max(length, self.buffers.get(name, (kind, 0))[1])
        return name

    def variable(self, role: str) -> str:
        """A name that nothing else has."""
        self._variables += 1
        return f"{role}{self._variables}"

    def add(self, text: str) -> None:
        self.lines.append(textwrap.indent(textwrap.dedent(text).strip("\n").rstrip(), INDENT * self._depth))

    def each(self, count: int, statement: str) -> None:
        self.add(f"for (i = 0; i < {count}; i++) {statement};")

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")


def _within_limit(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise UpslopeError(f"This policy is too large for a C header, which holds {MOST_NUMBERS:,} numbers. Use .onnx.")


class Printer:
    """Turns expressions into loops. Elementwise work and slices stay within one loop, and need no array of their own.

    `inputs` gives the array in which each input lies, and its first index there. `depth` is that of `forward`.
    A constant that is one of a layer's `fields` is named after it.
    """

    def __init__(
        self, code: Code, inputs: dict[Symbol, tuple[str, int]], depth: int = 0, fields: dict[str, Any] | None = None
    ) -> None:
        self.code, self.depth = code, depth
        self.places = dict(inputs)  # of whatever is in an array by now
        self.roles = {id(array): role for role, array in (fields or {}).items()}
        self.scalars: dict[Symbol, str] = {}
        self.products: dict[Symbol, tuple[str, str]] = {}  # a variable, and the code that sets it to entry i
        self.temporaries = 0
        self.body: list[str] = []  # of the loop being written

    def store(self, symbol: Symbol, array: str, first: int = 0) -> None:
        """Write its entries into an array that it does not read."""
        if symbol.op != "concatenate":
            self._loop(symbol, f"{array}[{_shifted('i', first)}] =")
            return
        for part in symbol.inputs:
            self.store(part, array, first)
            first += part.size

    def _loop(self, symbol: Symbol, assignment: str) -> None:
        """Whatever the loop needs beforehand is printed while its body is put together, and so comes first."""
        outer, self.body = self.body, []
        statement = f"{assignment} {self._entry(symbol, 'i')}"
        self.code.count(symbol.size, " ".join(line for line in [*self.body, statement] if "for (j" not in line))
        if self.body:
            with self.code.block(f"for (i = 0; i < {symbol.size}; i++)"):
                self.code.add("\n".join([*self.body, f"{statement};"]))
        else:
            self.code.each(symbol.size, statement)
        self.body = outer

    def _entry(self, symbol: Symbol, index: str) -> str:
        """The expression for one entry."""
        if symbol in self.places:
            array, first = self.places[symbol]
            return f"{array}[{_shifted(index, first)}]"
        match symbol:
            case Symbol("reshape", (x,)):
                return self._entry(x, index)
            case Symbol("slice", (x,), detail=(1, _, first)):
                return self._entry(x, _shifted(index, first))
            case Symbol("slice", (x,), (*_, width), (_, columns, first)):
                index = _grouped(index)
                return self._entry(x, _shifted(f"{index} / {width} * {columns} + {index} % {width}", first))
            case Symbol("tile", (x,)):
                return self._entry(x, f"{_grouped(index)} % {x.size}")
            case Symbol("sum"):
                return self._scalar(symbol)
            case Symbol("dot") if index == "i":
                return self._product(symbol)
            case Symbol("constant" | "dot" | "concatenate" | "network"):
                return self._in_array(symbol, index)
        operands = [self._operand(operand, symbol.size, index) for operand in symbol.inputs]
        if symbol.op in FUNCTIONS:
            return f"{FUNCTIONS[symbol.op]}({operands[0]})"
        if symbol.op in ("maximum", "minimum"):
            operands = [self._once(operand) for operand in operands]
        return OPERATORS[symbol.op].format(*map(_grouped, operands))

    def _operand(self, operand: Symbol | float, size: int, index: str) -> str:
        if not isinstance(operand, Symbol):
            return (
                f"{np.float32(operand)!s}f" if math.isfinite(operand) else literal(operand)
            )  # the shortest exact form
        return self._entry(operand, index) if operand.size == size else self._scalar(operand)

    def _once(self, expression: str) -> str:
        """For an operand that is read twice."""
        if _grouped(expression) == expression and "(" not in expression:
            return expression
        name = self.code.variable("value")
        self.body.append(f"float {name} = {expression};")
        return name

    def _scalar(self, symbol: Symbol) -> str:
        """A variable for a symbol of size one, worked out before the loop."""
        if symbol in self.scalars:
            return self.scalars[symbol]
        if symbol.op == "sum":
            name = self.code.variable("sum")
            self.code.add(f"float {name} = 0;")
            self._loop(symbol.inputs[0], f"{name} +=")
        else:
            outer, self.body = self.body, []
            expression = self._entry(symbol, "0")
            name = self.code.variable("value")
            kind = "int" if symbol.dtype == np.bool_ else "float"
            self.code.add("\n".join([*self.body, f"{kind} {name} = {expression};"]))
            self.body = outer
        self.scalars[symbol] = name
        return name

    def _product(self, symbol: Symbol) -> str:
        if symbol not in self.products:
            (x,), weight = symbol.inputs, symbol.detail
            entry = self._in_array(x, "j")
            weights = self.code.constant(self.roles.get(id(weight), "weight"), weight.T)
            name = self.code.variable("sum")
            loop = f"for (j = 0; j < {x.size}; j++) {name} += {weights}[i * {x.size} + j] * {entry};"
            self.code.operations += 2 * weight.size
            self.products[symbol] = name, f"float {name} = 0;\n{loop}"
        name, statements = self.products[symbol]
        if statements not in self.body:
            self.body.append(statements)
        return name

    def _in_array(self, symbol: Symbol, index: str) -> str:
        """An entry, once all of them have been put in an array."""
        match symbol:
            case _ if symbol in self.places:
                array, first = self.places[symbol]
            case Symbol("constant", detail=vector):
                array, first = self.code.constant(self.roles.get(id(vector), "constant"), vector), 0
            case Symbol("network", (x,), detail=network):
                # The next network overwrites this one's output, so it is to be read in the loop being written.
                given = self.code.buffer(f"a{self.depth + 1}", x.size)
                self.store(x, given)
                array, first = forward(self.code, network, given, Vector(x.size), self.depth + 1), 0
            case _:
                self.temporaries += 1
                array, first = self.code.buffer(f"t{self.depth}_{self.temporaries}", symbol.size), 0
                self.store(symbol, array)
        self.places[symbol] = array, first
        return self._entry(symbol, index)


def forward(code: Code, network: Network, x: str, vector: Vector, depth: int = 0) -> str:
    """The buffer that holds the output. Layers write to two buffers in turn, and those within a Beside to two more."""
    for layer in network:
        result = through((layer,), vector)
        if result.rows:
            y = code.buffer("rows", result.width, "uint32_t")
        else:
            y = code.buffer(f"b{depth}" if x == f"a{depth}" else f"a{depth}", result.width)
        code.add(f"/* {stored_kind(layer)} */")
        _layer(code, layer, x, y, vector.width, result.width, depth)
        x, vector = y, result
    return x


def _layer(code: Code, layer: Any, x: str, y: str, inputs: int, outputs: int, depth: int) -> None:
    match layer:
        case layers.Lookup(table):
            entries = code.constant("table", np.asarray(table))
            code.operations += outputs * (inputs + 1)
            code.add(f"""
                for (i = 0; i < {outputs}; i++) {{
                    float sum = 0;
                    for (j = 0; j < {inputs}; j++) sum += {entries}[(int32_t){x}[j] * {outputs} + i];
                    {y}[i] = sum * {literal(np.float32(inputs**-0.5))};
                }}""")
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
        case layers.Conv():
            raise UpslopeError("A C header cannot hold a Conv layer. Export to .onnx.")
        case _:
            symbol = Symbol.input(inputs)
            Printer(code, {symbol: (x, 0)}, depth, layer._asdict()).store(trace(layer, symbol), y)


def _tiles(code: Code, tiles: layers.Tiles, x: str, y: str, size: int, tilings: int) -> None:
    low, density, offsets, strides, starts, mixers = (
        code.constant(name, getattr(tiles, name))
        for name in ("low", "density", "offsets", "strides", "starts", "mixers")
    )
    code.operations += 12 * tilings * size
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
