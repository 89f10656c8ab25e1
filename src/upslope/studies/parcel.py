"""A user's object, packed with the files that it needs, for a worker that may share no disk with us."""

import functools
import importlib
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium

from upslope.envs.source import Source
from upslope.errors import UpslopeError
from upslope.studies.contents import Contents, Files


@dataclass(frozen=True)
class Parcel:
    pickled: bytes
    files: Files
    digest: str

    @classmethod
    def of(cls, value: Any, name: str, contents: Contents | None = None) -> "Parcel":
        try:
            pickled = cloudpickle.dumps(value)
        except Exception as error:
            raise UpslopeError(f"{name} cannot be sent to another process ({error}).") from None
        contents = contents or Contents(value)
        return cls(pickled, contents.files, contents.digest)

    def open(self) -> Any:
        for folder in dict.fromkeys(self.place(root) for root, _ in self.files):
            if str(folder) not in sys.path:
                sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        return cloudpickle.loads(self.pickled)

    def place(self, path: Path) -> Path:
        """Where a packed file or folder is found here. Originals come first, since they may have data beside them."""
        return path if self._in_place else self._copies / path.relative_to(path.anchor)

    @functools.cached_property
    def _in_place(self) -> bool:
        originals = ((root / name, text) for (root, name), text in self.files.items())
        return all(path.is_file() and path.read_bytes() == text for path, text in originals)

    @functools.cached_property
    def _copies(self) -> Path:
        folder = Path(_scratch().name) / self.digest
        for (root, name), text in self.files.items():
            copy = folder / root.relative_to(root.anchor) / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(text)
        return folder


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="upslope-")


@dataclass(frozen=True)
class EnvParcel:
    parcel: Parcel
    label: dict[str, Any]
    file: Path | None  # for `file.py:factory` or a CSV file
    factory: str  # what follows the file's name

    @classmethod
    def of(cls, source: Source) -> "EnvParcel":
        source.require_portable()
        text = source.given if isinstance(source.given, str) else ""
        place = text if text.lower().endswith(".csv") else text.rpartition(":")[0]
        if place.lower().endswith((".py", ".csv")):
            file, factory = Path(place).expanduser().resolve(), text.removeprefix(place)
            contents = Contents((factory, source.env_args), file)
            return cls(Parcel.of(source.env_args, source.name, contents), source.label(), file, factory)
        spec = gymnasium.registry.get(source.id or "")
        modules = [sys.modules.get(name) for name in (place, str(spec and spec.entry_point).partition(":")[0])]
        contents = Contents((source.given, source.env_args, spec, modules))
        return cls(Parcel.of(source, source.name, contents), source.label(), None, "")

    def open(self) -> Source:
        packed = self.parcel.open()
        return Source(f"{self.parcel.place(self.file)}{self.factory}", packed) if self.file else packed
