"""SOAP: Adam in the eigenvectors of each layer's gradients (Vyas et al. 2024, "Improving and Stabilizing Shampoo").

A controller's inputs are nearly copies of each other, and what matters lies in their small differences. Adam scales
each weight alone, and so crawls along those. An update costs more than Adam's, but far less than a rollout.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Scalar
from upslope.nn.layers import Dense, Network
from upslope.nn.train_state import EPSILON
from upslope.storage.names import stored_as

BETA_1, BETA_2 = 0.9, 0.99
DAMPING = 1e-4  # of the mean square gradient; no direction is magnified over 100 times
REFRESH = 10  # updates for which eigenvectors are kept, but for the first few
WIDEST = 1_024  # a wider side keeps its own axes, since eigenvectors take cubic time


@stored_as("covariance", "vectors")
class Side(NamedTuple):
    """How gradients vary along a layer's inputs, or along its outputs."""

    covariance: Array | None
    vectors: Array | None

    @classmethod
    def empty(cls, width: int) -> Side:
        if width > WIDEST:
            return cls(None, None)
        return cls(np.zeros((width, width), np.float32), np.eye(width, dtype=np.float32))

    def update(self, rows: Array, refresh: Array) -> Side:
        if self.covariance is None:
            return self
        covariance = BETA_2 * self.covariance + (1 - BETA_2) * rows.T @ rows
        return Side(covariance, jax.lax.cond(refresh, lambda: jnp.linalg.eigh(covariance)[1], lambda: self.vectors))

    def into(self, rows: Array) -> Array:
        return rows if self.vectors is None else rows @ self.vectors

    def out_of(self, rows: Array) -> Array:
        return rows if self.vectors is None else rows @ self.vectors.T


@stored_as("mean", "square", "inputs", "outputs")
class LayerMoments(NamedTuple):
    """Of the gradient of one layer's matrix, whose last row is its bias."""

    mean: Array
    square: Array  # along the eigenvectors
    inputs: Side
    outputs: Side

    @classmethod
    def empty(cls, layer: Dense) -> LayerMoments:
        inputs, outputs = len(layer.weight) + 1, len(layer.bias)
        zeros = np.zeros((inputs, outputs), np.float32)
        return cls(zeros, zeros, Side.empty(inputs), Side.empty(outputs))

    def step(self, gradients: Array, updates: Array) -> tuple[LayerMoments, Array]:
        refresh, (_, height, width) = (updates < REFRESH // 2) | (updates % REFRESH == 0), gradients.shape
        inputs = self.inputs.update(gradients.mT.reshape(-1, height), refresh)
        outputs = self.outputs.update(gradients.reshape(-1, width), refresh)

        def rotated(matrix: Array) -> Array:
            return inputs.into(outputs.into(matrix).T).T

        gradient = gradients.mean(0)
        mean = BETA_1 * self.mean + (1 - BETA_1) * gradient
        square = BETA_2 * self.square + (1 - BETA_2) * rotated(gradient) ** 2
        spread = jnp.sqrt((square + DAMPING * square.mean()) / (1 - BETA_2**updates)) + EPSILON
        direction = rotated(mean) / (1 - BETA_1**updates) / spread
        return LayerMoments(mean, square, inputs, outputs), inputs.out_of(outputs.out_of(direction).T).T


@stored_as("network", "moments", "updates")
class Soap(NamedTuple):
    """A network whose weights are all in Dense layers, together with its optimiser."""

    network: Network
    moments: list[LayerMoments]
    updates: Array  # so far

    @classmethod
    def of(cls, network: Network) -> Soap:
        return cls(network, list(map(LayerMoments.empty, _layers(network)[0])), np.zeros((), np.int32))

    def minimise(self, loss: Callable[[Network], Array], learning_rate: Scalar) -> tuple[Soap, Array]:
        """One step down `loss(network)`. Also returns its value before."""
        value, gradient = jax.value_and_grad(loss)(self.network)
        return self.ascend(jax.tree.map(lambda leaf: -leaf[None], gradient), learning_rate), value

    def ascend(self, gradients: Network, learning_rate: Scalar) -> Soap:
        """One step up the mean of several gradients, which lie along a first axis."""
        (layers, structure), updates = _layers(self.network), self.updates + 1
        moments, moved = [], []
        for layer, before, (weight, bias) in zip(layers, self.moments, _layers(gradients)[0], strict=True):
            after, direction = before.step(jnp.concatenate([weight, bias[:, None]], 1), updates)
            moments.append(after)
            moved.append(
                Dense(layer.weight + learning_rate * direction[:-1], layer.bias + learning_rate * direction[-1])
            )
        return Soap(structure.unflatten(moved), moments, updates)


def _layers(network: Network) -> tuple[list[Dense], Any]:
    return jax.tree.flatten(network, is_leaf=lambda node: isinstance(node, Dense))
