"""The data files that runs read. A stored run stands only for as long as they stay the same."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from upslope.compiling import disk
from upslope.studies.code.user_code import is_users

SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")
WRITING = os.O_WRONLY | os.O_RDWR


class Watcher:
    """Records each file that Python opens in this worker. It never forgets: a module reads its data only once."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int):
            path, _, flags = details
            opened = self._written if flags & WRITING else self._read
            opened.add(os.path.abspath(os.fsdecode(path)))

    def inputs(self, arguments: Iterable[Any], began: float) -> list[str]:
        """Those read, or named by `arguments` for a C library to read. One that has changed since `began` is output."""
        named = {os.path.abspath(os.path.expanduser(one)) for one in arguments if isinstance(one, str | Path)}
        files = filter(_is_data, map(Path, (self._read | named) - self._written))
        return sorted(str(file) for file in files if os.path.isfile(file) and file.stat().st_mtime < began)


@functools.cache
def watcher() -> Watcher:
    return Watcher()


def digests(paths: Iterable[str]) -> dict[str, str]:
    """Of those that this machine has. A name is relative if it can be, so that a project may move."""
    files = [Path(path) for path in paths if os.path.isfile(path)]
    here = Path.cwd()
    return {str(file.relative_to(here) if file.is_relative_to(here) else file): _digest(file) for file in files}


def changed(stored: dict[str, str]) -> list[str]:
    return [name for name, digest in stored.items() if not os.path.isfile(name) or _digest(Path(name)) != digest]


def _is_data(file: Path) -> bool:
    caches = [disk.cache_folder(), jax.config.values["jax_compilation_cache_dir"], Path.home() / ".cache"]
    folders = [*SYSTEM_FOLDERS, *(os.path.abspath(folder) for folder in caches if folder)]
    return file.suffix not in (".py", ".pyc") and is_users(file) and not any(map(file.is_relative_to, folders))


def _digest(file: Path) -> str:
    status = file.stat()
    return _digest_once(file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(1_024)
def _digest_once(file: Path, *version: int) -> str:
    """`version` is only for the cache's key."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:20]
