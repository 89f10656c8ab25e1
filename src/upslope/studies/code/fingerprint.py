"""A digest of a user's object that is the same in every process, and differs if anything in the object does.

joblib hashes whatever a pickle would hold. That is only the name of a class or a function, so its code is added.
What is upslope's own goes in by its stable name, and never by that of a module, a class or a field.
"""

import hashlib
import inspect
import sys
import types
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from joblib.hashing import NumpyHasher

from upslope.agents.base import Agent
from upslope.policy.policy import Policy
from upslope.studies.code.stable_names import is_our_entry_point, is_our_module, stable_name
from upslope.studies.code.user_code import Files, UserCode, globals_used, is_importable, members

# What upslope itself runs on. A study outlives an upgrade of these.
FOUNDATIONS = ("upslope", "equinox", "gymnasium", "jax", "jaxlib", "matplotlib", "numpy", "scipy")


class Fingerprint(NamedTuple):
    digest: str
    files: Files  # the user's own, which the object needs

    @classmethod
    def of(cls, value: Any, named_file: Path | None = None) -> Fingerprint:
        code = UserCode()
        if named_file:
            code.add_file(named_file.parent, named_file)
        try:
            state = _Hasher(code).hash(value)
        except Exception:  # what cannot be hashed must equal nothing
            return cls(f"unknown-{uuid.uuid4().hex}", code.files)
        packages = sorted(_package_digest(file) for file in code.installed if _package_name(file) not in FOUNDATIONS)
        return cls(NumpyHasher("sha256").hash((state, code.texts(), packages))[:20], code.files)


class _Hasher(NumpyHasher):
    dispatch_table = cloudpickle.Pickler.dispatch_table  # properties, loggers and the like

    def __init__(self, code: UserCode) -> None:
        super().__init__("sha256", coerce_mmap=True)
        self._code = code
        self._defined: dict[Any, int] = {}

    def save(self, obj: Any) -> None:
        if isinstance(obj, types.ModuleType):
            self._code.add_module(obj)
            obj = ("module", "upslope" if is_our_module(obj.__name__) else obj.__name__)
        elif isinstance(obj, type | types.FunctionType):
            obj = self._definition(obj)
        elif is_our_entry_point(obj):
            obj = ("our entry point",)
        elif is_our_module(type(obj).__module__):
            obj = ("our object", type(obj), *_contents(obj))
        elif isinstance(obj, types.MethodType):
            obj = ("method", obj.__func__, obj.__self__)
        elif isinstance(obj, types.CodeType):
            obj = ("code", obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames)
        elif isinstance(obj, set | frozenset):
            obj = (type(obj), *sorted(obj, key=repr))
        elif isinstance(obj, np.ndarray) and type(obj) not in (np.ndarray, np.memmap):
            obj = obj.__reduce__()  # joblib would drop its mask, or its unit
        elif isinstance(obj, dict):
            super().save(tuple(obj))  # joblib sorts a dict, but an environment may go by its order
        elif callable(obj) and hasattr(obj, "__wrapped__"):
            self.save(obj.__wrapped__)  # a cached function is pickled as its name
        super().save(obj)

    def memoize(self, obj: Any) -> None:
        if not isinstance(obj, tuple):  # whether two equal tuples are one object is an accident
            super().memoize(obj)

    def _definition(self, value: Any) -> tuple[Any, ...]:
        if is_our_module(value.__module__) and "<locals>" not in value.__qualname__:
            return "ours", stable_name(value)
        if is_importable(value) or (isinstance(value, type) and value.__module__ == "builtins"):
            return "imported", sys.modules[value.__module__], value.__qualname__
        if value in self._defined:
            return "again", self._defined[value]
        self._defined[value] = len(self._defined)
        if isinstance(value, type):
            return "class", value.__name__, value.__bases__, sorted(_written_members(value).items())
        closed_over = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return "function", value.__code__, defaults, closed_over, globals_used(value), vars(value)


def _contents(ours: Any) -> list[Any]:
    """What one of our objects holds, without the names of its fields."""
    if stable_name(type(ours)) == "mdp":  # without what follows from these
        moves = ours.transitions
        tables = [ours.rewards, ours.start, ours.terminal, ours.available, ours.ending]
        return [moves.data, moves.indices, moves.indptr, *tables, ours.discount, ours.time_limit]
    if isinstance(ours, Policy):  # without its memory and its random generator
        return [ours.document(), ours.baseline]
    if isinstance(ours, Agent):  # a setting's name is public, and its place is not
        return sorted(ours.settings().items())
    return list(ours) if isinstance(ours, tuple) else list(vars(ours).values())


def _written_members(kind: type) -> dict[str, Any]:
    found = members(kind)
    found.pop("_abc_impl", None)  # a cache
    if issubclass(kind, Agent):
        # The methods that `dataclasses` writes list the inherited settings, to which a later upslope may add.
        return {name: item for name, item in found.items() if not _is_generated(item)}
    return found


def _is_generated(member: Any) -> bool:
    return inspect.isfunction(member) and inspect.unwrap(member).__code__.co_qualname.startswith("__create_fn__")


def _package_name(file: Path) -> str:
    return file.parent.name if file.stem == "__init__" else file.stem


def _package_digest(file: Path) -> str:
    """Of its source, since a package that is being worked on is installed again under the same version."""
    digest = hashlib.sha256()
    for source in sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]:
        digest.update(source.read_bytes())
    return digest.hexdigest()
