"""A network together with its optimiser."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax

from upslope.parts.arrays import Array, Tree
from upslope.parts.networks import Layout

_ADAM = optax.scale_by_adam()


class Learner(eqx.Module):
    """Weights trained by Adam.

    They are kept as one vector: a step and a target update are then one kernel each, not one a layer,
    which shortens compiling and leaves few arrays to pass to each call.
    """

    weights: Array
    adam: Any
    layout: Layout = eqx.field(static=True)

    @classmethod
    def of(cls, network: Tree) -> "Learner":
        layout, weights = Layout.of(network)
        return cls(
            weights,
            optax.ScaleByAdamState(np.zeros((), np.int32), np.zeros_like(weights), np.zeros_like(weights)),
            layout,
        )

    @property
    def network(self) -> Tree:
        return self.using(self.weights)

    @property
    def updates(self) -> Array:
        return self.adam.count

    def using(self, weights: Array) -> Tree:
        """The same network with other weights, such as a target's."""
        return self.layout.unpack(weights)

    def descend(self, gradient: Tree, learning_rate: float) -> "Learner":
        direction, adam = _ADAM.update(self.layout.pack(gradient), self.adam)
        return Learner(self.weights - learning_rate * direction, adam, self.layout)

    def minimise(self, loss: Callable[[Tree], Array], learning_rate: float) -> tuple["Learner", Array]:
        """One step down `loss(network)`; also returns the loss before the step."""
        value, gradient = jax.value_and_grad(loss)(self.network)
        return self.descend(gradient, learning_rate), value

    def pull(self, target: Array, rate: float) -> Array:
        """Polyak averaging: `target` moved the fraction `rate` of the way to these weights."""
        return target + rate * (self.weights - target)
