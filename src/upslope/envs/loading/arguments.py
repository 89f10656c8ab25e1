"""An environment's arguments as a file holds them, and back."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

type Place = list[str | int]
"""The keys and indices that lead to a value."""


def stored(env_args: Mapping[str, Any]) -> dict[str, Any]:
    """Their entries in `Source.label`. JSON has no tuples, so their places are noted."""
    plain = {name: value for name, value in env_args.items() if _is_plain(value)}
    entries: dict[str, Any] = {"args": plain, "unstored": sorted(env_args.keys() - plain)}
    if tuples := list(_tuples(plain, [])):
        entries["tuples"] = tuples
    return entries


def restored(label: Mapping[str, Any]) -> dict[str, Any]:
    tuples = label.get("tuples")
    return _with_tuples(label.get("args", {}), [], tuples if isinstance(tuples, list) else [])


def _is_plain(value: Any) -> bool:
    """Whether JSON and TOML can both hold `value`. An enum or a named tuple would come back as something else."""
    if type(value) is dict:
        return all(type(key) is str and key != "$array" and _is_plain(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in (str, bool, int, float, np.float64, np.str_)


def _tuples(value: Any, place: Place) -> Iterator[Place]:
    if isinstance(value, tuple):
        yield place
    if isinstance(value, dict | list | tuple):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in children:
            yield from _tuples(item, [*place, key])


def _with_tuples(value: Any, place: Place, tuples: list[Place]) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item, [*place, key], tuples) for key, item in value.items()}
    if isinstance(value, list):
        items = [_with_tuples(item, [*place, i], tuples) for i, item in enumerate(value)]
        return tuple(items) if place in tuples else items
    return value
