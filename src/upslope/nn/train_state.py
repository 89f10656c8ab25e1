"""A network together with its optimiser."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Scalar, Tree, scalar
from upslope.nn.params import Params
from upslope.storage.names import stored_as

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


@stored_as("weights", "adam_mean", "adam_square", "updates", "loss")
class TrainState(NamedTuple):
    """Weights that are trained by Adam (Kingma and Ba 2015)."""

    params: Params
    gradient_mean: Params
    gradient_square: Params
    updates: Array  # so far
    loss: Array  # before the latest update

    @classmethod
    def of(cls, network: Tree) -> TrainState:
        """For a network in NumPy, before its first update."""
        params = Params.of(network)
        zeros = jax.tree.map(np.zeros_like, params)
        return cls(params, zeros, zeros, np.zeros((), np.int32), scalar(0))

    @property
    def network(self) -> Tree:
        return self.params.network

    def minimise(
        self, loss: Callable[[Tree], Array], learning_rate: Scalar, max_norm: Scalar | None = None
    ) -> TrainState:
        """One step down `loss(network)`. A gradient that is longer than `max_norm` is first shortened to that."""
        return self.minimise_with_aux(lambda network: (loss(network), None), learning_rate, max_norm)[0]

    def minimise_with_aux(
        self, loss: Callable[[Tree], tuple[Array, Tree]], learning_rate: Scalar, max_norm: Scalar | None = None
    ) -> tuple[TrainState, Tree]:
        """The same, for a function that returns its loss and something more."""
        (value, aux), gradient = jax.value_and_grad(loss, has_aux=True)(self.network)
        return self.descend(gradient, learning_rate, max_norm)._replace(loss=value), aux

    def descend(self, gradient: Tree, learning_rate: Scalar, max_norm: Scalar | None = None) -> TrainState:
        """One step against a gradient that has the network's shape."""
        packed = self.params.repacked(gradient)
        return self._adam_step(packed if max_norm is None else _clip_by_global_norm(packed, max_norm), learning_rate)

    def _adam_step(self, gradient: Params, learning_rate: Scalar) -> TrainState:
        # In the paper's faster order, the corrections for bias are two scalars, which leaves one division a weight.
        # Optax's step makes three, and takes 1.3 to 1.7 times as long on JAX 0.12. Importing it takes 0.1 s too.
        updates = self.updates + 1
        mean = jax.tree.map(lambda old, g: BETA_1 * old + (1 - BETA_1) * g, self.gradient_mean, gradient)
        square = jax.tree.map(lambda old, g: BETA_2 * old + (1 - BETA_2) * g * g, self.gradient_square, gradient)
        first, second = -jnp.expm1(updates * np.log([BETA_1, BETA_2]).astype(np.float32))  # each is 1 − βᵗ
        rate, floor = learning_rate * jnp.sqrt(second) / first, EPSILON * jnp.sqrt(second)
        params = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + floor), self.params, mean, square)
        return TrainState(params, mean, square, updates, self.loss)


def length(gradient: Tree) -> Array:
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)))


def _clip_by_global_norm(gradient: Params, max_norm: Scalar) -> Params:
    norm = length(gradient)
    return jax.tree.map(lambda leaf: leaf * jnp.minimum(1, max_norm / (norm + 1e-12)), gradient)


def soft_update(target: Params, source: Params, rate: Scalar) -> Params:
    """Polyak averaging: θ′ ← τθ + (1 − τ)θ′."""
    return jax.tree.map(lambda old, new: old + rate * (new - old), target, source)


def periodically[State](period: int, count: Array, change: Callable[[State], State], state: State) -> State:
    """`change(state)` if `count` is a multiple of `period`, and otherwise `state`."""
    if period == 1:
        return change(state)
    # A loop that runs once or not at all updates in place, where `lax.cond` copies every weight.
    due = (count % period == 0).astype(np.int32)
    return jax.lax.fori_loop(0, due, lambda _, old: change(old), state)
