"""Writing files. Policies and checkpoints share one format: safetensors arrays and one JSON document. No code."""

import csv
import itertools
import json
import os
import shutil
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from upslope.errors import FileInUseError, UpslopeError

FORMAT_VERSION = 2

# What a library raises when it is handed nonsense. Gymnasium's spaces use `assert`.
FAULTS = (
    *(SafetensorError, OSError, LookupError, ValueError, TypeError, AttributeError),
    *(ArithmeticError, AssertionError, RecursionError),
)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` whole or not at all."""
    path = path.expanduser()
    if os.path.isdir(path):
        raise UpslopeError(f"Could not write {path}: it is a folder. Name a file.")
    # safetensors makes a randomly named file beside the one it is asked for. In here, the next write clears what a
    # killed one left.
    scratch = path.with_name(f".{path.name}.partial")
    temporary = scratch / scratch.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        yield temporary
        temporary.chmod(scratch.stat().st_mode & 0o666)  # the umask's choice: safetensors lets only the owner read
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with in_use_reported(path):
            temporary.replace(path)
    except (OSError, SafetensorError) as error:
        raise UpslopeError(f"Could not write {path}: {error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def in_use_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise FileInUseError(
            f"Could not write {path}: {error.strerror or error}. If another program has it open, close that."
        ) from error


def first_free(name: Callable[[int], Path]) -> Path:
    """`name(1)`, or the first later one that does not exist."""
    return next(path for path in map(name, itertools.count(1)) if not path.exists())


def append_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    """Add rows to a CSV file, after a header if it is new."""
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        if file.tell() == 0:
            writer.writeheader()
        writer.writerows(rows)


def write(path: Path, kind: str, document: dict[str, Any]) -> None:
    """Store `document`: JSON data that may hold NumPy arrays anywhere."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any, name: str) -> Any:
        """`value`, with each array in it replaced by a name that says where it was."""
        if isinstance(value, dict):
            return {key: set_aside(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [set_aside(item, f"{name}/{index}") for index, item in enumerate(value)]
        if isinstance(value, str | int | float | None):
            return value
        arrays[name] = np.asarray(value, order="C")
        return {"$array": name}

    text = json.dumps({key: set_aside(value, key) for key, value in document.items()})
    with replacing(path) as temporary:
        save_file(arrays, temporary, {"upslope": kind, "version": str(FORMAT_VERSION), "document": text})


@contextmanager
def reading(path: Path, kind: str) -> Iterator[dict[str, Any]]:
    """The document in a file, with the file's format under "version".

    Whatever fails while the caller takes it apart is reported as damage.
    """
    path = path.expanduser()
    if not os.path.isfile(path):
        raise UpslopeError(f"There is no {kind} at {path}.")
    try:
        if (size := path.stat().st_size) > psutil.virtual_memory().total:  # a sparse file can be, and take no disk
            raise MemoryError
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("upslope") != kind:
                raise UpslopeError(f"{path} is not an upslope {kind}.")
            if (version := int(header["version"])) < 1:
                raise ValueError(f"there is no format version {version}")
            if version > FORMAT_VERSION:
                raise UpslopeError(
                    f"{path} has format version {version}, and this upslope reads up to "
                    f"{FORMAT_VERSION}. Upgrade upslope."
                )
            np.empty(size + 2**20, np.uint8)  # without room, this raises MemoryError, where safetensors would hang
            arrays = file.get_tensors()
        # Popping lets each array be named once, so a small file cannot ask for much memory.
        document = json.loads(
            header["document"],
            object_hook=lambda item: arrays.pop(item["$array"]) if "$array" in item else item,
        )
        yield {**document, "version": version}
    except UpslopeError:
        raise
    except MemoryError as error:
        raise UpslopeError(f"{path} needs more memory than there is. It may be damaged.") from error
    except FAULTS as error:
        # The cause may quote the file, at any length and with a terminal's control codes.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        cause = "".join(filter(str.isprintable, textwrap.shorten(cause[:1000], 300)))
        raise UpslopeError(f"{path} is damaged, or is not an upslope {kind} ({cause}).") from error
