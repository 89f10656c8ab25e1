"""A learner's state in few arrays. Each one that crosses a compiled call costs microseconds, however small it is."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Tree, in_one_kernel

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
        on_host = isinstance(vector, np.ndarray)
        small = iter(self._split(vector) if on_host else in_one_kernel(lambda: self._split(vector)))
        return self.structure.unflatten([next(others if shape is None else small) for shape in self.shapes])

    def _split(self, vector: Array) -> list[Array]:
        arrays, start = [], 0
        for shape in self.shapes:
            if shape is not None:
                end = start + math.prod(shape)
                arrays.append(vector[start:end].reshape(shape))
                start = end
        return arrays
