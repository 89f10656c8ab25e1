"""Code that runs on NumPy and JAX arrays alike.

One compiled call costs more than a small network's whole forward pass in NumPy. So layers, codecs and
`Agent.act` ask their input which library it belongs to, and are written once for both.
"""

import math
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""

Tree: TypeAlias = Any
"""Arrays nested in tuples, dicts and modules."""


def library(x: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever `x` belongs to."""
    return np if type(x) is np.ndarray else x.__array_namespace__()


def all_finite(x: Array) -> bool:
    """For float32 NumPy arrays. On a short one, Python's own sum takes a third of the time of any NumPy call."""
    if x.ndim == 1 and x.size < 32:
        return math.isfinite(sum(x.tolist()))
    return np.count_nonzero(np.isfinite(x)) == x.size


def clip(x: Array, low: Array, high: Array) -> Array:
    # numpy.clip spends several microseconds on its arguments.
    xp = library(x)
    return xp.minimum(xp.maximum(x, low), high)


def computed_once(x: Tree) -> Tree:
    """Stops XLA from repeating the work behind `x` in each of its uses."""
    if isinstance(x, np.ndarray):
        return x
    import jax

    return jax.lax.optimization_barrier(x)
