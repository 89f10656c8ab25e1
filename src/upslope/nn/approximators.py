"""Differentiable functions of the state, behind one interface, so that one update rule serves them all.

The deterministic policy gradient paper needs only three things of a function f with weights θ: its output,
and the two products with its Jacobian G = ∇θ f. G itself is never formed, so a step costs O(weights).
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Scalar
from upslope.nn.layers import Dense, Lookup, Network, Tiles, forward
from upslope.nn.params import WeightLayout

# A dense step moves every state's output, where a tile's moves only its neighbours'.
DENSE_CAUTION = 20


class Linearisation(NamedTuple):
    """A function at one input: its output, and the products with its Jacobian G there."""

    output: Array
    jvp: Callable[[Array], Array]  # d ↦ Gᵀd, for a direction d among the weights
    add_gradient: Callable[[Array, Array], Array]  # (weights, c) ↦ weights + Gc, for a vector c among the outputs
    step_divisor: Scalar  # of a step size, so that it means the same for any features


class TileFunction(eqx.Module):
    """Linear in tile-coded features. It reads and writes only the active rows."""

    linear = True

    def layers(self, weights: Array) -> Network:
        return (Lookup(weights),)

    def at(self, weights: Array, active: Array) -> Linearisation:
        def add(into: Array, c: Array) -> Array:
            rows = jnp.broadcast_to(len(active) ** -0.5 * c, (len(active), len(c)))
            return jnp.asarray(into).at[active].add(rows, mode="promise_in_bounds")

        return Linearisation(Lookup(weights)(active), lambda direction: Lookup(direction)(active), add, 1.0)


class NetworkFunction(eqx.Module):
    """Any network, with its weights as one vector. One Dense layer makes it linear in its features."""

    layout: WeightLayout = eqx.field(static=True)
    linear: bool = eqx.field(static=True)
    normalise: bool = eqx.field(static=True)

    @classmethod
    def of(cls, network: Network, normalise: bool) -> tuple[NetworkFunction, Array]:
        layout = WeightLayout.of(network)
        return cls(layout, len(network) == 1 and isinstance(network[0], Dense), normalise), layout.pack(network)

    def layers(self, weights: Array) -> Network:
        return self.layout.unpack(weights)

    def at(self, weights: Array, x: Array) -> Linearisation:
        output, jvp = jax.linearize(lambda network: forward(network, x), self.layers(weights))
        vjp = jax.linear_transpose(jvp, self.layers(weights))

        def gradient(c: Array) -> Array:
            return self.layout.pack(vjp(c.astype(output.dtype))[0])

        # The squared length of an output's gradient: for binary features, the number that are active.
        size = (
            DENSE_CAUTION * (1 + (gradient(jnp.ones_like(output)) ** 2).sum() / len(output)) if self.normalise else 1.0
        )
        return Linearisation(
            output, lambda direction: jvp(self.layers(direction)), lambda into, c: into + gradient(c), size
        )


def tile_coding(low: Array, high: Array, tilings: int, tiles: int, table_size: int, rng: np.random.Generator) -> Tiles:
    """Randomly offset grids over a box. If they would need more than half of `table_size` rows, all are hashed."""
    size, side = len(low), tiles + 1  # an offset grid needs one more tile to cover the box
    direct = tilings * side**size if 2 * tilings * side**size <= table_size else 0
    strata = rng.permuted(np.tile(np.arange(tilings), (size, 1)), axis=1).T
    return Tiles(
        low=low.astype(np.float32),
        density=(tiles / np.where(high > low, high - low, 1)).astype(np.float32),
        offsets=((strata + rng.uniform(0, 0.99, (tilings, size))) / tilings).astype(np.float32),
        side=np.array(side if direct else 0, np.uint32),
        strides=np.array([side**i if direct else 0 for i in range(size)], np.uint32),
        starts=(np.arange(tilings) * (direct // tilings)).astype(np.uint32),
        mixers=rng.integers(2**32, size=(tilings, size + 1), dtype=np.uint32) | 1,
        direct=np.array(direct, np.uint32),
        hashed=np.array(min(max(direct, 1024), table_size - direct) if direct else table_size, np.uint32),
    )
