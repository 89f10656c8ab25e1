"""The digest by which format 1 knew a study and its runs, and what it could not see. Its output must never change."""

import enum
import functools
import hashlib
import itertools
import sys
import types
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import gymnasium
import jax
import numpy as np

from upslope.agents.base import Agent
from upslope.studies.code.user_code import UserCode, globals_used, is_importable, members
from upslope.studies.entries import built_in_settings
from upslope.training.settings.plan import Plan

# The digest covers these settings even where study.json does not list them, and it leaves out those at these values.
UNLISTED = (
    *("seed", "eval_episodes", "until_return", "actor", "critic", "features", "correction_steps", "anneal_steps"),
    *("buffer_size", "critic_rate", "exploration_steps", "noise", "value_rate"),
)
IMPLIED = {"sac": {"actor_delay": 1, "noise_correlation": 0.0}}

Atom = str | bytes | int | float | complex | range | PurePath | None


class Digest:
    """`blind_spot` names something in the value that could change and leave `text` the same.

    `known` lists values that study.json holds whole, and `settings` those that it lists.
    """

    def __init__(
        self, value: Any, file: Path | None = None, *, known: Iterable[Any] = (), settings: Iterable[str] = ()
    ) -> None:
        self.code, self._hash, self._settings = UserCode(), hashlib.sha256(), {*settings, *UNLISTED}
        self.blind_spot: str | None = None
        self._seen: dict[int, Any] = {}
        self._known = {id(one): one for one in known}
        if file:
            self.code.add_file(file.parent, file)
        self._add(value, True)
        self._add(self.code.texts(), False)
        self.text = self._hash.hexdigest()[:20]

    def _add(self, value: Any, checking: bool) -> None:
        checking = checking and id(value) not in self._known
        if checking and not self.blind_spot:
            self.blind_spot = _blind_spot(value)
        if isinstance(value, Atom):
            self._hash.update(repr(value).encode())
        elif isinstance(value, tuple):
            self._add_parts(value, checking)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._add_parts(self._parts(value), checking and not _is_seen_whole(value))

    def _add_parts(self, parts: tuple[Any, ...], checking: bool) -> None:
        self._hash.update(f"({len(parts)}".encode())
        for part in parts:
            self._add(part, checking)

    def _parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, types.ModuleType):
            self.code.add_module(value)
            return (value.__name__,)
        if isinstance(value, type | types.FunctionType):
            return self._definition(value)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, Mapping):
            return tuple(sorted(value.items(), key=lambda item: str(item[0])))
        if isinstance(value, list | set | frozenset):
            return tuple(value if isinstance(value, list) else sorted(value, key=str))
        if hasattr(type(value), "__array__") and (array := np.asarray(value)).dtype != object:
            return array.shape, array.tobytes()
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        own, *held = (getattr(value, name, None) for name in ("__dict__", "__func__", "__self__", "fget"))
        return type(value), self._settings_then(value) if isinstance(value, Agent | Plan) else own, *held

    def _definition(self, value: Any) -> tuple[Any, ...]:
        if is_importable(value):
            return sys.modules[value.__module__], value.__qualname__
        if isinstance(value, type):
            return value.__name__, value.__bases__, members(value)
        used, closed_over = globals_used(value), [cell.cell_contents for cell in value.__closure__ or ()]
        # After `from math import sin`, the name says which function it is.
        self._known |= {id(one): one for name, one in used.items() if _is_native(one) and one.__name__ == name}
        return value.__code__, value.__defaults__, value.__kwdefaults__, closed_over, used

    def _settings_then(self, value: Agent | Plan) -> dict[str, Any]:
        """Without those that have been added since."""
        given = vars(value)
        if isinstance(value, Plan):
            return {name: item for name, item in given.items() if name in self._settings}
        built_in, implied = built_in_settings(value), IMPLIED.get(value.name, {}).items()
        self._known |= {id(item): item for item in given.values() if not callable(item)}
        later = built_in - self._settings
        return {name: item for name, item in given.items() if name not in later and (name, item) not in implied}


def _is_native(value: Any) -> bool:
    return isinstance(value, types.BuiltinFunctionType | np.ufunc)


def _is_seen_whole(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return isinstance(value, types.CodeType | np.generic | np.dtype | jax.Array | enum.Enum | gymnasium.Space)


def _is_code(value: Any) -> bool:
    """Or the machinery that Python puts in a class."""
    kinds = (types.ModuleType, type, functools.partial, types.MethodType)
    return isinstance(value, kinds) or hasattr(type(value), "__get__") or type(value).__name__ == "_abc_data"


def _blind_spot(value: Any) -> str | None:
    if isinstance(value, Mapping):
        return _repeat(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        if any(_run_together(*pair) for pair in itertools.pairwise(items)):
            return "a list of numbers"
        return _repeat(items)
    if isinstance(value, Atom) or _is_seen_whole(value) or _is_code(value):
        return None
    if not hasattr(type(value), "__array__") and _is_all_in_its_dict(value):
        return None
    return f"a {type(value).__name__}"


def _repeat(items: Iterable[Any]) -> str | None:
    """An object counted only the first time, so [a, b, a] and [a, b, b] were alike."""
    places = defaultdict(list)
    for item in items:
        if not isinstance(item, Atom | tuple):
            places[type(item)].append(id(item))
    return next((f"a repeated {kind.__name__}" for kind, ids in places.items() if 1 < len(set(ids)) < len(ids)), None)


def _is_all_in_its_dict(value: Any) -> bool:
    try:
        reduced: list[Any] = [*value.__reduce_ex__(4), None]
        _, arguments, state, *items = reduced
    except (TypeError, ValueError):
        return False
    names = getattr(value, "__dict__", {}).keys()
    held = state is None or (isinstance(state, dict) and state.keys() <= names)
    return held and arguments in ((), (type(value),)) and not any(items)


def _run_together(one: Any, other: Any) -> bool:
    """Whether two other numbers have the same characters, as 1, 23 and 12, 3 do."""
    if not (isinstance(one, int | float) and isinstance(other, int | float)):
        return False
    text = f"{one}{other}"
    return sum(_is_number(text[:cut]) and _is_number(text[cut:]) for cut in range(1, len(text))) > 1


def _is_number(text: str) -> bool:
    for kind in (int, float):
        with suppress(ValueError):
            if repr(kind(text)) == text:
                return True
    return False
