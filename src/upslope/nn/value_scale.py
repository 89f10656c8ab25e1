"""Action-value networks, and a scale that lets their outputs span many orders of magnitude."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array
from upslope.nn.layers import Expand, Network, forward

KNEE = np.float32(10)  # outputs beyond this stand for exponentially larger values
LARGEST_OUTPUT = 70 * KNEE  # its value still fits float32


def outputs(critics: Sequence[Network], obs: Array, action: Array) -> list[Array]:
    x = jnp.concatenate([obs, action], -1)
    return [forward(critic, x)[:, 0] for critic in critics]


def lowest(critics: Sequence[Network], obs: Array, action: Array) -> Array:
    return functools.reduce(lambda a, b: jnp.where(a < b, a, b), outputs(critics, obs, action))


class ValueScale(NamedTuple):
    """How a critic's output z stands for a value: Q = z, or, if `wide`, Q = k sinh(z / k).

    An unstable plant's values run from 1 near the set point to 10¹² in a fall, which no linear output can
    fit. Q rises with z, so an actor may climb z instead.
    """

    wide: bool

    def layers(self) -> Network:
        return (Expand(KNEE),) if self.wide else ()

    def value(self, output: Array) -> Array:
        return Expand(KNEE)(self._bounded(output)) if self.wide else output

    def slope(self, output: Array) -> Array:
        """dQ/dz, as a constant."""
        return jnp.cosh(self._bounded(output) / KNEE) if self.wide else jnp.ones_like(output)

    def squared_error(self, output: Array, target: Array, largest_error: Array) -> Array:
        """((Q − target) / slope)², with the slope held constant.

        The divisor does not depend on the target, so Q still settles on the target's mean. Regressing z on a
        compressed target would instead discount rare large rewards and costs.
        """
        if not self.wide:
            return (output - target) ** 2
        error = jnp.clip((self.value(output) - target) / self.slope(output), -largest_error, largest_error)
        return (output - jax.lax.stop_gradient(output - error)) ** 2

    def _bounded(self, output: Array) -> Array:
        return jax.lax.stop_gradient(jnp.clip(output, -LARGEST_OUTPUT, LARGEST_OUTPUT))
