"""Walking, storing and comparing Gymnasium spaces."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError

NO_LIMIT = 1e30  # environments often write "unbounded" as the largest float
MOST_VALUES = 2**24  # of one discrete entry: float32 holds its index exactly
MOST_DISCRETE_ENTRIES = 2**16

type Path = tuple[str | int, ...]


def leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside any nesting of Tuple and Dict. Keys are sorted, so their order never matters."""
    if isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from leaves(part, (*path, index))
    elif isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space.spaces[key], (*path, key))
    else:
        yield path, space


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def assembled(space: spaces.Space[Any], values: dict[Path, Any], path: Path = ()) -> Any:
    """A member of `space`, from the values of its leaves."""
    if isinstance(space, spaces.Tuple):
        return tuple(assembled(part, values, (*path, index)) for index, part in enumerate(space.spaces))
    if isinstance(space, spaces.Dict):
        return {key: assembled(part, values, (*path, key)) for key, part in space.spaces.items()}
    return values[path]


def as_member(space: Any, x: Any) -> Any:
    """A copy of `x` in the shape and type of a space that is not nested."""
    value = np.array(x, space.dtype).reshape(space.shape)
    return value[()] if isinstance(space, spaces.Discrete) else value


def mapped(change: Callable[[Any, Any], Any], space: spaces.Space[Any], value: Any) -> Any:
    """`value`, with `change(leaf, its part)` in place of each part."""
    return assembled(space, {path: change(leaf, at(value, path)) for path, leaf in leaves(space)})


def counts_and_starts(leaf: Any) -> tuple[NumpyArray, NumpyArray]:
    """For each entry of a discrete space, how many values it has and the least of them."""
    if math.prod(leaf.shape) > MOST_DISCRETE_ENTRIES:
        raise UpslopeError(f"A discrete space may have {MOST_DISCRETE_ENTRIES:,} entries, not {leaf.shape}.")
    if isinstance(leaf, spaces.MultiBinary):
        return np.full(math.prod(leaf.shape), 2), np.zeros(math.prod(leaf.shape), int)
    counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).astype(np.int64)
    if counts.max(initial=0) > MOST_VALUES:
        raise UpslopeError(f"A discrete entry may have {MOST_VALUES:,} values, not {counts.max():,}.")
    return counts, np.ravel(leaf.start).astype(np.int64)


def limits(box: spaces.Box) -> tuple[NumpyArray, NumpyArray]:
    """The least and greatest value of each entry, infinite where there is none."""
    low, high = box.low.astype(float).ravel(), box.high.astype(float).ravel()
    return np.where(low <= -NO_LIMIT, -np.inf, low), np.where(high >= NO_LIMIT, np.inf, high)


def called(what: str, path: Path) -> str:
    return f"the {what}" + "".join(f"[{key!r}]" for key in path)


def describe(space: spaces.Space[Any], what: str = "member", path: Path = ()) -> dict[str, Any]:
    """A space as plain data and arrays. `what` and `path` say whose it is, should it be refused."""
    match space:
        case spaces.Box():
            return {"kind": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": np.asarray(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "shape": list(space.shape)}
        case spaces.Tuple():
            return {"kind": "Tuple", "parts": [describe(part, what, (*path, i)) for i, part in enumerate(space.spaces)]}
        case spaces.Dict() if all(isinstance(key, str | int) for key in space.spaces):
            parts = [[key, describe(part, what, (*path, key))] for key, part in space.spaces.items()]
            return {"kind": "Dict", "parts": parts}
    raise _unsupported(space, what, path)


def _unsupported(space: Any, what: str, path: Path) -> UpslopeError:
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(space).__mro__):
        return UpslopeError(
            f"The space of {called(what, path)} is a {type(space).__name__} of the old gym package, and upslope takes "
            f"Gymnasium's. Write `import gymnasium as gym` in the environment, or wrap it with the shimmy package."
        )
    advice = (
        "Spaces must be Gymnasium's, and of fixed size: Box, Discrete, MultiDiscrete, MultiBinary, Tuple, or Dict "
        "with words or numbers as its keys."
    )
    if what == "observation" and path:
        advice += f" To train without it, leave {path[0]!r} out with gymnasium.wrappers.FilterObservation."
    return UpslopeError(f"The space of {called(what, path)}, {space!r}, is not supported. {advice}")


def rebuild(description: dict[str, Any]) -> spaces.Space[Any]:
    """The inverse of `describe`."""
    match description:
        case {"kind": "Box", "low": np.ndarray() as low, "high": np.ndarray() as high}:
            return spaces.Box(low, high, dtype=low.dtype)
        case {"kind": "Discrete", "n": np.ndarray(shape=()) as n, "start": int(start)}:
            return spaces.Discrete(int(n), start=start, dtype=n.dtype)
        case {"kind": "MultiDiscrete", "nvec": np.ndarray() as nvec, "start": np.ndarray() as start}:
            return spaces.MultiDiscrete(nvec, nvec.dtype, start=start)
        case {"kind": "MultiBinary", "shape": list(shape)}:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"kind": "Tuple", "parts": parts}:
            return spaces.Tuple(rebuild(part) for part in parts)
        case {"kind": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
    raise ValueError("unknown kind of space")


def meaning(space: spaces.Space[Any], with_limits: bool = True) -> tuple[Any, ...]:
    """A hashable value that two spaces share if their members mean the same."""

    def of(leaf: Any) -> tuple[Any, ...]:
        if not isinstance(leaf, spaces.Box):
            return tuple(array.tobytes() for array in counts_and_starts(leaf))
        return (leaf.dtype.str, leaf.low.tobytes(), leaf.high.tobytes()) if with_limits else ()

    return tuple((path, leaf.shape, of(leaf)) for path, leaf in leaves(space))


def require_same(expected: spaces.Space[Any], found: spaces.Space[Any], what: str) -> None:
    """Refuse a space whose members mean something else. An observation's stated limits may differ."""
    describe(found, what)
    if meaning(expected, what == "action") != meaning(found, what == "action"):
        raise UpslopeError(f"The policy's {what} space is {expected}, but the environment's is {found}.")
