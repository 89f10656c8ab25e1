"""Evaluation episodes on a compiled environment, side by side."""

import jax
import jax.numpy as jnp
import numpy as np

from upslope.envs.base import Env
from upslope.envs.batch import Batched, Row
from upslope.errors import EnvError
from upslope.parts.actions import Actions
from upslope.parts.arrays import Array
from upslope.parts.layers import Network, forward
from upslope.parts.observations import Observations
from upslope.policy.policy import Policy
from upslope.training import compiling, streams
from upslope.training.streams import Purpose

Outcome = tuple[Array, Array, Array]  # each episode's return and length, and whether it ended


def episodes(
    network: Network,
    frozen: compiling.Frozen,
    codecs: tuple[Observations, Actions],
    keys: Array,
    count: int,
    cap: Array,
) -> Outcome:
    """One episode in each of `count` environments, so that short episodes are not over-counted."""
    envs = Batched(frozen.thaw(), *codecs)
    episode_keys = jax.vmap(lambda i: streams.key(keys, Purpose.EVALUATION, i))(jnp.arange(count, dtype=jnp.int32))

    def keys_at(tick: Array) -> Array:
        return jax.vmap(jax.random.fold_in, (0, None))(episode_keys, tick)

    def step(carry: tuple[Array, Row, Outcome]) -> tuple[Array, Row, Outcome]:
        tick, row, (returns, lengths, ended) = carry
        row, taken = envs.step(row, forward(network, row.obs), keys_at(tick + 1))
        returns += jnp.where(ended, 0, taken.reward)
        return tick + 1, row, (returns, lengths + ~ended, ended | taken.terminated | taken.truncated)

    nothing = (jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32), jnp.zeros(count, bool))
    start = (jnp.int32(0), envs.reset(keys_at(0)), nothing)
    return jax.lax.while_loop(lambda carry: (carry[0] < cap) & ~carry[2][2].all(), step, start)[2]


_episodes = compiling.jit(static_argnames="count")(episodes)


def play(policy: Policy, env: Env, count: int, seed: int, cap: int) -> Outcome:
    with compiling.disk_cache():
        outcome = _episodes(
            policy.network,
            compiling.Frozen.of(env),
            (policy.observations, policy.actions),
            streams.key_data(seed),
            count,
            np.int32(cap),
        )
    returns, lengths, ended = jax.device_get(outcome)
    if not np.isfinite(returns).all():
        raise EnvError(f"The return is not finite in evaluation episode {np.argmin(np.isfinite(returns)) + 1}.")
    return returns.astype(float), lengths, ended
