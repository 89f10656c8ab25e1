"""The run folder: settings, metrics, policies, the checkpoint and the curve."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from upslope.errors import UpslopeError
from upslope.parts.storage import append_rows, replacing
from upslope.policy.policy import POLICY_FILE
from upslope.training import checkpoint, curve
from upslope.training.run import Run

SETTINGS_FILE, METRICS_FILE, BEST_FILE, CURVE_FILE = (
    "settings.toml",
    "metrics.csv",
    "best.safetensors",
    "curve.png",
)
LOCK_FILE = ".lock"
RUN_FILES = (SETTINGS_FILE, METRICS_FILE, POLICY_FILE, BEST_FILE, checkpoint.CHECKPOINT_FILE, CURVE_FILE)


@contextmanager
def fresh(chosen: Path | None, parent: Path, name: str) -> Iterator[Path]:
    """`chosen`, or else the first free `parent/name-N`, which is removed again if nothing comes of it."""
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:100]
    for number in itertools.count(1):
        path = chosen or parent / f"{stem}-{number}"
        try:
            path.mkdir(parents=True, exist_ok=bool(chosen))  # making the folder claims it from other processes
            break
        except OSError as error:
            if chosen or not path.exists():
                raise UpslopeError(f"Cannot use {path}: {error}. Choose another folder with --out.") from None
    try:
        yield path
    finally:
        if not chosen and {entry.name for entry in path.iterdir()} <= {LOCK_FILE}:
            shutil.rmtree(path)


class Folder:
    """Held by one process at a time, until `release`."""

    def __init__(self, path: Path, *, new: bool) -> None:
        self.path, self.saved_steps = path, 0
        self._in_step = False  # whether the settings and metrics files are those of the run under way
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(path / LOCK_FILE)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UpslopeError(f"Another run is writing to {path}.") from None
        except OSError as error:
            raise UpslopeError(f"Cannot use {path} as a run folder: {error}") from None
        if new and (taken := [name for name in RUN_FILES if (path / name).exists()]):
            self._lock.release()
            raise UpslopeError(f"{path} already holds {taken[0]}. Choose another folder, or resume the run in it.")

    def release(self) -> None:
        self._lock.release()

    def save(self, run: Run) -> None:
        """The checkpoint goes first. So whenever a run is killed, its folder is empty or can be resumed."""
        checkpoint.write(run, self.path)
        self.saved_steps = run.steps
        run.policy.save(self.path / POLICY_FILE)
        run.best_policy.save(self.path / BEST_FILE)
        if not self._in_step:
            self._write_settings(run)
            with replacing(self.path / METRICS_FILE) as temporary:  # dropping any rows past the checkpoint
                temporary.write_bytes(b"")
                if run.metrics:
                    append_rows(temporary, run.metrics)
            self._in_step = True

    def _write_settings(self, run: Run) -> None:
        env = run.policy.origin.env
        settings = {"env": env["name"], **run.settings, **({"env_args": env["args"]} if env["args"] else {})}
        with replacing(self.path / SETTINGS_FILE) as temporary:
            temporary.write_text(tomli_w.dumps(settings), encoding="utf-8")

    def append(self, row: dict[str, Any]) -> None:
        """Add a row of metrics whole or not at all. Before the first save it waits for that."""
        if not self._in_step:
            return
        path = self.path / METRICS_FILE
        size = path.stat().st_size if path.exists() else 0
        try:
            append_rows(path, [row])
        except OSError as error:
            self._in_step = False
            with suppress(OSError):
                os.truncate(path, size)
            raise UpslopeError(f"Could not write {path}: {error}") from error

    def draw(self, run: Run) -> None:
        with replacing(self.path / CURVE_FILE) as temporary:
            curve.draw(run.metrics, f"{run.agent.name} on {run.policy.origin.env['name']}", temporary)
