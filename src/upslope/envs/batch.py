"""A row of compiled environments, with time limits and resets: the one place where those are written."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from upslope.envs.base import Env
from upslope.errors import EnvError
from upslope.parts.arrays import Array, Tree
from upslope.parts.spaces import Actions
from upslope.parts.transition import Transition


class Row(NamedTuple):
    states: Tree
    obs: Array
    age: Array


def _observe(env: Env, states: Tree) -> Array:
    obs = jax.vmap(env.observe)(states)
    if obs.shape[1:] != env.observation_space.shape:
        raise EnvError(f"The observation has shape {obs.shape[1:]}, but its space is {env.observation_space}.")
    return obs.reshape(len(obs), -1).astype(jnp.float32)


def reset(env: Env, keys: Array) -> Row:
    states = jax.vmap(env.reset)(keys)
    return Row(states, _observe(env, states), jnp.zeros(len(keys), jnp.int32))


def step(env: Env, actions: Actions, row: Row, action: Array, keys: Array) -> tuple[Row, Transition]:
    """Advance every environment, with one key each. The row that comes back is not yet reset."""

    def one(state: Tree, action: Array, key: Array) -> tuple[Tree, Array, Array]:
        state, reward, terminated = env.step(state, actions.decode(action), key)
        return state, jnp.asarray(reward, jnp.float32).reshape(()), jnp.asarray(terminated, bool).reshape(())

    states, reward, terminated = jax.vmap(one)(row.states, action, keys)
    after = Row(states, _observe(env, states), row.age + 1)
    truncated = after.age == (env.max_episode_steps or -1)
    return after, Transition(row.obs, action, reward, after.obs, terminated, truncated, row.age)


def restart(env: Env, row: Row, ended: Array, keys: Array) -> Row:
    """Begin a new episode wherever one ended."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(ended.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    return jax.tree.map(choose, reset(env, keys), row)
