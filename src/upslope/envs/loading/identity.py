"""Whether a factory is the one that a stored run was built by, however each was named."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from upslope.envs.loading.naming import file_opener

OUR_FOLDER = Path(__file__).resolve().parents[2]


class Definition(NamedTuple):
    """Where a class or function is written. A notebook's has no file, and a data file has no name."""

    name: str
    file: Path | None

    @classmethod
    def of(cls, factory: Any) -> Definition:
        if isinstance(factory, functools.partial):
            name, file = cls.of(factory.func)
            held = [*factory.args, *factory.keywords, *factory.keywords.values()]
            return cls(f"{name} {_digest(list(map(_brief, held)))}", file)
        factory = inspect.unwrap(factory)
        named = factory if hasattr(factory, "__qualname__") else type(factory)
        name = named.__qualname__
        home = getattr(sys.modules.get(named.__module__), "__file__", None)
        if inspect.isfunction(named):
            home = named.__globals__.get("__file__")
            if "<" in name:  # a lambda or an inner function, of which there may be many
                name += f" {_code_digest(named)}"
        return cls(name, Path(home).resolve() if home else None)

    def stored(self) -> dict[str, str]:
        """As a label holds it. Digests keep the user's folders out of the files that they share."""
        if self.file is None or not self.file.is_file():
            return {"name": self.name}
        if self.file.is_relative_to(OUR_FOLDER):  # another version may keep it in another module
            return {"name": f"upslope.{self.name}"}
        text = _digest(self.file.read_bytes())
        return {"name": self.name, "file": self.file.name, "place": _place(self.file), "text": text}

    def is_in(self, label: Mapping[str, Any], called: str) -> bool | None:
        """Whether `label` stands for this, which the user has `called` something. None if that cannot be told."""
        then = label.get("definition")
        if not isinstance(then, dict):
            return self._is_named(label.get("name", ""), called)
        now = self.stored()
        if then.get("name") != now["name"]:
            return False
        if then.get("place") == now.get("place") or then.get("text") == now.get("text"):  # edited, or moved
            return True
        if "file" in then and "file" in now:
            named = _named_file(label.get("name", ""))
            if then["file"] != now["file"] or (named and _place(named) == then.get("place")):
                return False
        return None

    def _is_named(self, name: str, called: str) -> bool | None:
        """Format 1 holds only what the environment was called."""
        place, _, last = name.rpartition(":")
        if last != called.rpartition(":")[2]:
            return False
        if last in ("<lambda>", "partial"):
            return None
        if not place or name == called or self.file is None:
            return True
        if named := _named_file(name):
            return named == self.file
        return Path(place.removesuffix(".py")).name.rpartition(".")[2] in (self.file.stem, self.file.parent.name)


def _named_file(name: str) -> Path | None:
    """The file in `file.py:factory` or `file.csv`, if there is one."""
    path = Path(name if file_opener(name) else name.rpartition(":")[0]).expanduser()
    return path.resolve() if path.is_file() else None


def _place(file: Path) -> str:
    """An installed package is the same wherever it is installed."""
    return _digest(file.as_posix().rpartition("-packages/")[2])


def _code_digest(function: FunctionType) -> str:
    code = function.__code__
    closed_over = [cell.cell_contents for cell in function.__closure__ or ()]
    held = [*closed_over, *code.co_consts, *code.co_names, *(function.__defaults__ or ())]
    return _digest([code.co_code, *map(_brief, held)])


def _brief(value: Any) -> str:
    """What tells a value from others, and is the same in another process."""
    if isinstance(value, str | int | float):
        return repr(value)
    return getattr(value, "__qualname__", type(value).__qualname__)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
