"""Playing a compiled environment outside training: evaluation episodes side by side, one to film, and timing."""

import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Tree
from upslope.compiling import device, programs, streams
from upslope.compiling.streams import Purpose
from upslope.envs.base import Env
from upslope.envs.vector.compiled import EnvStates
from upslope.errors import EnvError
from upslope.nn.layers import Network, forward
from upslope.policy.policy import Policy
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations

TIMED_STEPS = 1_000

Outcome = tuple[Array, Array, Array]  # each episode's return and length, and whether it ended


def _keys_at(keys: Array, count: int, tick: Array) -> Array:
    def one(episode: Array) -> Array:
        return jax.random.fold_in(streams.key(keys, Purpose.EVALUATION, episode), tick)

    return jax.vmap(one)(jnp.arange(count, dtype=jnp.int32))


def _output(network: Network, row: EnvStates, actions: Actions, keys: Array, tick: Array, sample: bool) -> Array:
    output = forward(network, row.obs)
    if not sample:
        return output
    # The highest of scores plus Gumbel noise is a draw from their softmax.
    draw = jax.vmap(lambda key: jax.random.gumbel(key, (actions.outputs - actions.reals,), jnp.float32))
    return output.at[:, actions.reals :].add(draw(_keys_at(keys, len(output), ~tick)))


def episodes(
    network: Network,
    frozen: programs.Frozen,
    codecs: tuple[Observations, Actions],
    keys: Array,
    count: int,
    cap: Array,
    sample: bool = False,
) -> Outcome:
    """One episode in each of `count` environments, so that short episodes are not over-counted."""
    envs = frozen.batched(*codecs)

    def step(carry: tuple[Array, EnvStates, Array, Outcome]) -> tuple[Array, EnvStates, Array, Outcome]:
        tick, row, excess, (returns, lengths, ended) = carry
        output = _output(network, row, envs.actions, keys, tick + 1, sample)
        row, taken = envs.step(row, output, _keys_at(keys, count, tick + 1))
        # Kahan's sum: plain float32 would lose the small part of each reward beside a large return.
        gain = jnp.where(ended, 0, taken.reward) - excess
        total = returns + gain
        outcome = total, lengths + ~ended, ended | taken.terminated | taken.truncated
        return tick + 1, row, (total - returns) - gain, outcome

    zeros = jnp.zeros(count, jnp.float32)
    nothing = (zeros, jnp.zeros(count, jnp.int32), jnp.zeros(count, bool))
    start = (jnp.int32(0), envs.reset(_keys_at(keys, count, 0)), zeros, nothing)
    return jax.lax.while_loop(lambda carry: (carry[0] < cap) & ~carry[3][2].all(), step, start)[3]


_episodes = programs.jit(static_argnames=("count", "sample"))(episodes)


def play(policy: Policy, env: Env, count: int, seed: int, cap: int, sample: bool = False) -> Outcome:
    with device.on(device.chosen()), programs.disk_cache():
        outcome = _episodes(
            policy.network,
            programs.Frozen.of(env),
            (policy.observations, policy.actions),
            streams.key_data(seed),
            count,
            np.int32(cap),
            sample,
        )
    returns, lengths, ended = jax.device_get(outcome)
    if not np.isfinite(returns).all():
        raise EnvError(f"The return is not finite in evaluation episode {np.argmin(np.isfinite(returns)) + 1}.")
    return returns.astype(float), lengths, ended


def first_episode(policy: Policy, env: Env, seed: int, cap: int, sample: bool = False) -> Iterator[Tree]:
    """The states of the first episode that `play` scores, in NumPy."""
    envs, keys = programs.Frozen.of(env).batched(policy.observations, policy.actions), streams.key_data(seed)

    @jax.jit
    def step(row: EnvStates, tick: Array) -> tuple[EnvStates, Array]:
        output = _output(jax.device_put(policy.network), row, envs.actions, keys, tick, sample)
        row, taken = envs.step(row, output, _keys_at(keys, 1, tick))
        return row, taken.terminated[0] | taken.truncated[0]

    with device.on(device.chosen()):
        row, ended = jax.jit(lambda: envs.reset(_keys_at(keys, 1, 0)))(), False
    for tick in range(1, cap + 2):
        yield jax.tree.map(lambda x: np.asarray(x)[0], row.states)
        if ended:
            return
        with device.on(device.chosen()):
            row, ended = step(row, np.int32(tick))


def step_seconds(env: Env, observations: Observations, actions: Actions) -> float:
    """The time of one random step, with its reset, inside a compiled loop."""
    envs, keys = programs.Frozen.of(env).batched(observations, actions), streams.key_data(0)

    def step(row: EnvStates, tick: Array) -> tuple[EnvStates, Array]:
        output = jax.random.uniform(streams.key(keys, Purpose.ACTING, tick), (1, actions.outputs), minval=-1)
        after, taken = envs.step(row, output, _keys_at(keys, 1, tick))
        return envs.restart(after, taken.terminated | taken.truncated, _keys_at(keys, 1, ~tick)), taken.reward

    ticks = np.arange(1, TIMED_STEPS + 1, dtype=np.int32)
    play = jax.jit(lambda ticks: jax.lax.scan(step, envs.reset(_keys_at(keys, 1, 0)), ticks)).lower(ticks).compile()
    began = time.perf_counter()
    jax.block_until_ready(play(ticks))
    return (time.perf_counter() - began) / TIMED_STEPS
