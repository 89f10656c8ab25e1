"""The code behind a user's object: their own files, which workers are sent, and the installed packages that it uses."""

import ast
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

type Files = dict[tuple[Path, str], bytes]
"""Contents, by the folder that a file is imported from and its path within that."""

_NOT_THE_USERS = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2]]


class UserCode:
    def __init__(self) -> None:
        self.files: Files = {}
        self.installed: set[Path] = set()  # each package's __init__.py, or a lone module's file

    def add_module(self, module: types.ModuleType | None) -> None:
        if module is None or not (name := getattr(module, "__file__", None)):
            return
        file = Path(name).resolve()
        if is_users(file):
            depth = module.__name__.count(".") + (1 if file.stem == "__init__" else 0)
            self.add_file(file.parents[depth], file)
        elif _is_installed(file):
            top = sys.modules.get(module.__name__.partition(".")[0])
            self.installed.add(Path(getattr(top, "__file__", None) or file).resolve())

    def add_file(self, root: Path, file: Path) -> None:
        """And all that it imports."""
        if (key := (root, file.relative_to(root).as_posix())) in self.files:
            return
        self.files[key] = text = file.read_bytes()
        if file.suffix != ".py":
            return
        folders = dict.fromkeys([root, *(Path(folder).resolve() for folder in sys.path)])
        for names in _imports(text, file.relative_to(root).parts):
            if names[0] == "upslope":  # even if another copy of it lies further along the path
                continue
            for folder in folders:
                stem = folder.joinpath(*names)
                for found in filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))):
                    if is_users(found):
                        self.add_file(folder, found)
                    elif _is_installed(found) and len(names) == 1:
                        self.installed.add(found)

    def texts(self) -> dict[str, bytes]:
        return {name: text for (_, name), text in self.files.items()}


def is_users(file: Path) -> bool:
    return not (_is_installed(file) or any(file.is_relative_to(folder) for folder in _NOT_THE_USERS))


def is_importable(value: type | types.FunctionType) -> bool:
    """A script's or a notebook's class or function is not, nor is one made inside a function."""
    module = sys.modules.get(value.__module__)
    return value.__module__ != "__main__" and getattr(module, value.__qualname__, None) is value


def globals_used(function: types.FunctionType) -> dict[str, Any]:
    return {
        name: function.__globals__[name] for name in sorted(_names(function.__code__)) if name in function.__globals__
    }


def members(kind: type) -> dict[str, Any]:
    """A class's methods and constants."""
    return {name: item for name, item in vars(kind).items() if callable(item) or not name.startswith("__")}


def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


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


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))
