"""What a user's object is made of: a digest that is the same in every process, and the files that it needs."""

import ast
import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from upslope.agents.base import Agent
from upslope.training.plan import LATER_SETTINGS

Files = dict[tuple[Path, str], bytes]
"""Contents, by the folder that a file is imported from and its path within that."""

_NOT_THE_USERS = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1]]


class Contents:
    """A pickle will not do for the digest, because its bytes change from one process to the next."""

    def __init__(self, value: Any, named_file: Path | None = None) -> None:
        self.files: Files = {}
        self._hash = hashlib.sha256()
        self._seen: dict[int, Any] = {}
        if named_file:
            self._add_file(named_file.parent, named_file)
        self._add(value)
        self._add({name: text for (_, name), text in self.files.items()})
        self.digest = self._hash.hexdigest()[:20]

    def _add(self, value: Any) -> None:
        if value is None or isinstance(value, str | bytes | int | float | complex | range | PurePath):
            self._hash.update(repr(value).encode())
        elif isinstance(value, tuple):
            self._hash.update(f"({len(value)}".encode())
            for part in value:
                self._add(part)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value  # holding it keeps its id from being used again
            self._add(self._parts(value))

    def _parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, types.ModuleType):
            self._add_module(value)
            return (value.__name__,)
        if isinstance(value, type | types.FunctionType):
            module, name = sys.modules.get(value.__module__), value.__qualname__
            if value.__module__ != "__main__" and getattr(module, name, None) is value:
                return module, name
            return _definition(value)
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
        return type(value), telling(value, vars(value)) if isinstance(value, Agent) else own, *held

    def _add_module(self, module: types.ModuleType) -> None:
        if (name := getattr(module, "__file__", None)) and _is_users(file := Path(name).resolve()):
            self._add_file(file.parents[module.__name__.count(".") + (file.stem == "__init__")], file)

    def _add_file(self, root: Path, file: Path) -> None:
        if (key := (root, file.relative_to(root).as_posix())) in self.files:
            return
        self.files[key] = text = file.read_bytes()
        if file.suffix != ".py":
            return
        folders = dict.fromkeys([root, *(Path(folder).resolve() for folder in sys.path)])
        for names in _imports(text, file.relative_to(root).parts):
            for folder in folders:
                stem = folder.joinpath(*names)
                for found in (stem / "__init__.py", stem.with_suffix(".py")):
                    if found.is_file() and _is_users(found):
                        self._add_file(folder, found)


def telling(agent: Agent, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that tell one study from another. A study from before a setting existed can then continue."""
    later = LATER_SETTINGS.get(agent.name, {})
    return {name: value for name, value in settings.items() if name not in later or value != later[name]}


def _is_users(file: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return not (installed or any(file.is_relative_to(folder) for folder in _NOT_THE_USERS))


def _imports(text: bytes, path: tuple[str, ...]) -> Iterator[list[str]]:
    """Every module that the file at `path` may import, even inside a function, and the packages that hold them."""
    dotted = [".".join(path[:-1])]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            dotted += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = ".".join([*path[: -node.level], node.module or ""])
            dotted += [f"{package}.{alias.name}" for alias in node.names]
    for name in dotted:
        names = [part for part in name.split(".") if part]
        yield from (names[: length + 1] for length in range(len(names)))


def _definition(value: Any) -> tuple[Any, ...]:
    """For a class or function that cannot be imported, such as a script's or a notebook's."""
    if isinstance(value, type):
        own = {name: item for name, item in vars(value).items() if callable(item) or not name.startswith("__")}
        return value.__name__, value.__bases__, own
    used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
    closed_over = [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, value.__defaults__, value.__kwdefaults__, closed_over, used


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))
