"""The user's limits on signals: a constraint on a reading, or the hard range of an action."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError, unknown
from upslope.spaces.signals import Key, Signals


class Limit(NamedTuple):
    key: Key
    low: float
    high: float

    def __str__(self) -> str:
        """As `parse` reads it."""
        low, high = (f"{end!r}".removesuffix(".0") for end in (self.low, self.high))
        if self.high == math.inf:
            return f"{self.key}>{low}"
        return f"{self.key}<{high}" if self.low == -math.inf else f"{low}<{self.key}<{high}"

    @classmethod
    def parse(cls, text: str) -> Limit:
        """From `level<2`, `level>0`, `0<level` or `0<level<2`. Of two numbers, the first is a reading's."""
        parts = [part.strip() for part in re.split(r"<=?|>=?|≤|≥", text)]
        is_rising, is_falling = bool(re.search("[<≤]", text)), bool(re.search("[>≥]", text))
        try:
            match parts:
                case [first, key, last] if is_rising != is_falling:
                    ends = float(first), float(last)
                case [key, last] if _is_number(last):
                    ends = -math.inf if is_rising else math.inf, float(last)
                case [first, key]:
                    ends = float(first), math.inf if is_rising else -math.inf
                case _:
                    raise ValueError(text)
        except ValueError:
            raise UpslopeError(f'A limit is written as "temperature<350" or "0<power<100", not {text!r}.') from None
        return cls.checked(int(key) if key.isdecimal() else key, ends if is_rising else ends[::-1])

    @classmethod
    def checked(cls, key: Any, ends: Any) -> Limit:
        if not (isinstance(ends, tuple | list | np.ndarray) and len(ends) == 2):
            raise UpslopeError(f"The limits of {key!r} must be (low, high), with None for no limit, not {ends!r}.")
        low, high = (
            none if end is None or end == none else float(checks.number()(f"A limit of {key!r}", end))
            for end, none in zip(ends, (-math.inf, math.inf), strict=True)
        )
        if not low < high or (math.isinf(low) and math.isinf(high)):
            raise UpslopeError(f"The limits of {key!r} need a low end below a high one, or one of those, not {ends!r}.")
        if not isinstance(key, str | int | np.integer) or isinstance(key, bool) or re.search("[<>≤≥]", str(key)):
            raise UpslopeError(f"limits takes a signal's number, or a name with no < or > in it, not {key!r}.")
        return cls(key if isinstance(key, str) else int(key), low, high)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text))


def check_limits(name: str, value: Any) -> tuple[str, ...] | None:
    """From a mapping of signals to ranges, or from text, to the text that settings hold."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        return tuple(str(Limit.checked(*pair)) for pair in value.items()) or None
    texts = value.split(",") if isinstance(value, str) else value
    if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
        return tuple(str(Limit.parse(text)) for text in texts) or None
    raise UpslopeError(f'{name} must map signals to ranges, as in {{"temperature": (None, 350)}}, not {value!r}.')


class Limits(NamedTuple):
    """Each is [least and most, signals], in the environment's units, and infinite where there is no limit."""

    readings: NumpyArray
    actions: NumpyArray

    @classmethod
    def of(cls, texts: Iterable[str] | None, readings: Signals, actions: Signals) -> Limits:
        """A number, or a name that both have, is a reading's."""
        found = cls(*(np.repeat([[-np.inf], [np.inf]], len(signals), 1) for signals in (readings, actions)))
        for limit in map(Limit.parse, texts or ()):
            is_action = isinstance(limit.key, str) and not readings.has(limit.key)
            if is_action and not actions.has(str(limit.key)):
                raise unknown("signal", limit.key, [signal.name for signal in (*readings, *actions)])
            signals, ends = (actions, found.actions) if is_action else (readings, found.readings)
            place = signals.place_of(limit.key)
            if not signals[place].real:
                raise UpslopeError(f"limits needs real numbers, and {signals[place].name!r} is a category.")
            ends[:, place] = max(ends[0, place], limit.low), min(ends[1, place], limit.high)
            if ends[0, place] >= ends[1, place]:
                raise UpslopeError(f"The limits of {signals[place].name!r} leave it no room.")
        return found

    @property
    def on_readings(self) -> list[Limit]:
        """By their numbers."""
        return [Limit(place, *ends) for place, ends in enumerate(self.readings.T.tolist()) if np.isfinite(ends).any()]

    def crossed(self, readings: NumpyArray) -> NumpyArray:
        """For an episode's readings, whether each step left each beyond a limit."""
        return ((readings < self.readings[0]) | (readings > self.readings[1]))[1:]
