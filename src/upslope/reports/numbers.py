"""Returns as text."""

import math
from typing import Any

FEWEST_DIGITS = 5
MOST_DIGITS = 12


def return_text(value: float, spread: float = 0.0) -> str:
    """`value`, with enough digits to tell it from others that differ by about `spread`."""
    digits = FEWEST_DIGITS
    if 0 < spread < abs(value):
        digits = max(digits, math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 2)
    return f"{value:.{min(digits, MOST_DIGITS)}g}"


def finite(row: dict[str, Any]) -> dict[str, Any]:
    """For JSON, which has neither NaN nor infinity: those become None."""
    return {key: None if isinstance(item, float) and not math.isfinite(item) else item for key, item in row.items()}


def crossings_text(steps: int) -> str:
    if not steps:
        return "Training crossed no limit. That is no proof that the policy never will."
    return f"Training was beyond a limit in {steps:,} step{'s' * (steps > 1)}."
