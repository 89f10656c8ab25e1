"""Signals: the single entries of an observation or an action, by the names that an engineer gives them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError, unknown
from upslope.spaces.images import has_channels, image_axes, natural_channels
from upslope.spaces.nested import Path, at, leaves

NAME_AND_UNIT = re.compile(r"(.+?)\s+\[(.+)\]")

type Key = int | str
"""A signal's place, or its name."""

type Track = tuple[tuple[Key, Key], ...]
"""Each tracked reading, with the reading that is its set point."""


class Signal(NamedTuple):
    name: str
    unit: str  # empty if none is given
    key: str  # what it is called without a name of its own: its Dict key, or its place
    real: bool

    @property
    def label(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name


class Signals(tuple[Signal, ...]):
    """Every entry of a space but its images' pixels. A Dict's entries are in the alphabetical order of its keys."""

    paths: list[Path]

    @classmethod
    def of(cls, space: spaces.Space[Any], what: str, names: Sequence[str] | None = None) -> Signals:
        """`what` is "observation" or "action"."""
        parts = [(path, leaf) for path, leaf in leaves(space) if not _is_image(leaf)]
        keys = [(key, isinstance(leaf, spaces.Box)) for path, leaf in parts for key in _keys(what, path, leaf)]
        labels = [key for key, _ in keys] if names is None else _checked_names(names, what, len(keys))
        signals = cls(Signal(*_name_and_unit(label), *key) for label, key in zip(labels, keys, strict=True))
        signals.paths = [path for path, _ in parts]
        return signals

    def values(self, member: Any) -> NumpyArray:
        """Each signal's value in one observation or action."""
        return np.concatenate([[], *(np.ravel(at(member, path)) for path in self.paths)], dtype=float)

    @property
    def reals(self) -> list[int]:
        """The places of the signals that are real numbers. A frame holds them in this order."""
        return [place for place, signal in enumerate(self) if signal.real]

    def has(self, name: str) -> bool:
        return any(_folded(name) in map(_folded, (one.name, one.label, one.key)) for one in self)

    def place_of(self, key: Key) -> int:
        if isinstance(key, int):
            if 0 <= key < len(self):
                return key
            raise UpslopeError(f"There is no signal {key}: they are numbered from 0 to {len(self) - 1}.")
        for fold in (str.strip, _folded):  # letter case matters only where it tells two signals apart, as T from t
            found = [i for i, one in enumerate(self) if fold(key) in map(fold, (one.name, one.label, one.key))]
            if len(found) > 1:
                raise UpslopeError(f"{key!r} names signals {found[0]} and {found[1]}. Give the number of one.")
            if found:
                return found[0]
        raise unknown("signal", key, [signal.name for signal in self])

    def pairs(self, track: Track) -> tuple[tuple[int, int], ...]:
        """The places of each tracked reading and its set point."""
        pairs = tuple((self.place_of(reading), self.place_of(wanted)) for reading, wanted in track)
        for reading, wanted in pairs:
            if reading == wanted:
                raise UpslopeError(f"track gives {self[reading].name!r} as its own set point.")
            if [first for first, _ in pairs].count(reading) > 1:
                raise UpslopeError(f"track gives {self[reading].name!r} two set points.")
            for signal in (self[reading], self[wanted]):
                if not signal.real:
                    raise UpslopeError(f"track needs real numbers, and {signal.name!r} is a category.")
        return pairs


def check_track(name: str, value: Any) -> Track | None:
    """From a mapping of readings to set points, or from the pairs that a file of settings holds."""
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    if pairs is None:
        return None
    if isinstance(pairs, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        keys = [key for pair in pairs for key in pair]
        if all(isinstance(key, str | int | np.integer) and not isinstance(key, bool) for key in keys):
            return tuple((_plain(reading), _plain(wanted)) for reading, wanted in pairs) or None
    raise UpslopeError(
        f"{name} must map each reading to the reading that is its set point, by number or by name, "
        f'as in {{"angle": "wanted"}}, not {value!r}.'
    )


def _plain(key: Any) -> Key:
    return str(key) if isinstance(key, str) else int(key)


def _folded(text: str) -> str:
    return text.strip().casefold()


def _is_image(leaf: Any) -> bool:
    return image_axes(leaf, natural_channels(leaf.shape) if has_channels(leaf) else None) is not None


def _keys(what: str, path: Path, leaf: Any) -> list[str]:
    stem = ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else " ".join(map(str, (what, *path)))
    size = math.prod(leaf.shape)
    return [stem] if size == 1 else [f"{stem} {index}" for index in range(size)]


def _checked_names(names: Any, what: str, count: int) -> list[str]:
    if not (isinstance(names, list | tuple | np.ndarray) and all(isinstance(name, str) for name in names)):
        raise UpslopeError(f'{what}_names must list text, such as ["angle [rad]", "speed"], not {names!r}.')
    if len(names) != count:
        raise UpslopeError(f"{what}_names has {len(names)} names, but the {what} has {count} entries.")
    return [str(name) for name in names]


def _name_and_unit(label: str) -> tuple[str, str]:
    parts = NAME_AND_UNIT.fullmatch(label.strip())
    return (parts[1], parts[2]) if parts else (label.strip(), "")
