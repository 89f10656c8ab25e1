"""The run folder: settings, metrics, policies, the checkpoint and the curve."""

import itertools
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from upslope.errors import UpslopeError
from upslope.parts.storage import append_rows, replacing
from upslope.policy.policy import POLICY_FILE
from upslope.training import checkpoint, curve
from upslope.training.plan import Plan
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
        self.path, self._new = path, new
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
        """A new run that never got as far as a checkpoint or a row of metrics leaves nothing in the way of the next."""
        stillborn = self._new and not any((self.path / name).exists() for name in RUN_FILES[1:])
        if stillborn:
            (self.path / SETTINGS_FILE).unlink(missing_ok=True)
        self._lock.release()

    def begin(self, plan: Plan, env: dict[str, Any], metrics: list[dict[str, Any]]) -> None:
        settings = {
            "env": env["name"],
            **plan.settings(),
            **({"env_args": env["args"]} if env["args"] else {}),
        }
        with replacing(self.path / SETTINGS_FILE) as temporary:
            temporary.write_text(tomli_w.dumps(settings), encoding="utf-8")
        (self.path / METRICS_FILE).unlink(missing_ok=True)  # rows past the checkpoint will come again
        self.append(metrics)
        curve.warm_up()

    def append(self, rows: list[dict[str, Any]]) -> None:
        if rows:
            append_rows(self.path / METRICS_FILE, rows)

    def save(self, run: Run) -> None:
        checkpoint.write(run, self.path)
        run.policy.save(self.path / POLICY_FILE)
        run.best_policy.save(self.path / BEST_FILE)

    def draw(self, run: Run) -> None:
        with replacing(self.path / CURVE_FILE) as temporary:
            curve.draw(run.metrics, f"{run.agent.name} on {run.policy.origin.env['name']}", temporary)
