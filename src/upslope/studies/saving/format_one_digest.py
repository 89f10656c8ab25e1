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
from upslope.agents.off_policy.base import ReplayAgent
from upslope.agents.registry import built_in_settings
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv
from upslope.storage import migrations
from upslope.studies.code.bundle import entry_module
from upslope.studies.code.stable_names import is_our_entry_point, is_our_module, stable_name
from upslope.studies.code.user_code import UserCode, globals_used, is_importable, members
from upslope.training.settings.plan import Plan

Atom = str | bytes | int | float | complex | range | PurePath | None


class Digest:
    """`blind_spot` names something in the value that could change and leave `text` the same.

    `known` lists values that study.json holds whole, and `settings` those that it lists.
    """

    def __init__(
        self, value: Any, file: Path | None = None, *, known: Iterable[Any] = (), settings: Iterable[str] = ()
    ) -> None:
        self.code = UserCode()
        self._hash = hashlib.sha256()
        self._settings = {*settings, *migrations.FORMAT_1_UNLISTED_SETTINGS}
        self.blind_spot: str | None = None
        self._seen: dict[int, Any] = {}
        self._known = {id(one): one for one in known}
        if file:
            self.code.add_file(file.parent, file)
        self._add(value, checking=True)
        self._add(self.code.texts(), checking=False)
        self.text = self._hash.hexdigest()[:20]

    def _add(self, value: Any, checking: bool) -> None:
        """`checking` is whether to look for blind spots."""
        if is_our_entry_point(value):
            value = migrations.FORMAT_1_ENTRY_POINT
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
        if isinstance(value, Agent | Plan):
            own = self._settings_then(value)
        elif isinstance(value, GymnasiumEnv):  # it did not hold its compiled functions
            own = {name: item for name, item in vars(value).items() if name not in ("_reset", "_step")}
        return type(value), own, *held

    def _definition(self, value: Any) -> tuple[Any, ...]:
        if is_our_module(value.__module__) and (then := migrations.FORMAT_1_NAMES.get(stable_name(value) or "")):
            module, _, name = then.rpartition(".")
            return _module_then(module), name
        if is_importable(value):
            return sys.modules[value.__module__], value.__qualname__
        if isinstance(value, type):
            return value.__name__, value.__bases__, members(value)
        used = globals_used(value)
        closed_over = [cell.cell_contents for cell in value.__closure__ or ()]
        # After `from math import sin`, the name says which function it is.
        self._known |= {id(one): one for name, one in used.items() if _is_native(one) and one.__name__ == name}
        return value.__code__, value.__defaults__, value.__kwdefaults__, closed_over, used

    def _settings_then(self, value: Agent | Plan) -> dict[str, Any]:
        """Without those that have been added since."""
        given = vars(value)
        if isinstance(value, Plan):
            return {name: item for name, item in given.items() if name in self._settings}
        if isinstance(value, ReplayAgent) and value.discount is None:
            given = given | {"discount": migrations.FORMAT_1_DISCOUNT}
        added = migrations.ADDED_SETTINGS.get(value.name, {})
        implied = [(name, item) for name, item in added.items() if name in migrations.FORMAT_1_OMITTED_SETTINGS]
        self._known |= {id(item): item for item in given.values() if not callable(item)}
        later = built_in_settings(value) - self._settings
        return {name: item for name, item in given.items() if name not in later and (name, item) not in implied}


def entry_module_then(spec: Any) -> types.ModuleType | None:
    """The module that a registration named in format 1."""
    if spec is not None and is_our_entry_point(spec.entry_point):
        return _module_then(migrations.FORMAT_1_ENTRY_POINT.partition(":")[0])
    return entry_module(spec)


@functools.cache
def _module_then(name: str) -> types.ModuleType:
    """Stands for a module of version 0.1.0. One object for each name, since an object counts only the first time."""
    return types.ModuleType(name)


def _is_native(value: Any) -> bool:
    return isinstance(value, types.BuiltinFunctionType | np.ufunc)


def _is_seen_whole(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    if is_our_module(type(value).__module__) and stable_name(type(value)) == "mdp":
        return True  # its arrays decide all of it but the labels, which no run reads
    return isinstance(value, types.CodeType | np.generic | np.dtype | jax.Array | enum.Enum | gymnasium.Space)


def _is_code(value: Any) -> bool:
    """Or the machinery that Python puts in a class."""
    kinds = (types.ModuleType, type, functools.partial, types.MethodType)
    machinery = type(value).__name__ == "_abc_data" or (_is_native(value) and value.__name__ == "__new__")
    return isinstance(value, kinds) or hasattr(type(value), "__get__") or machinery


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
    except TypeError, ValueError:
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
