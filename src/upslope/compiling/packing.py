"""A tree in few arrays. Each one that crosses a compiled call costs microseconds, however small it is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Tree

LARGEST_PACKED = 32  # numbers


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    structure: Any
    kinds: tuple[tuple[Any, tuple[int, ...]] | None, ...]  # each small array's type and shape, and None for the others


class Packed(NamedTuple):
    words: Array  # the small arrays' bits, end to end
    others: list[Array]
    layout: Layout

    @classmethod
    def of(cls, tree: Tree) -> Packed:
        """Inside a compiled call."""
        small, others, layout = _sorted(jax.tree.map(jnp.asarray, tree))
        size = sum(x.size for x in small)
        # XLA makes one kernel of this sum. To concatenate, it would compile one for each array.
        words, start = jnp.zeros(size, np.int32), 0
        for x in small:
            words += jax.lax.pad(x.ravel().view(np.int32), np.int32(0), [(start, size - start - x.size, 0)])
            start += x.size
        return cls(words, others, layout)

    @classmethod
    def on_host(cls, tree: Tree) -> Packed:
        """Outside one. The large arrays stay where they are."""
        small, others, layout = _sorted(tree)
        words = np.concatenate([np.zeros(0, np.int32), *(np.ravel(np.asarray(x)).view(np.int32) for x in small)])
        return cls(words, others, layout)

    def unpacked(self) -> Tree:
        return self.layout.structure.unflatten(self._arrays())

    def _arrays(self) -> Iterator[Array]:
        others, start = iter(self.others), 0
        for kind in self.layout.kinds:
            if kind is None:
                yield next(others)
            else:
                dtype, shape = kind
                end = start + math.prod(shape)
                yield self.words[start:end].view(dtype).reshape(shape)
                start = end


def _sorted(tree: Tree) -> tuple[list[Array], list[Array], Layout]:
    """The small arrays, the others, and where each belongs."""
    arrays, structure = jax.tree.flatten(tree)
    kinds = tuple((x.dtype, x.shape) if x.dtype.itemsize == 4 and x.size <= LARGEST_PACKED else None for x in arrays)
    small = [x for x, kind in zip(arrays, kinds, strict=True) if kind]
    others = [x for x, kind in zip(arrays, kinds, strict=True) if not kind]
    return small, others, Layout(structure, kinds)
