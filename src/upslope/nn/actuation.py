"""What stands between an agent's output and the actuator: a baseline to correct, and a limit on each move.

Agents know nothing of it: to them it is part of the plant. Like a memory, it is written once for training, the Python
policy and both exports. All actions here are in units where the limits are ±1.
"""

import math
from typing import NamedTuple

import numpy as np

from upslope.common.arrays import Array, clip, library, row
from upslope.nn.layers import Network, forward
from upslope.spaces.layout import ObservationLayout

STEEPNESS = 4.0  # of a correction as the output grows


class Actuation(NamedTuple):
    layout: ObservationLayout
    # From an observation to the baseline's action. It imitates the baseline or, with `residual`, reads the real one's.
    base: Network = ()
    residual: Array | None = None  # the furthest from that action
    rate_limit: Array | None = None  # the furthest from the last action

    def __call__(self, obs: Array, output: Array) -> Array:
        output = clip(output, -1.0, 1.0)
        if self.residual is not None:
            return forward(self.base, obs) + row(self.residual, output) * output
        if self.rate_limit is None:
            return self._corrected(obs, output)
        assert self.layout.filters is not None
        last, limit = self.layout.filters.last_action(obs), row(self.rate_limit, output)
        return last + (clip(self._corrected(obs, output) - last, -limit, limit) if self.base else limit * output)

    def _corrected(self, obs: Array, output: Array) -> Array:
        """Fine near the baseline, so that exploring stays close to it. Yet an output of ±1 overrules any baseline."""
        correction = library(output).sinh(STEEPNESS * output) * np.float32(2 / math.sinh(STEEPNESS))
        return clip(forward(self.base, obs), -1.0, 1.0) + correction


class Actuated(NamedTuple):
    """An agent's network and then an actuation, as one layer from an observation to an action."""

    network: Network
    actuation: Actuation

    def __call__(self, obs: Array) -> Array:
        return self.actuation(obs, forward(self.network, obs))
