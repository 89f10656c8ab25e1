"""Importing a user's file by its path: once, and again whenever it or a neighbour that it imports is edited.

Running it for every call would make new classes, which JAX keeps for good and compiles anew.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium

from upslope.errors import UpslopeError


class LoadedFile(NamedTuple):
    module: ModuleType
    text: bytes
    registered: dict[str, Any]  # the Gymnasium ids that running it gave
    neighbours: dict[str, ModuleType]  # the modules in its folder that it was the first to import


class UserFolder:
    """What has been loaded from one folder. Two folders may use the same names for different things."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[Path, LoadedFile] = {}
        self.texts: dict[Path, bytes] = {}  # of the neighbours

    def neighbours(self) -> dict[str, ModuleType]:
        return {name: module for loaded in self.files.values() for name, module in loaded.neighbours.items()}

    def has(self, name: str) -> bool:
        top = self.path / name.partition(".")[0]
        return top.with_suffix(".py").is_file() or (top / "__init__.py").is_file()

    def load(self, file: Path) -> LoadedFile:
        if any(not path.is_file() or path.read_bytes() != text for path, text in self.texts.items()):
            self._forget()
        sys.modules.update(self.neighbours())
        text = file.read_bytes()
        earlier = self.files.get(file)
        if earlier is None or earlier.text != text:
            self.files[file] = self._run(file, text, earlier.neighbours if earlier else {})
        return self.files[file]

    def _forget(self) -> None:
        for name in self.neighbours():
            sys.modules.pop(name, None)
        for path in self.texts:  # Python would trust its bytecode if the edit kept the size, within the same second
            Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
        self.files, self.texts = {}, {}

    def _run(self, file: Path, text: bytes, neighbours: dict[str, ModuleType]) -> LoadedFile:
        spec = importlib.util.spec_from_file_location(f"upslope_user_{file.stem}", file)
        assert spec is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        modules_before = set(sys.modules)
        registry_before = dict(gymnasium.registry)
        importlib.invalidate_caches()
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))
        for name in sys.modules.keys() - modules_before:
            path = Path(getattr(sys.modules[name], "__file__", None) or "")
            if self.has(name) and path.suffix == ".py" and path.is_relative_to(self.path):
                neighbours[name] = sys.modules[name]
                self.texts[path] = path.read_bytes()
        registered = {name: spec for name, spec in gymnasium.registry.items() if registry_before.get(name) is not spec}
        return LoadedFile(module, text, registered, neighbours)


_folders: dict[Path, UserFolder] = {}


def import_file(path: Path) -> ModuleType:
    if not path.expanduser().is_file():
        raise UpslopeError(f"There is no file {path.expanduser()}.")
    file = path.expanduser().resolve()
    folder = _folders.setdefault(file.parent, UserFolder(file.parent))
    _prefer(folder)
    loaded = folder.load(file)
    sys.modules[loaded.module.__name__] = loaded.module
    gymnasium.registry.update(loaded.registered)
    return loaded.module


def _prefer(folder: UserFolder) -> None:
    """Let the folder's files import their own neighbours, and not another folder's of the same names."""
    if str(folder.path) not in sys.path:
        sys.path.append(str(folder.path))
    for other in _folders.values():
        if other is not folder and (clashes := list(filter(folder.has, other.neighbours()))):
            for name in clashes:
                sys.modules.pop(name, None)
            if str(other.path) in sys.path:
                sys.path.remove(str(other.path))
                sys.path.append(str(other.path))
