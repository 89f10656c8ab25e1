"""A network together with its optimiser."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from upslope.parts.arrays import Array, Tree

_ADAM = optax.scale_by_adam()


class Learner(eqx.Module):
    """Weights trained by Adam.

    They are kept as one vector: a step and a target update are then one kernel each, not one a layer,
    which shortens compiling and leaves few arrays to pass to each call.
    """

    weights: Array
    adam: Any
    structure: Any = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, network: Tree) -> "Learner":
        leaves, structure = jax.tree.flatten(network)
        weights = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=np.float32)
        adam = optax.ScaleByAdamState(np.zeros((), np.int32), np.zeros_like(weights), np.zeros_like(weights))
        return cls(weights, adam, structure, tuple(np.shape(leaf) for leaf in leaves))

    @property
    def network(self) -> Tree:
        return self.using(self.weights)

    @property
    def updates(self) -> Array:
        return self.adam.count

    def using(self, weights: Array) -> Tree:
        """The same network with other weights, such as a target's."""
        leaves, start = [], 0
        for shape in self.shapes:
            leaves.append(weights[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return self.structure.unflatten(leaves)

    def descend(self, gradient: Tree, learning_rate: float) -> "Learner":
        flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])
        direction, adam = _ADAM.update(flat, self.adam)
        return Learner(self.weights - learning_rate * direction, adam, self.structure, self.shapes)

    def minimise(self, loss: Callable[[Tree], Array], learning_rate: float) -> tuple["Learner", Array]:
        """One step down `loss(network)`; also returns the loss before the step."""
        value, gradient = jax.value_and_grad(loss)(self.network)
        return self.descend(gradient, learning_rate), value

    def pull(self, target: Array, rate: float) -> Array:
        """Polyak averaging: `target` moved the fraction `rate` of the way to these weights."""
        return target + rate * (self.weights - target)
