"""The datum: what is taken from each real reading before it is rounded to float32.

Float32 has seven digits, so it would lose a signal that varies by 1 around 10⁹. A datum is itself a float32 number.
"""

import numpy as np

from upslope.common.arrays import Array
from upslope.nn.layers import Beside, Network, Standardise, Tiles
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.nested import NO_LIMIT

# The share of a reading that its datum leaves. Beside that remainder, float64's rounding is lost in float32's, which
# the running statistics know for a constant. A signal of 10⁻⁹ of the reading keeps four digits.
LEFT_OVER = 2**-22
FAR = 1_000  # times a signal's spread; further from zero, float32 holds under four digits of it


def is_wide(dtype: np.dtype) -> bool:
    """Whether it holds numbers that float32 does not."""
    return not np.can_cast(dtype, np.float32)


def from_reading(reading: Array) -> Array:
    """A datum just short of each entry, or zero where float32 loses nothing."""
    least = 0 if reading.dtype.kind == "f" else FAR  # whole numbers vary by 1 or more
    size = abs(reading.astype(float))
    wanted = is_wide(reading.dtype) & (least < size) & (size < NO_LIMIT)
    return np.where(wanted, reading.astype(float) * (1 - LEFT_OVER), 0).astype(np.float32)


def from_limits(low: Array, high: Array) -> Array:
    """The lower limit of each range that is narrow and far from zero, and otherwise zero."""
    return np.where((low < high) & (abs(low) > FAR * (high - low)), low, 0).astype(np.float32)


def first_layer(features: Network, layout: ObservationLayout) -> Standardise | Tiles | None:
    """The layer that measures the reals from a centre of its own, and so makes any datum as good as zero."""
    if not (features and layout.reals):
        return None
    if isinstance(features[0], Beside):
        features = features[0].networks[min(len(layout.images), len(features[0].networks) - 1)]
    return next((layer for layer in features if isinstance(layer, Standardise | Tiles)), None)


def needs_doubles(datum: Array, features: Network, layout: ObservationLayout) -> Array:
    """For each real entry, whether a reading that was rounded to float32 first would have lost its signal."""
    layer = first_layer(features, layout)
    if isinstance(layer, Standardise) and len(layer.spread) == layout.history * layout.reals:
        return abs(datum) > FAR * abs(layer.spread).reshape(layout.history, layout.reals).min(0)
    return datum != 0  # tiles have a datum only where their limits call for one
