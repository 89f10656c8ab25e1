"""Going along a rollout, and the sums of its rewards. Arrays have the axes [time, environments]."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from upslope.common.arrays import Array, Tree
from upslope.data.transition import Transition

WITH_BASELINE = ("average", "baseline", "advantage")
ESTIMATORS = ("episode", "to-go", "discounted", *WITH_BASELINE)


def for_each_step(rollout: Transition, take: Callable[[Array, Array, Tree], Tree], state: Tree) -> Tree:
    """Pass `state` through `take(row, environment, state)` for each real step, in order."""
    length, num_envs = rollout.episode_step.shape
    if num_envs == 1:  # only a vector of several environments has gaps
        return take(0, 0, state) if length == 1 else jax.lax.fori_loop(0, length, lambda i, s: take(i, 0, s), state)
    rows, envs = jnp.nonzero(rollout.real, size=length * num_envs)
    return jax.lax.fori_loop(0, rollout.real.sum(), lambda i, state: take(rows[i], envs[i], state), state)


def continues(episode_step: Array) -> Array:
    """Whether each step is followed, within the rollout, by the next of its episode."""
    return jnp.concatenate([episode_step[1:] > 0, jnp.zeros_like(episode_step[:1], bool)])


def to_go(terms: Array, goes_on: Array, decay: Array) -> Array:
    """Σₖ decayᵏ termₜ₊ₖ, to the end of the episode or of the rollout."""

    def back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        total = now[0] + jnp.where(now[1], decay * later, 0)
        return total, total

    return jax.lax.scan(back, jnp.zeros_like(terms[0]), (terms, goes_on), reverse=True)[1]


def td_errors(reward: Array, value: Array, next_value: Array, terminated: Array, discount: Array) -> Array:
    """δ = r + γV(s′) − V(s). A time limit keeps its bootstrap."""
    return reward + jnp.where(terminated, 0, discount * next_value) - value


def psi(estimator: str, reward: Array, episode_step: Array, discount: Array, baseline: Array, td_error: Array) -> Array:
    """The weight Ψₜ in ∇J ≈ Σₜ Ψₜ ∇log π(aₜ|sₜ), for each of the lecture's estimators.

    The first two estimate the gradient of the undiscounted return. The rest customarily drop an outer γᵗ, so they
    weight states by how often they are visited and actions by their discounted value: the gradient of no objective.
    """
    goes_on = continues(episode_step)
    if estimator == "advantage":  # Q − V, where r + γV(s′) stands for Q
        return td_error
    if estimator == "to-go":
        return to_go(reward, goes_on, 1.0)
    if estimator == "episode":  # what is still to come, and what came before
        return to_go(reward, goes_on, 1.0) + to_go(reward[::-1], episode_step[::-1] > 0, 1.0)[::-1] - reward
    discounted = to_go(reward, goes_on, discount)
    return discounted if estimator == "discounted" else discounted - baseline
