"""A network together with its optimiser."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import optax

from upslope.common.arrays import Array, Scalar, Tree, scalar
from upslope.nn.params import Params
from upslope.storage.names import stored_as

State = TypeVar("State")


@stored_as("weights", "adam_mean", "adam_square", "updates", "loss")
class TrainState(NamedTuple):
    """Weights that are trained by Adam (Kingma and Ba 2015)."""

    params: Params
    gradient_mean: Params
    gradient_square: Params
    updates: Array  # so far
    loss: Array  # before the latest update

    @classmethod
    def of(cls, network: Tree) -> "TrainState":
        params = Params.of(network)
        zeros = jax.tree.map(np.zeros_like, params)
        return cls(params, zeros, zeros, np.zeros((), np.int32), scalar(0))

    @property
    def network(self) -> Tree:
        return self.params.network

    def minimise(
        self, loss: Callable[[Tree], Array], learning_rate: Scalar, max_norm: Scalar | None = None
    ) -> "TrainState":
        """One step down `loss(network)`. A gradient that is longer than `max_norm` is first shortened to that."""
        return self.minimise_with_aux(lambda network: (loss(network), None), learning_rate, max_norm)[0]

    def minimise_with_aux(
        self, loss: Callable[[Tree], tuple[Array, Tree]], learning_rate: Scalar, max_norm: Scalar | None = None
    ) -> tuple["TrainState", Tree]:
        """The same, for a function that returns its loss and something more."""
        (value, aux), gradient = jax.value_and_grad(loss, has_aux=True)(self.network)
        gradient = self.params.repacked(gradient)
        if max_norm is not None:
            gradient, _ = optax.clip_by_global_norm(max_norm).update(gradient, optax.EmptyState())
        moments = optax.ScaleByAdamState(self.updates, self.gradient_mean, self.gradient_square)
        step, moments = optax.scale_by_adam().update(gradient, moments)
        params = optax.apply_updates(self.params, optax.tree.scale(-learning_rate, step))
        return TrainState(params, moments.mu, moments.nu, moments.count, value), aux


def soft_update(target: Params, source: Params, rate: Scalar) -> Params:
    """Polyak averaging: θ′ ← τθ + (1 − τ)θ′."""
    return optax.incremental_update(source, target, rate)


def periodically(period: int, count: Array, change: Callable[[State], State], state: State) -> State:
    """`change(state)` if `count` is a multiple of `period`, and otherwise `state`."""
    if period == 1:
        return change(state)
    # A loop that runs once or not at all updates in place, where `lax.cond` copies every weight.
    due = (count % period == 0).astype(np.int32)
    return jax.lax.fori_loop(0, due, lambda _, old: change(old), state)
