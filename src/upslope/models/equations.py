"""A plant given by its differential equations, integrated by the classical Runge-Kutta method."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, NumpyArray
from upslope.errors import UpslopeError
from upslope.models.shells import CompiledTask
from upslope.models.tracking import Tracking

FEWEST_SUBSTEPS, MOST_SUBSTEPS = 2, 1_000
LONGEST_SUBSTEP = 0.5  # of the quickest time constant at the start; the method is stable up to 2.8


class EquationState(NamedTuple):
    x: Array
    parameters: dict[str, Array]


class EquationTask(CompiledTask):
    derivatives: Callable[..., Any] = eqx.field(static=True)
    initial: Array
    measured: tuple[int, ...] = eqx.field(static=True)  # the states that are outputs
    parameters: dict[str, Array]
    spread: float
    substeps: int = eqx.field(static=True)

    def begin(self, key: jax.Array) -> tuple[EquationState, Array]:
        factors = 1 + self.spread * jax.random.uniform(key, (len(self.parameters),), np.float32, -1)
        parameters = {name: value * factors[i] for i, (name, value) in enumerate(sorted(self.parameters.items()))}
        x = jnp.asarray(self.initial)
        return EquationState(x, parameters), x[np.array(self.measured)]

    def move(self, plant: EquationState, inputs: Array) -> tuple[EquationState, Array]:
        assert self.tracking.dt is not None
        h = self.tracking.dt / self.substeps

        def slope(x: Array) -> Array:
            return _slope(self.derivatives, x, inputs, plant.parameters)

        def substep(x: Array, _: None) -> tuple[Array, None]:
            k1 = slope(x)
            k2 = slope(x + h / 2 * k1)
            k3 = slope(x + h / 2 * k2)
            return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(x + h * k3)), None

        x, _ = jax.lax.scan(substep, plant.x, length=self.substeps)
        return plant._replace(x=x), x[np.array(self.measured)]


def _slope(derivatives: Callable[..., Any], x: Array, inputs: Array, parameters: dict[str, Any]) -> Array:
    found = derivatives(x, inputs, **parameters)
    slope = jnp.hstack(found if isinstance(found, list | tuple) else [found]).astype(np.float32)
    if slope.shape != x.shape:
        raise UpslopeError(f"The function gives {slope.size} derivatives, but initial has {x.size} states.")
    return slope


def substeps_for(
    derivatives: Callable[..., Any], initial: NumpyArray, tracking: Tracking, parameters: dict[str, Any]
) -> int:
    """Enough for the quickest mode at the start, with the inputs in the middle of their ranges."""
    middle = np.mean(tracking.limits, 1, np.float32)
    try:
        jacobian = jax.jit(jax.jacfwd(lambda x, inputs: _slope(derivatives, x, inputs, parameters)))(initial, middle)
    except jax.errors.JAXTypeError as error:
        raise UpslopeError(
            f"Write the derivatives with jax.numpy in place of numpy or math, and jnp.where in place of if: {error}"
        ) from None
    except TypeError as error:
        raise UpslopeError(
            f"The function must take (state, action) and then each of parameters by name: {error}"
        ) from None
    quickest = abs(np.linalg.eigvals(np.nan_to_num(jacobian, posinf=0, neginf=0))).max() * tracking.dt
    if quickest > MOST_SUBSTEPS * LONGEST_SUBSTEP:
        raise UpslopeError(
            f"The equations are too stiff: a mode is {quickest:,.0f} times as quick as dt. Leave it out, or shorten dt."
        )
    return max(FEWEST_SUBSTEPS, math.ceil(quickest / LONGEST_SUBSTEP))
