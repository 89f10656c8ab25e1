"""A scale that lets a critic's outputs span many orders of magnitude."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from upslope.common.arrays import Array, Scalar, scalar
from upslope.nn.layers import Expand, Network

KNEE = scalar(10)  # outputs beyond this stand for exponentially larger values
LARGEST_OUTPUT = 70 * KNEE  # its value still fits float32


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

    def error(self, output: Array, target: Array, largest: Scalar) -> Array:
        """Q − target in the output's units, that is, over the slope. It is capped at ±largest.

        The divisor does not depend on the target, so Q still settles on the target's mean. Regressing z on a
        compressed target would instead discount rare large rewards and costs.
        """
        if not self.wide:
            return output - target
        error = jnp.clip((self.value(output) - target) / self.slope(output), -largest, largest)
        return output - jax.lax.stop_gradient(output - error)

    def _bounded(self, output: Array) -> Array:
        return jax.lax.stop_gradient(jnp.clip(output, -LARGEST_OUTPUT, LARGEST_OUTPUT))
