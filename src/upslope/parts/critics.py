"""Action-value networks whose outputs span many orders of magnitude."""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.parts.arrays import Array, Tree
from upslope.parts.layers import Expand, Network, forward

KNEE = np.float32(os.environ.get("VKNEE", 2.0))
LARGEST_ERROR = float(os.environ.get("VCLIP", 5.0))
STACK = int(os.environ.get("STACK", 0))


def together(networks: list[Network]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *networks) if STACK else tuple(networks)


def first(critics: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf[:1], critics) if STACK else critics[:1]


def single(critics: Tree) -> Network:
    return jax.tree.map(lambda leaf: leaf[0], critics) if STACK else critics[0]


class Estimate(NamedTuple):
    q: Array
    slope: Array


def estimate(critics: Tree, obs: Array, action: Array, wide: bool) -> Estimate:
    x = jnp.concatenate([obs, action], -1)
    if STACK:
        n = len(jax.tree.leaves(critics)[0])
        z = jax.vmap(forward)(critics, jnp.stack([x] * n))[..., 0]
    else:
        z = jnp.stack([forward(critic, x)[:, 0] for critic in critics])
    if not wide:
        return Estimate(z, jnp.ones_like(z))
    z = z + jax.lax.stop_gradient(jnp.clip(z, -70 * KNEE, 70 * KNEE) - z)
    return Estimate(Expand(KNEE)(z), jax.lax.stop_gradient(jnp.cosh(z / KNEE)))


def regression_loss(found: Estimate, target: Array, wide: bool) -> Array:
    error = (found.q - target[None]) / found.slope
    if not wide:
        return (error**2).mean(1).sum()
    pull = jax.lax.stop_gradient(jnp.clip(error, -LARGEST_ERROR, LARGEST_ERROR))
    return (pull * (2 * error - pull)).mean(1).sum()
