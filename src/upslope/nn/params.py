"""A network's weights, in the form that is quickest to train."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from upslope.common.arrays import Array, Tree, library

LARGEST_VECTOR = 100_000  # weights


@jax.tree_util.register_static
@dataclass(frozen=True)
class WeightLayout:
    """How a network's weights lie in one vector."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, network: Tree) -> WeightLayout:
        leaves, structure = jax.tree.flatten(network)
        return cls(structure, tuple(np.shape(leaf) for leaf in leaves))

    def pack(self, network: Tree) -> Array:
        leaves = [leaf.ravel() for leaf in jax.tree.leaves(network)]
        return library(leaves[0]).concatenate(leaves)

    def unpack(self, vector: Array) -> Tree:
        leaves, start = [], 0
        for shape in self.shapes:
            end = start + math.prod(shape)
            leaves.append(vector[start:end].reshape(shape))
            start = end
        return self.structure.unflatten(leaves)


class Params(NamedTuple):
    """The weights of a network, or of any tree of them. `network` is the thing to call.

    A small network's are kept as one vector. A gradient step and a soft update are then one kernel each, not one a
    layer, which shortens compiling and leaves few arrays to pass to each call. A large one's would cost too much to
    copy in and out of a vector.
    """

    values: Tree
    layout: WeightLayout | None

    @classmethod
    def of(cls, network: Tree) -> Params:
        """A copy of a network's weights."""
        small = sum(np.size(leaf) for leaf in jax.tree.leaves(network)) <= LARGEST_VECTOR
        return cls(None, WeightLayout.of(network) if small else None).repacked(network)

    @property
    def network(self) -> Tree:
        return self.unpacked()

    def unpacked(self) -> Tree:
        return self.layout.unpack(self.values) if self.layout else self.values

    def repacked(self, arrays: Tree) -> Params:
        """Other numbers in the network's shape, such as its gradient, kept as these are."""
        return Params(self.layout.pack(arrays) if self.layout else arrays, self.layout)
