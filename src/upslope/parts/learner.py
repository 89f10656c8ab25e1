"""A network together with its optimiser."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from upslope.parts.arrays import Array, Tree
from upslope.parts.networks import Layout

_ADAM = optax.scale_by_adam()
LARGEST_VECTOR = 100_000  # weights


class Learner(eqx.Module):
    """Weights trained by Adam.

    A small network's are kept as one vector: a step and a target update are then one kernel each, not one a layer,
    which shortens compiling and leaves few arrays to pass to each call. A large one's would cost too much to copy
    in and out of a vector.
    """

    weights: Tree
    adam: Any
    layout: Layout | None = eqx.field(static=True)

    @classmethod
    def of(cls, network: Tree) -> "Learner":
        large = sum(np.size(leaf) for leaf in jax.tree.leaves(network)) > LARGEST_VECTOR
        layout, weights = (None, network) if large else Layout.of(network)
        zeros = jax.tree.map(np.zeros_like, weights)
        return cls(weights, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros), layout)

    @property
    def network(self) -> Tree:
        return self.using(self.weights)

    @property
    def updates(self) -> Array:
        return self.adam.count

    def using(self, weights: Tree) -> Tree:
        """The same network with other weights, such as a target's."""
        return self.layout.unpack(weights) if self.layout else weights

    def descend(self, gradient: Tree, learning_rate: float, longest: float | None = None) -> "Learner":
        """One step. A gradient whose length is over `longest` is first shortened to that."""
        gradient = self.layout.pack(gradient) if self.layout else gradient
        if longest is not None:
            length = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)))
            gradient = jax.tree.map(lambda leaf: leaf * jnp.minimum(1, longest / (length + 1e-12)), gradient)
        direction, adam = _ADAM.update(gradient, self.adam)
        return Learner(jax.tree.map(lambda w, d: w - learning_rate * d, self.weights, direction), adam, self.layout)

    def minimise(self, loss: Callable[[Tree], Array], learning_rate: float) -> tuple["Learner", Array]:
        """One step down `loss(network)`; also returns the loss before the step."""
        value, gradient = jax.value_and_grad(loss)(self.network)
        return self.descend(gradient, learning_rate), value

    def pull(self, target: Tree, rate: float) -> Tree:
        """Polyak averaging: `target` moved the fraction `rate` of the way to these weights."""
        return jax.tree.map(lambda old, new: old + rate * (new - old), target, self.weights)
