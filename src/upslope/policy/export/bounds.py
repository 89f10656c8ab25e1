"""The limits that an exported action is clipped to."""

from typing import Any

import numpy as np

from upslope.common.arrays import Array


def finite_bounds(box: Any) -> tuple[Array, Array]:
    """A Box's limits as flat, finite float64 numbers, each a member of its dtype and never beyond the true limit."""
    low, high = box.low.astype(float).ravel(), box.high.astype(float).ravel()
    if box.dtype.kind == "f":
        largest = float(np.finfo(box.dtype).max)
        return np.clip(low, -largest, largest), np.clip(high, -largest, largest)
    # Python compares an int with a float exactly. The largest int64, for one, rounds up to a float that overflows it.
    low_spills, high_spills = low.astype(object) < box.low.ravel(), high.astype(object) > box.high.ravel()
    return np.where(low_spills, np.nextafter(low, np.inf), low), np.where(
        high_spills, np.nextafter(high, -np.inf), high
    )
