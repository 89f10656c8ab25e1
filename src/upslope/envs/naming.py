"""Finding what a name stands for: a registered id, a module or a file."""

import difflib
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import gymnasium

from upslope.envs import atari
from upslope.errors import UpslopeError


def is_id(name: str) -> bool:
    """Whether `name` is registered, or belongs to one of our extras."""
    if name not in gymnasium.registry and (name.lower().startswith("ale/") or "NoFrameskip-" in name):
        atari.register()
    return name in gymnasium.registry or name.startswith("gymnax/")


def registered(name: str) -> str:
    if is_id(name):
        return name
    lower = {known.lower(): known for known in gymnasium.registry}
    nearest = difflib.get_close_matches(name.lower(), lower, n=1)
    hint = f" Did you mean {lower[nearest[0]]!r}?" if nearest else ""
    raise UpslopeError(f"Unknown environment {name!r}.{hint} Give a Gymnasium id, file.py:factory or module:factory.")


def import_module(name: str) -> Any:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UpslopeError(f"{name!r} is neither a module's name nor a .py file.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # a console script, unlike `python`, does not look here
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UpslopeError(f"There is no module named {name!r}.") from None
        raise  # the user's module was found, and one of its own imports failed


def import_file(path: Path) -> Any:
    path = path.expanduser()
    if not path.is_file():
        raise UpslopeError(f"There is no file {path}.")
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # so that the file can import its neighbours
    spec = importlib.util.spec_from_file_location(f"upslope_user_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
