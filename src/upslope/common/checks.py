"""Checks for settings. Each takes a value as a user gave it, and returns it in its proper type."""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from upslope.errors import UpslopeError, unknown

type Check = Callable[[str, Any], Any]
"""Called with the setting's name and its value."""


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def number(low: float = -math.inf, high: float = math.inf, *, exclusive: str = "") -> Check:
    """A finite number from `low` to `high`; `exclusive` names an end, "low" or "high", that is not allowed."""
    limits = []
    if math.isfinite(low):
        limits.append(f"above {low:g}" if exclusive == "low" else f"at least {low:g}")
    if math.isfinite(high):
        limits.append(f"below {high:g}" if exclusive == "high" else f"at most {high:g}")
    wanted = f"a number {' and '.join(limits)}" if limits else "a number"
    excluded = {"low": low, "high": high}.get(exclusive)

    def check(name: str, value: Any) -> float:
        if _is_number(value) and low <= value <= high and value != excluded:
            return float(value)
        raise UpslopeError(f"{name} must be {wanted}, not {value!r}.")

    return check


def whole(low: int, high: int = 2**31 - 1) -> Check:
    """A whole number from `low` to `high`."""

    def check(name: str, value: Any) -> int:
        if _is_number(value) and value == int(value) and low <= value <= high:
            return int(value)
        raise UpslopeError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")

    return check


def one_of(*choices: str) -> Check:
    """One of these words, in any letter case."""

    def check(name: str, value: Any) -> str:
        if str(value).lower() in choices:
            return str(value).lower()
        raise unknown(name, value, choices)

    return check


def optional(check: Check) -> Check:
    """None, or a value that passes `check`."""
    return lambda name, value: None if value is None else check(name, value)


def flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise UpslopeError(f"{name} must be true or false, not {value!r}.")


def widths(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not (_is_number(value) or isinstance(value, Iterable)):
        raise UpslopeError(f"{name} must list the widths of the layers, such as 64,64, not {value!r}.")
    listed = [value] if _is_number(value) else value
    return tuple(whole(1, 16_384)(f"each width in {name}", width) for width in listed)


def one_or_each(check: Check) -> Check:
    """One value, or a list with one for each entry of something."""

    def checked(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple | np.ndarray):
            return tuple(check(f"each number in {name}", item) for item in np.ravel(np.array(value, object)).tolist())
        return check(name, value)

    return checked


positive = number(0, exclusive="low")
fraction = number(0, 1)
