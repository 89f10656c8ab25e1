"""A network together with its optimiser."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Tree
from upslope.nn.networks import WeightLayout

LARGEST_VECTOR = 100_000  # weights
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Adam(NamedTuple):
    """The moments of Kingma and Ba, "Adam: A Method for Stochastic Optimization" (2015)."""

    steps: Array
    mean: Tree
    square: Tree


class TrainState(eqx.Module):
    """Weights trained by Adam.

    A small network's are kept as one vector: a step and a target update are then one kernel each, not one a layer,
    which shortens compiling and leaves few arrays to pass to each call. A large one's would cost too much to copy
    in and out of a vector.
    """

    weights: Tree
    adam: Adam
    layout: WeightLayout | None = eqx.field(static=True)

    @classmethod
    def of(cls, network: Tree) -> "TrainState":
        large = sum(np.size(leaf) for leaf in jax.tree.leaves(network)) > LARGEST_VECTOR
        layout, weights = (None, network) if large else WeightLayout.of(network)
        zeros = jax.tree.map(np.zeros_like, weights)
        return cls(weights, Adam(np.zeros((), np.int32), zeros, zeros), layout)

    @property
    def network(self) -> Tree:
        return self.using(self.weights)

    @property
    def updates(self) -> Array:
        return self.adam.steps

    def using(self, weights: Tree) -> Tree:
        """The same network with other weights, such as a target's."""
        return self.layout.unpack(weights) if self.layout else weights

    def descend(self, gradient: Tree, learning_rate: float, longest: Array | None = None) -> "TrainState":
        """One step. A gradient whose length is over `longest` is first shortened to that."""
        gradient = self.layout.pack(gradient) if self.layout else gradient
        if longest is not None:
            length = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)))
            gradient = jax.tree.map(lambda leaf: leaf * jnp.minimum(1, longest / (length + 1e-12)), gradient)
        steps = self.adam.steps + 1
        mean = jax.tree.map(lambda old, g: BETA_1 * old + (1 - BETA_1) * g, self.adam.mean, gradient)
        square = jax.tree.map(lambda old, g: BETA_2 * old + (1 - BETA_2) * g * g, self.adam.square, gradient)
        # The paper's faster order: the corrections for bias are two scalars, which leaves one division a weight.
        first, second = -jnp.expm1(steps * np.log([BETA_1, BETA_2]).astype(np.float32))
        rate, floor = learning_rate * jnp.sqrt(second) / first, EPSILON * jnp.sqrt(second)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + floor), self.weights, mean, square)
        return TrainState(weights, Adam(steps, mean, square), self.layout)

    def minimise(
        self, loss: Callable[[Tree], Array], learning_rate: float, longest: Array | None = None
    ) -> tuple["TrainState", Array]:
        """One step down `loss(network)`; also returns the loss before the step."""
        value, gradient = jax.value_and_grad(loss)(self.network)
        return self.descend(gradient, learning_rate, longest), value

    def every(self, period: int, change: Callable[[Tree], Tree], state: Tree) -> Tree:
        """`change(state)` if the number of updates so far is a multiple of `period`, and otherwise `state`."""
        if period == 1:
            return change(state)
        # A loop that runs once or not at all updates in place, where `lax.cond` copies every weight.
        return jax.lax.fori_loop(0, (self.updates % period == 0).astype(np.int32), lambda _, old: change(old), state)

    def pull(self, target: Tree, rate: Array) -> Tree:
        """Polyak averaging: `target` moved the fraction `rate` of the way to these weights."""
        return jax.tree.map(lambda old, new: old + rate * (new - old), target, self.weights)
