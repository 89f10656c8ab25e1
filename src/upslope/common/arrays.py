"""Code that runs on NumPy and JAX arrays alike.

One compiled call costs more than a small network's whole forward pass in NumPy. So layers, codecs and
`Agent.act` ask their input which library it belongs to, and are written once for both.
"""

import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

type NumpyArray = np.ndarray[Any, np.dtype[Any]]

if TYPE_CHECKING:
    import jax

    type Array = NumpyArray | jax.Array
    """Of either library. A state is NumPy's when it is made or stored, and JAX's while it is trained."""
else:
    Array = np.ndarray  # a saved policy runs without JAX


type Scalar = float | Array
"""An agent's float settings are Python's numbers outside a compiled function, and arrays inside one."""

type Tree = Any
"""Arrays nested in tuples, dicts and modules, in a structure that the code at hand need not know."""


def library(x: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever `x` belongs to."""
    return np if type(x) is np.ndarray else x.__array_namespace__()


def scalar(value: float) -> NumpyArray:
    return np.array(value, np.float32)


def row(vector: Array, like: Array) -> Array:
    """`vector` with leading axes of length one, up to the rank of `like`."""
    return vector if like.ndim == 1 else vector[(None,) * (like.ndim - 1)]


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def all_finite(x: Array) -> bool:
    """For float32 NumPy arrays. On a short one, Python's own sum takes a third of the time of any NumPy call."""
    if x.ndim == 1 and x.size < 32:
        return math.isfinite(sum(x.tolist()))
    return bool(np.count_nonzero(np.isfinite(np.asarray(x))) == x.size)


def clip(x: Array, low: Scalar, high: Scalar) -> Array:
    # numpy.clip spends several microseconds on its arguments.
    xp = library(x)
    return xp.minimum(xp.maximum(x, low), high)


def computed_once(x: Tree) -> Tree:
    """Stops XLA from repeating the work behind `x` in each of its uses."""
    if isinstance(x, np.ndarray):
        return x
    import jax

    return jax.lax.optimization_barrier(x)


def without_gradient[Same](x: Same) -> Same:
    jax = sys.modules.get("jax")  # a saved policy runs without it
    return jax.lax.stop_gradient(x) if jax and isinstance(x, jax.Array) else x
