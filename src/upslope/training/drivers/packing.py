"""A learner's state in few arrays. Each one that crosses a compiled call costs microseconds, however small it is."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import xla_metadata_call

from upslope.common.arrays import Array, Tree

LARGEST_PACKED = 16  # numbers


class Packed(NamedTuple):
    small: Array  # the small float32 arrays, end to end
    others: list[Array]


class Packing(NamedTuple):
    structure: Any
    shapes: tuple[tuple[int, ...] | None, ...]  # of each small array, with None for each of the others

    @classmethod
    def of(cls, tree: Tree) -> Packing:
        arrays, structure = jax.tree.flatten(tree)
        shapes = (x.shape if x.dtype == np.float32 and x.size <= LARGEST_PACKED else None for x in arrays)
        return cls(structure, tuple(shapes))

    def pack(self, tree: Tree, xp: Any = jnp) -> Packed:
        pairs = list(zip(jax.tree.leaves(tree), self.shapes, strict=True))
        small = [xp.asarray(x).reshape(math.prod(shape)) for x, shape in pairs if shape is not None]
        return Packed(xp.concatenate([np.zeros(0, np.float32), *small]), [x for x, shape in pairs if shape is None])

    def unpack(self, packed: Packed) -> Tree:
        vector, others = packed.small, iter(packed.others)
        split = self._split
        if not isinstance(vector, np.ndarray) and getattr(jax.config.jax_default_device, "platform", None) == "cpu":
            # One kernel, and not one for each slice. This is no way to join sums: XLA fails on a large one.
            split = xla_metadata_call(split, xla_cpu_small_call=True, inlineable=False)
        small = iter(split(vector))
        return self.structure.unflatten([next(others if shape is None else small) for shape in self.shapes])

    def _split(self, vector: Array) -> list[Array]:
        arrays, start = [], 0
        for shape in self.shapes:
            if shape is not None:
                end = start + math.prod(shape)
                arrays.append(vector[start:end].reshape(shape))
                start = end
        return arrays
