"""Going along a rollout, and the sums of its rewards: returns, TD errors and advantages."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from upslope.common.arrays import Array, Scalar, Tree
from upslope.data.transition import Transition


def for_each_step(rollout: Transition, take: Callable[[int | Array, int | Array, Tree], Tree], state: Tree) -> Tree:
    """Pass `state` through `take(row, environment, state)` for each real step, in order."""
    length, num_envs = rollout.reward.shape
    if length == num_envs == 1:
        return take(0, 0, state)
    if num_envs == 1:  # only a vector of several environments has gaps
        return jax.lax.fori_loop(0, length, lambda row, state: take(row, 0, state), state)
    rows, envs = jnp.nonzero(rollout.real, size=length * num_envs)
    return jax.lax.fori_loop(0, rollout.real.sum(), lambda i, state: take(rows[i], envs[i], state), state)


def continues(episode_step: Int[Array, "time envs"]) -> Bool[Array, "time envs"]:
    """Whether each step is followed, within the rollout, by the next of its episode."""
    return jnp.concatenate([episode_step[1:] > 0, jnp.zeros_like(episode_step[:1], bool)])


def discounted_sums(
    terms: Float[Array, "time envs"], continues: Bool[Array, "time envs"], decay: Scalar
) -> Float[Array, "time envs"]:
    """Σₖ decayᵏ termₜ₊ₖ, to the end of the episode or of the rollout."""

    def back(later: jax.Array, now: tuple[Array, Array]) -> tuple[jax.Array, jax.Array]:
        term, goes_on = now
        total = jnp.where(goes_on, decay * later, 0) + term
        return total, total

    _, sums = jax.lax.scan(back, jnp.zeros_like(terms[0]), (terms, continues), reverse=True)
    return sums


def td_errors(
    reward: Float[Array, "time envs"],
    value: Float[Array, "time envs"],
    next_value: Float[Array, "time envs"],
    terminated: Bool[Array, "time envs"],
    discount: Scalar,
) -> Float[Array, "time envs"]:
    """δ = r + γV(s′) − V(s). A time limit keeps its bootstrap."""
    return reward + jnp.where(terminated, 0, discount * next_value) - value


def generalised_advantages(
    rollout: Transition,
    value: Float[Array, "time envs"],
    next_value: Float[Array, "time envs"],
    discount: Scalar,
    trace_decay: Scalar,
) -> Float[Array, "time envs"]:
    """Âₜ = Σₖ (γλ)ᵏ δₜ₊ₖ, to the end of the episode or of the rollout: Schulman et al. 2016, equation 16."""
    errors = td_errors(rollout.reward, value, next_value, rollout.terminated, discount)
    return discounted_sums(errors, continues(rollout.episode_step), discount * trace_decay)
