"""The levels of its readings at which a logged plant tripped, as an interlock does."""

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.spaces.nested import NO_LIMIT

EXTREME = 0.01  # the most of the other rows that may lie beyond a reading that is blamed for a trip
NEVER = np.float32(NO_LIMIT)


def levels(frames: NumpyArray, tripped: NumpyArray, may_trip: NumpyArray) -> NumpyArray:
    """[below and above, readings]. Each trip is blamed on its most extreme reading, if any is extreme."""
    signed = np.stack([-frames, frames], 1).reshape(len(frames), -1)
    others, last = np.sort(signed[~tripped], 0), signed[tripped]
    beyond = 1 - np.column_stack([*map(np.searchsorted, others.T, last.T, strict=True)]) / len(others)
    beyond[:, ~np.tile(may_trip, 2)] = 1
    blamed = np.where(beyond.min(1) <= EXTREME, beyond.argmin(1), -1)
    found = [np.median(last[blamed == side, side]) if side in blamed else NEVER for side in range(signed.shape[1])]
    return (np.reshape(found, (2, -1)) * [[-1], [1]]).astype(np.float32)
