"""What stands between an agent's output and the actuator: a baseline to correct, and limits on moves and actions.

Agents know nothing of it: to them it is part of the plant. Like a memory, it is written once for training, the Python
policy and both exports. All actions here are in units where the limits are ±1.
"""

import math
from typing import NamedTuple

import numpy as np

from upslope.common.arrays import Array, NumpyArray, clip, library, row
from upslope.nn.layers import Network, forward
from upslope.spaces.layout import ObservationLayout

STEEPNESS = 4.0  # of a correction as the output grows


class Actuation(NamedTuple):
    layout: ObservationLayout
    # From an observation to the baseline's action. It imitates the baseline or, with `residual`, reads the real one's.
    base: Network = ()
    residual: Array | None = None  # the furthest from that action
    rate_limit: Array | None = None  # the furthest from the last action
    bounds: Array | None = None  # [least and most, actions], within the space's own

    def __call__(self, obs: Array, output: Array) -> Array:
        output = clip(output, -1.0, 1.0)
        if self.bounds is None:
            return self._unbounded(obs, output)
        low, high = row(self.bounds[0], output), row(self.bounds[1], output)
        if self.base or self.rate_limit is not None:
            return clip(self._unbounded(obs, output), low, high)
        return clip((low + high) / 2 + (high - low) / 2 * output, low, high)

    def output_for(self, obs: NumpyArray, action: NumpyArray) -> Array:
        """The inverse. It is beyond ±1 for an action that no output gives."""
        if self.residual is not None:
            return (action - forward(self.base, obs)) / self.residual
        if self.base:
            correction = action - clip(forward(self.base, obs), -1.0, 1.0)
            return np.arcsinh(correction * np.float32(math.sinh(STEEPNESS) / 2)) / np.float32(STEEPNESS)
        if self.rate_limit is not None:
            assert self.layout.filters is not None
            return (action - self.layout.filters.last_action(obs)) / self.rate_limit
        assert self.bounds is not None
        return (2 * action - self.bounds.sum(0)) / (self.bounds[1] - self.bounds[0])

    def _unbounded(self, obs: Array, output: Array) -> Array:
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
