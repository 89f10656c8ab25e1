"""Keeping compiled programs on disk between processes. JAX's own settings are left as they were found."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

# JAX's warning about a damaged entry.
UNREADABLE = r"Error reading persistent compilation cache entry for '(.+?)'"


def cache_folder() -> str:
    """Where compiled programs are kept. An empty UPSLOPE_CACHE turns the cache off."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "upslope"
    return os.path.expanduser(os.environ.get("UPSLOPE_CACHE", str(default)))


@contextmanager
def cache() -> Iterator[None]:
    """Use our folder, unless the user has set up JAX's cache already."""
    folder = cache_folder()
    if not folder or jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    ours = {
        "jax_compilation_cache_dir": folder,
        "jax_compilation_cache_max_size": 500_000_000,  # this also makes JAX lock the folder while writing
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    found = {name: jax.config.values[name] for name in ours}

    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply(ours)
    try:
        with _mending(Path(folder)):
            yield
    finally:
        apply(found)


@contextmanager
def _mending(folder: Path) -> Iterator[None]:
    """JAX never replaces a damaged entry, and only warns of it. If it is removed then, JAX writes it afresh."""
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *where: Any, **how: Any) -> None:
        with suppress(OSError):
            if _remove_damaged(folder, str(message)):
                return
        show(message, *where, **how)

    warnings.filterwarnings("always", UNREADABLE)
    warnings.showwarning = mend_or_show
    try:
        yield
    finally:
        if warnings.showwarning is mend_or_show:
            warnings.showwarning = show


def _remove_damaged(folder: Path, warning: str) -> bool:
    """An entry is a pair of files, KEY-cache and KEY-atime. The second is written whenever the first is used."""
    program = re.match(UNREADABLE, warning)
    if not (program and (dates := list(folder.glob(f"{program[1]}-*-atime")))):
        return False
    latest = max(dates, key=lambda date: int.from_bytes(date.read_bytes(), "little"))
    latest.with_name(latest.name.removesuffix("atime") + "cache").unlink(missing_ok=True)
    latest.unlink(missing_ok=True)
    return True
