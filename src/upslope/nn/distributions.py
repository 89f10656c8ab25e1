"""Exploration noise and action distributions. Each takes its random draws, so it is a pure function."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array
from upslope.spaces.actions import Actions

LOG_STD_LIMITS = (-5.0, 2.0)


def uniform_and_normal(bits: Array) -> tuple[Array, Array]:
    """From random 32-bit words: a uniform number within (−1, 1), and the standard normal one of the same rank."""
    uniform = ((bits >> 9).astype(np.float32) + 0.5) * 2**-22 - 1
    return uniform, 2**0.5 * jax.lax.erf_inv(uniform)


def ornstein_uhlenbeck(previous: Array, normal: Array, correlation: float) -> Array:
    """One step of an Ornstein-Uhlenbeck process of unit variance; plain Gaussian noise at correlation 0."""
    if isinstance(correlation, float) and not correlation:  # acting in NumPy, where each operation counts
        return normal
    return correlation * previous + (1 - correlation**2) ** 0.5 * normal


def epsilon_greedy(key: Array, shape: tuple[int, int], epsilon: Array) -> Array:
    """What to add to action values so that the highest is, with chance `epsilon`, that of a random action.

    Otherwise it is too small to do more than break ties at zero.
    """
    uniform = jax.random.uniform(key, (shape[0], shape[1] + 1), jnp.float32, 2**-24)
    return uniform[:, 1:] * jnp.where(uniform[:, :1] < epsilon, 1e30, 1e-25)


def normal_and_gumbel(key: Array, shape: tuple[int, int], reals: int) -> Array:
    """Noise for a stochastic policy's output. The highest of scores plus Gumbel noise is a draw from their softmax."""
    uniform, normal = uniform_and_normal(jax.random.bits(key, shape, jnp.uint32))
    return jnp.where(np.arange(shape[1])[None] < reals, normal, -jnp.log(-jnp.log((uniform + 1) / 2)))


def log_probability_and_entropy(
    actions: Actions, output: Array, log_std: Array, action: Array, action_mask: Array
) -> tuple[Array, Array]:
    """For rows of a policy with independent parts: a Gaussian for each continuous entry, a softmax for each choice."""
    log_prob = entropy = jnp.zeros(len(output), output.dtype)
    reals = actions.reals
    if reals:
        normal = (action[:, :reals] - output[:, :reals]) / jnp.exp(log_std)[None]
        log_prob += gaussian_log_density(normal, log_std[None])
        entropy += (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
    if actions.choices:
        log_all = jax.nn.log_softmax(actions.scores(output, action_mask))  # [rows, choices, options]
        chosen = action[:, reals:, None] == np.arange(log_all.shape[2])[None, None]
        log_prob += jnp.where(chosen, log_all, 0).sum((1, 2))
        entropy -= (jnp.exp(log_all) * log_all).sum((1, 2))
    return log_prob, entropy


def gaussian_log_density(normal: Array, log_std: Array) -> Array:
    """log N(mean + std · normal; mean, std²), summed over the last axis."""
    return (-0.5 * normal**2 - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)
