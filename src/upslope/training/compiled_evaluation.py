"""Playing a compiled environment outside training: evaluation episodes side by side, one to film, and timing."""

import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from upslope.envs.base import Env
from upslope.envs.batch import Batched, Row
from upslope.errors import EnvError
from upslope.parts.actions import Actions
from upslope.parts.arrays import Array, Tree
from upslope.parts.layers import Network, forward
from upslope.parts.observations import Observations
from upslope.policy.policy import Policy
from upslope.training import compiling, streams
from upslope.training.streams import Purpose

TIMED_STEPS = 1_000

Outcome = tuple[Array, Array, Array]  # each episode's return and length, and whether it ended


def _keys_at(keys: Array, count: int, tick: Array) -> Array:
    def one(episode: Array) -> Array:
        return jax.random.fold_in(streams.key(keys, Purpose.EVALUATION, episode), tick)

    return jax.vmap(one)(jnp.arange(count, dtype=jnp.int32))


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

    def step(carry: tuple[Array, Row, Outcome]) -> tuple[Array, Row, Outcome]:
        tick, row, (returns, lengths, ended) = carry
        row, taken = envs.step(row, forward(network, row.obs), _keys_at(keys, count, tick + 1))
        returns += jnp.where(ended, 0, taken.reward)
        return tick + 1, row, (returns, lengths + ~ended, ended | taken.terminated | taken.truncated)

    nothing = (jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32), jnp.zeros(count, bool))
    start = (jnp.int32(0), envs.reset(_keys_at(keys, count, 0)), nothing)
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


def first_episode(policy: Policy, env: Env, seed: int, cap: int) -> Iterator[Tree]:
    """The states of the first episode that `play` scores, in NumPy."""
    envs, keys = Batched(env, policy.observations, policy.actions), streams.key_data(seed)

    @jax.jit
    def step(row: Row, tick: Array) -> tuple[Row, Array]:
        row, taken = envs.step(row, forward(jax.device_put(policy.network), row.obs), _keys_at(keys, 1, tick))
        return row, taken.terminated[0] | taken.truncated[0]

    row, ended = jax.jit(lambda: envs.reset(_keys_at(keys, 1, 0)))(), False
    for tick in range(1, cap + 2):
        yield jax.tree.map(lambda x: np.asarray(x)[0], row.states)
        if ended:
            return
        row, ended = step(row, tick)


def step_seconds(env: Env, observations: Observations, actions: Actions) -> float:
    """The time of one random step, with its reset, inside a compiled loop."""
    envs, keys = Batched(env, observations, actions), streams.key_data(0)

    def step(row: Row, tick: Array) -> tuple[Row, Array]:
        output = jax.random.uniform(streams.key(keys, Purpose.ACTING, tick), (1, actions.outputs), minval=-1)
        after, taken = envs.step(row, output, _keys_at(keys, 1, tick))
        return envs.restart(after, taken.terminated | taken.truncated, _keys_at(keys, 1, ~tick)), taken.reward

    ticks = np.arange(1, TIMED_STEPS + 1, dtype=np.int32)
    play = jax.jit(lambda ticks: jax.lax.scan(step, envs.reset(_keys_at(keys, 1, 0)), ticks)).lower(ticks).compile()
    began = time.perf_counter()
    jax.block_until_ready(play(ticks))
    return (time.perf_counter() - began) / TIMED_STEPS
