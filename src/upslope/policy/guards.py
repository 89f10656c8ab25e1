"""The ranges that a policy was trained on, and what follows from them. All are of real readings, less their datum."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.nn.layers import Network, Recentre
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.nested import NO_LIMIT
from upslope.spaces.observations import Observations

SLACK = 0.25  # of a declared range, by which a reading may lie beyond it and still be believed


class Guards(NamedTuple):
    trained: NumpyArray  # [least and most, readings]
    believed: NumpyArray | None  # the same; a reading beyond it is a fault. None if no reading can be

    @classmethod
    def of(cls, trained: NumpyArray, observations: Observations) -> Guards:
        low, high = (end[-observations.layout.frame_size :][observations.real_entries] for end in observations.limits())
        slack = SLACK * (high - low)
        ends = np.stack([np.minimum(low - slack, trained[0]), np.maximum(high + slack, trained[1])])
        believed = np.clip(ends, -NO_LIMIT, NO_LIMIT).astype(np.float32)
        believed[abs(believed) >= NO_LIMIT] *= np.inf
        return cls(trained, believed if np.isfinite(believed).any() else None)

    def recentring(self, layout: ObservationLayout, limited: Container[int]) -> Network:
        """To the network, a set point beyond its trained range is at the nearer end, with the same error.

        That is exact where a plant depends only on the error. Elsewhere it leaves the difference to the integral.
        A reading that is `limited` stays as it is, or the network would not see it pass its limit.
        """
        if not (layout.filters and layout.filters.tracked):
            return ()
        filters = layout.filters
        set_points = sorted({wanted for _, wanted in filters.tracked})
        pick = np.zeros((layout.size, len(set_points)), np.float32)
        spread = np.zeros(pick.shape[::-1], np.float32)
        # Where the readings begin: among the averages, rate by rate, and in the frame.
        firsts = [*(filters.widths[0] + filters.readings * np.arange(len(filters.reading_rates))), filters.size]
        for found, wanted in filters.tracked:
            pick[filters.size + wanted, set_points.index(wanted)] = 1
            spread[
                set_points.index(wanted), np.add.outer(firsts, [wanted] if found in limited else [found, wanted])
            ] = 1
        return (Recentre(pick, self.trained[0, set_points], self.trained[1, set_points], spread),)


def beyond(ranges: NumpyArray, readings: NumpyArray) -> NumpyArray:
    return (readings < ranges[0]) | (readings > ranges[1])
