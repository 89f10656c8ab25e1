"""Sampling in proportion to priorities, in logarithmic time: Schaul et al., "Prioritized Experience Replay" (2016)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, ceil_div, scalar
from upslope.storage.names import stored_as

BRANCHES = 16


@stored_as("levels", "highest")
class Priorities(NamedTuple):
    """A tree of sums. Each is computed afresh from its children, so no rounding builds up."""

    levels: tuple[Array, ...]  # the priorities first; each is [parents, BRANCHES]
    highest: Array  # ever given, which is what a new transition starts with

    @classmethod
    def empty(cls, size: int, largest_size: int) -> Priorities:
        """The depth suits `largest_size`, so that growing the buffer only adds zeros."""
        levels: list[Array] = []
        while not levels or largest_size > 1:
            size, largest_size = ceil_div(size, BRANCHES), ceil_div(largest_size, BRANCHES)
            levels.append(np.zeros((size, BRANCHES), np.float32))
        return cls(tuple(levels), scalar(1))

    def set(self, places: Array, values: Array) -> Priorities:
        """A place that is given twice keeps the larger value."""
        highest, levels = jnp.maximum(self.highest, values.max()), []
        for depth, old in enumerate(self.levels):
            parents, children = places // BRANCHES, places % BRANCHES
            if depth == 0:
                level = jnp.asarray(old).at[parents, children].set(0).at[parents, children].max(values)
            else:
                level = jnp.asarray(old).at[parents, children].set(values)
            levels.append(level)
            places, values = parents, level[parents].sum(-1)
        return Priorities(tuple(levels), highest)

    def draw(self, uniform: Array) -> tuple[Array, Array]:
        """A place and its priority for each number in [0, 1)."""
        place, target = jnp.zeros(len(uniform), jnp.int32), uniform * self.levels[-1].sum()
        order = np.arange(BRANCHES, dtype=np.int32)
        for level in reversed(self.levels):
            children = level[place]
            before = children @ (order[:, None] < order).astype(np.float32)
            # The last child that is not empty and starts at or below the target: rounding never picks an empty one.
            child = jnp.where((children > 0) & (before <= target[:, None]), order[None], 0).max(-1)
            place, target = place * BRANCHES + child, target - jnp.take_along_axis(before, child[:, None], 1)[:, 0]
        return place, self.levels[0][place // BRANCHES, place % BRANCHES]
