"""Which observations are images, and which of their axes are the height and the width."""

from typing import Any

import numpy as np
from gymnasium import spaces

SMALLEST_IMAGE = 5  # pixels along each side
FEW_CHANNELS = 4

# By the number of axes and where the channels are: the order that puts the height and the width first.
# With four axes, the first holds stacked frames.
AXES = {
    (3, "first"): (1, 2, 0),
    (3, "last"): (0, 1, 2),
    (4, "first"): (2, 3, 0, 1),
    (4, "last"): (1, 2, 0, 3),
}


def _holds_bytes(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_)


def has_channels(space: Any) -> bool:
    return _holds_bytes(space) and len(space.shape) in (3, 4)


def natural_channels(shape: tuple[int, ...]) -> str:
    """The end that leaves a square picture, or else the shorter end."""
    first, middle, last = shape[-3:]
    if first == middle:
        return "last"
    if middle == last and last > FEW_CHANNELS:
        return "first"
    return "first" if first < last else "last"


def image_axes(space: Any, channels: str | None) -> tuple[int, ...] | None:
    """Bytes or booleans in two to four dimensions are an image. `channels` is "first" or "last" if it has any."""
    axes: tuple[int, ...]
    if channels:
        axes = AXES[len(space.shape), channels]
    elif _holds_bytes(space) and len(space.shape) == 2:
        axes = (0, 1)
    else:
        return None
    return axes if min(space.shape[axes[0]], space.shape[axes[1]]) >= SMALLEST_IMAGE else None
