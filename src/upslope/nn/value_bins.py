"""A critic that gives a chance to each of many values, and learns by cross-entropy (Farebrother et al. 2024).

Its gradient stays bounded however large a surprise is. So a first rare reward does not wreck what it has learnt.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from upslope.common.arrays import Array, NumpyArray, Scalar, library
from upslope.nn.layers import Expand, Expectation, Network
from upslope.nn.value_scale import KNEE

EDGE = 50.0  # on the wide scale, where the bins are evenly spaced. It stands for about 740
FIRST_SPREAD = 3.0  # on the same scale; wider, the far bins would make its mean noisy
SMOOTHING = 0.7  # bins


def _places(count: int) -> NumpyArray:
    return np.linspace(-EDGE, EDGE, count, dtype=np.float32)


def starting_near_zero(critic: Network) -> Network:
    *rest, last = critic
    return *rest, last._replace(weight=0.1 * last.weight, bias=-abs(_places(len(last.bias))) / FIRST_SPREAD)


class ValueBins(NamedTuple):
    values: Array  # rising

    @classmethod
    def of(cls, count: int, largest_reward: Scalar) -> ValueBins:
        """The outermost two move out to hold any single reward, so that a rare crash counts in full."""
        values, reach = Expand(KNEE)(_places(count)), 2 * largest_reward * np.r_[1, np.zeros(count - 2), 1].astype("f4")
        return cls(np.sign(values) * library(reach).maximum(abs(values), reach))

    @property
    def mean(self) -> Expectation:
        return Expectation(self.values)

    def cross_entropy(
        self, logits: Float[Array, "batch bins"], target: Float[Array, " batch"]
    ) -> Float[Array, " batch"]:
        """Against a few bins around the target, whose mean is exactly the target. So the critic's remains a mean."""
        target = jnp.clip(target, self.values[0], self.values[-1])
        width = 2 * EDGE / (len(self.values) - 1) * jnp.hypot(1, target / KNEE)
        aside = jnp.minimum(SMOOTHING * width, self.values[-1] - abs(target))
        chances = (self._two_hot(target - aside) + self._two_hot(target + aside)) / 2
        return -(chances * jax.nn.log_softmax(logits)).sum(-1)

    def _two_hot(self, value: Float[Array, " batch"]) -> Float[Array, "batch bins"]:
        gaps, beyond = jnp.diff(self.values), value[:, None] - self.values[None]
        below, above = (1 / jnp.pad(gaps, ends, "edge")[None] for ends in ((1, 0), (0, 1)))
        return jnp.maximum(1 - jnp.maximum(-beyond * below, beyond * above), 0)
