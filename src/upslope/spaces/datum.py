"""The datum: what is taken from each real reading before it is rounded to float32.

Float32 has seven digits, so it would lose a signal that varies by 1 around 10⁹. A datum is itself a float32 number.
"""

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.spaces.nested import NO_LIMIT

# The share of a reading that its datum leaves. Beside that remainder, float64's rounding is lost in float32's, which
# the running statistics know for a constant. A signal of 10⁻⁹ of the reading keeps four digits.
LEFT_OVER = 2**-22
FAR = 1_000  # times a signal's spread; further from zero, float32 holds under four digits of it


def is_wide(dtype: np.dtype) -> bool:
    """Whether it holds numbers that float32 does not."""
    return not np.can_cast(dtype, np.float32)


def from_reading(reading: NumpyArray) -> NumpyArray:
    """A datum just short of each entry, or zero where float32 loses nothing."""
    least = 0 if reading.dtype.kind == "f" else FAR  # whole numbers vary by 1 or more
    size = abs(reading.astype(float))
    wanted = is_wide(reading.dtype) & (least < size) & (size < NO_LIMIT)
    return np.where(wanted, reading.astype(float) * (1 - LEFT_OVER), 0).astype(np.float32)


def from_limits(low: NumpyArray, high: NumpyArray) -> NumpyArray:
    """The lower limit of each range that is narrow and far from zero, and otherwise zero."""
    return np.where((low < high) & (abs(low) > FAR * (high - low)), low, 0).astype(np.float32)
