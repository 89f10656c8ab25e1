"""A user's object, packed with the files that it needs, for a worker that may share no disk with us."""

import functools
import importlib
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium

from upslope.envs.loading.files import import_file
from upslope.envs.loading.naming import file_opener
from upslope.envs.loading.source import Source
from upslope.errors import UpslopeError
from upslope.studies.code import pickling
from upslope.studies.code.fingerprint import Fingerprint
from upslope.studies.code.user_code import Files

REGISTRATION = ("entry_point", "kwargs", "max_episode_steps", "additional_wrappers")  # what in a spec makes the task


@dataclass(frozen=True)
class CodeBundle:
    pickled: pickling.Pickled
    files: Files
    digest: str

    @classmethod
    def of(cls, value: Any, name: str, fingerprint: Fingerprint) -> CodeBundle:
        try:
            pickled = pickling.dumps(value)
        except Exception as error:
            raise UpslopeError(f"{name} cannot be sent to another process ({error}).") from None
        return cls(pickled, fingerprint.files, fingerprint.digest)

    def open(self) -> Any:
        for folder in dict.fromkeys(self.place(root) for root, _ in self.files):
            if str(folder) not in sys.path:
                sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        for file in self.pickled.named_files:
            import_file(self.place(file))
        return cloudpickle.loads(self.pickled.data)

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
class EnvBundle:
    bundle: CodeBundle  # of the source, or of its arguments alone if there is a `file`
    label: dict[str, Any]
    file: Path | None  # for `file.py:factory` or a CSV file
    factory: str  # what follows the file's name

    @classmethod
    def of(cls, source: Source) -> EnvBundle:
        source.require_portable()
        arguments = sorted(source.env_args.items())
        text = source.given if isinstance(source.given, str) else ""
        place = text if file_opener(text) else text.rpartition(":")[0]
        if place.lower().endswith(".py") or file_opener(place):
            file = Path(place).expanduser().resolve()
            factory = text.removeprefix(place)
            fingerprint = Fingerprint.of((factory, arguments), file)
            return cls(CodeBundle.of(source.env_args, source.name, fingerprint), source.label(), file, factory)
        spec = gymnasium.registry.get(source.id or "")
        modules = [sys.modules.get(place), entry_module(spec)]
        registration = None if spec is None else [getattr(spec, name) for name in REGISTRATION]
        fingerprint = Fingerprint.of((source.given, arguments, registration, modules))
        return cls(CodeBundle.of(source, source.name, fingerprint), source.label(), None, "")

    def open(self) -> Source:
        packed = self.bundle.open()
        if self.file is None:
            return packed
        return Source(f"{self.bundle.place(self.file)}{self.factory}", packed)


def entry_module(spec: Any) -> ModuleType | None:
    """The module that a registration names. Gymnasium imports it only to build the environment."""
    if spec is None or not isinstance(spec.entry_point, str):
        return None
    try:
        return importlib.import_module(spec.entry_point.partition(":")[0])
    except ImportError, gymnasium.error.DependencyNotInstalled:
        return None  # building it comes next, and says what is missing
