"""Finding what a name stands for: a registered id, a module or a data file."""

import difflib
import importlib
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

import gymnasium

from upslope.envs.adapters import atari
from upslope.errors import UpslopeError, unknown

ATARI_ID = re.compile(r"(?i:ale/.*)|.*(NoFrameskip|Deterministic|-ram)-v\d+")
OLD_ATARI_ID = re.compile(r"[A-Z][A-Za-z]+-v[04]")  # as in Pong-v4; other packages' ids may look the same
# How the ids of some well-known packages begin. Each registers its own when it is imported.
PACKAGES = {
    "highway_env": ("highway-", "merge-", "roundabout-", "parking-", "intersection-", "racetrack-"),
    "gymnasium_robotics": ("Fetch", "Hand", "Adroit", "PointMaze", "AntMaze", "FrankaKitchen"),
    "minigrid": ("MiniGrid-", "BabyAI-"),
    "panda_gym": ("Panda",),
}
# By suffix, the function that makes an environment of a data file. Each is written as an entry point is, since it
# lives in a package above this one. It takes the path, and the environment's arguments.
FILE_OPENERS = {
    ".csv": "upslope.models.opening:open_csv",
    ".fmu": "upslope.models.plants:plant",
    ".safetensors": "upslope.models.model_file:read",
}


def file_opener(name: str) -> str | None:
    """The entry point that opens `name`, if it is a data file."""
    return FILE_OPENERS.get(os.path.splitext(name)[1].lower())


def is_id(name: str) -> bool:
    """Whether `name` is registered, or belongs to one of our extras."""
    if name not in gymnasium.registry and (
        ATARI_ID.fullmatch(name) or (OLD_ATARI_ID.fullmatch(name) and atari.is_installed())
    ):
        atari.register()
    return name in gymnasium.registry or name.startswith("gymnax/")


def registered(name: str) -> str:
    if is_id(name):
        return name
    for package, beginnings in PACKAGES.items():
        if name.startswith(beginnings) and package not in sys.modules:
            raise UpslopeError(
                f"{name!r} is not registered. Name the package that registers it too, as in {package}:{name}."
            )
    hint = _hint(name, gymnasium.registry)
    if not hint and OLD_ATARI_ID.fullmatch(name) and not atari.is_installed():
        hint = f" {atari.MISSING}."
    raise UpslopeError(
        f"Unknown environment {name!r}.{hint} If a package registers it, give package:{name}. "
        f"For your own, give file.py:factory or module:factory."
    )


def missing_from(module: Any, place: str, name: str) -> UpslopeError:
    """The error for a `name` that `module` neither holds nor has registered."""
    if re.search(r"[-/]", name):  # no Python name
        return UpslopeError(f"Importing {place} registers no id {name!r}.{_hint(name, gymnasium.registry)}")
    names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
    ids = [known for known in gymnasium.registry if _unversioned(known) == name.lower()]
    return unknown(f"name in {place}:", name, ids or names)


def withdrawn(name: str, error: Exception) -> UpslopeError:
    """The error for an id that Gymnasium lists, and can no longer build."""
    later = [known for known in gymnasium.registry if _unversioned(known) == _unversioned(name) and known > name]
    return UpslopeError(f"Cannot build {name}. {str(error).rstrip('.')}.{_hint(name, later)}")


def _hint(name: str, ids: Iterable[str]) -> str:
    """The nearest id, at its latest version. A version in common is no likeness."""
    latest = {_unversioned(known): known for known in sorted(ids, key=lambda known: (len(known), known))}
    nearest = difflib.get_close_matches(_unversioned(name), latest, n=1, cutoff=0.7)
    return f" Did you mean {latest[nearest[0]]!r}?" if nearest else ""


def _unversioned(name: str) -> str:
    return re.sub(r"-v\d+$", "", name.lower())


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
