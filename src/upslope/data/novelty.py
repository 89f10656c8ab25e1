"""A bonus for reaching unusual states, while the rewards give little else to go by.

It is the distance to the nearest of some other replayed states, which estimates the entropy of the states visited (Seo
et al. 2021). It needs no network and no memory, and it fades as a place becomes familiar.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from upslope.common.arrays import Array
from upslope.data.units.rewards import NEVER, Rewards

GROUPS, NEIGHBOURS = 2, 128  # the nearest in each group counts
LARGEST = 4.0  # times the mean distance
SPARSE, DENSE = 0.25, 0.5  # the rewards' `evenness`


def need(rewards: Rewards) -> Array:
    """From 0 to 1. Where each step is paid and episodes can end, even a constant reward says what to do."""
    pays_to_survive = (rewards.shortest < NEVER) & (rewards.datum + rewards.moments.mean > rewards.distance.mean)
    return jnp.clip((DENSE - rewards.evenness) / (DENSE - SPARSE), 0, 1) * ~pays_to_survive


def bonus(states: Float[Array, "samples features"]) -> Float[Array, " samples"]:
    """With a mean of zero, so that it makes an episode's end neither better nor worse."""
    others = states[: GROUPS * min(NEIGHBOURS, len(states) // GROUPS)]
    if len(others) < 2 * GROUPS:
        return jnp.zeros(len(states), states.dtype)
    squares = (states**2).sum(-1)[:, None] + (others**2).sum(-1)[None] - 2 * states @ others.T
    squares = jnp.where(jnp.eye(len(states), len(others), dtype=np.bool_), jnp.inf, squares)
    distance = jnp.sqrt(jnp.maximum(squares.reshape(len(states), GROUPS, -1).min(-1), 0)).mean(-1)
    relative = jnp.minimum(distance / (distance.mean() + 1e-3), LARGEST)
    return relative - relative.mean()
