"""`move_cost`: a price on moving the actuators. Agents learn from it, but no reported return includes it."""

from typing import NamedTuple

from upslope.common.arrays import Array
from upslope.data.transition import Transition
from upslope.spaces.layout import ObservationLayout


class MoveCost(NamedTuple):
    layout: ObservationLayout
    prices: Array  # for a move of each entry by half its range

    def charged(self, rollout: Transition) -> Transition:
        return rollout._replace(reward=rollout.reward - rollout.moves(self.layout) @ self.prices)
