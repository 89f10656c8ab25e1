"""Discounting a derivative as it goes back through time."""

import jax
import jax.numpy as jnp

from upslope.common.arrays import Array, Scalar, Tree


def damped(tree: Tree, decay: Scalar) -> Tree:
    return jax.tree.map(lambda x: _damped_array(x, decay) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree)


@jax.custom_vjp
def _damped_array(x: Array, decay: Scalar) -> Array:
    """`x` itself. Its derivative is multiplied by `decay`, and dropped where it is not finite, as that of √0 is not."""
    return x


_damped_array.defvjp(
    lambda x, decay: (x, decay),
    lambda decay, gradient: (jnp.where(jnp.isfinite(gradient), decay * gradient, 0).astype(gradient.dtype), None),
)
