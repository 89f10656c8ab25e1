"""A stand-in for an array, which records what is done to it.

Calling a layer or a memory on a `Symbol` checks its shapes without running it, and gives the expression that each
export prints. A symbol is the float32 vector for one observation, so it has no batch axes. It allows:

- arithmetic, comparisons of order, `&`, `|`, `~` and `abs`, with numbers, constant vectors and other symbols;
- slices, `dot` or `@` with a constant matrix, and `sum` and `mean` with `keepdims`;
- what `Namespace` lists, through `library(x)`.
"""

import math
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

FUNCTIONS = ("abs", "arcsinh", "exp", "floor", "log", "maximum", "minimum", "sinh", "sqrt", "tanh", "where")
CONDITIONS = ("less", "less_equal", "logical_and", "logical_or", "logical_not")


def _operator(op: str, swapped: bool = False) -> Callable[..., Symbol]:
    def method(*operands: Any) -> Symbol:
        return elementwise(op, *(reversed(operands) if swapped else operands))

    return method


@dataclass(eq=False, repr=False)
class Symbol:
    """The result of applying `op` to `inputs`.

    `op` is NumPy's name for an elementwise function, or "input", "sum", "reshape", "concatenate" or "tile". These
    others have a `detail`: "constant", its vector; "dot", its matrix; "slice", its input's rows and columns and the
    first column taken; and "network", the layers that its input goes through.
    """

    op: str
    inputs: tuple[Any, ...]  # symbols, and Python's floats
    shape: tuple[int, ...]
    detail: Any = None

    __array_ufunc__ = None  # so that `array + symbol` is left to the symbol

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__, __invert__ = _operator("logical_and"), _operator("logical_or"), _operator("logical_not")
    __abs__ = _operator("abs")

    @classmethod
    def input(cls, size: int) -> Symbol:
        return cls("input", (), (size,))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.bool_ if self.op in CONDITIONS else np.float32)

    def __array_namespace__(self) -> Namespace:
        return Namespace()

    def __bool__(self) -> bool:
        raise TypeError("an export cannot hold a Python branch on its input; use `where`")

    def __neg__(self) -> Symbol:
        return -1.0 * self

    def __getitem__(self, key: Any) -> Symbol:
        match key:
            case (types.EllipsisType(), slice(step=None) as columns):
                first, end, _ = columns.indices(self.shape[-1])
                shape = (*self.shape[:-1], max(0, end - first))
                return Symbol("slice", (_numbers(self),), shape, (math.prod(self.shape[:-1]), self.shape[-1], first))
        raise TypeError("an export holds only slices of the form x[..., first:end]")

    def reshape(self, *shape: int) -> Symbol:
        """With more than one axis, a symbol can only be sliced and reshaped again."""
        rest = self.size // abs(math.prod(shape))
        shape = tuple(rest if length == -1 else length for length in shape)
        if math.prod(shape) != self.size:
            raise ValueError(f"{self.size} numbers cannot have the shape {shape}")
        return Symbol("reshape", (_numbers(self),), shape)

    def dot(self, matrix: Any) -> Symbol:
        if matrix.ndim != 2 or matrix.shape[:1] != self.shape or not matrix.size:
            raise ValueError(f"expected shape ({self.size}, any), not {matrix.shape}")
        return Symbol("dot", (_numbers(self),), matrix.shape[1:], np.asarray(matrix, np.float32))

    __matmul__ = dot

    def sum(self, axis: int, keepdims: bool = False) -> Symbol:
        if axis != -1 or not keepdims or self.ndim != 1:
            raise TypeError("an export holds only sums and means with axis=-1 and keepdims=True")
        if not self.size:
            raise ValueError("it sums no numbers")
        return Symbol("sum", (_numbers(self),), (1,))

    def mean(self, axis: int, keepdims: bool = False) -> Symbol:
        return self.sum(axis, keepdims) / self.size

    def depends_on(self, other: Symbol) -> bool:
        return self is other or any(isinstance(part, Symbol) and part.depends_on(other) for part in self.inputs)


class Namespace:
    """What `library(symbol)` offers: FUNCTIONS, and the following. Constants stay NumPy's arrays."""

    zeros, full = staticmethod(np.zeros), staticmethod(np.full)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in FUNCTIONS:
            raise AttributeError(f"an export cannot hold the function {name}")

        def function(*operands: Any) -> Any:
            return elementwise(name, *operands) if _any_symbol(operands) else getattr(np, name)(*operands)

        return function

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        return self.minimum(self.maximum(x, low), high)

    def concatenate(self, parts: Sequence[Any], axis: int) -> Any:
        if not _any_symbol(parts):
            return np.concatenate(parts, axis)
        if axis != -1 or any(part.ndim != 1 for part in parts):
            raise TypeError("an export concatenates only vectors, with axis=-1")
        symbols = tuple(_numbers(as_operand(part)) for part in parts if part.size)
        shape = (sum(part.size for part in symbols),)
        if len(symbols) == 1:
            return symbols[0]
        if len(set(symbols)) == 1:
            return Symbol("tile", symbols[:1], shape)
        return Symbol("concatenate", symbols, shape)


def elementwise(op: str, *given: Any) -> Symbol:
    """A symbol of size one is broadcast. A constant vector is not: it would hide a file's wrong shape."""
    if op == "divide" and not isinstance(given[1], Symbol) and not np.all(given[1]):
        raise ValueError("it divides by zero")
    operands = [as_operand(value) for value in given]
    symbols = [operand for operand in operands if isinstance(operand, Symbol)]
    broadcast = [symbol for symbol in symbols if symbol.shape == (1,) and symbol.op != "constant"]
    shapes = [symbol.shape for symbol in symbols if symbol not in broadcast] or [(1,)]
    for shape in shapes:
        if shape != (math.prod(shapes[0]),):
            raise ValueError(f"expected shape ({math.prod(shapes[0])},), not {shape}")
    conditions = len(operands) if op.startswith("logical") else int(op == "where")
    if not all(isinstance(operand, Symbol) and operand.op in CONDITIONS for operand in operands[:conditions]):
        raise TypeError("an export's conditions must be comparisons of its input")
    return Symbol(op, (*operands[:conditions], *map(_numbers, operands[conditions:])), shapes[0])


def as_operand(value: Any) -> Any:
    """A symbol, or a Python float that float32 holds exactly."""
    if isinstance(value, Symbol):
        return value
    array = np.asarray(value, np.float32)
    return Symbol("constant", (), array.shape, array) if array.ndim else float(array)


def _numbers(operand: Any) -> Any:
    """Conditions count as 1 and 0."""
    is_condition = isinstance(operand, Symbol) and operand.op in CONDITIONS
    return Symbol("where", (operand, 1.0, 0.0), operand.shape) if is_condition else operand


def _any_symbol(values: Sequence[Any]) -> bool:
    return any(isinstance(value, Symbol) for value in values)
