"""A gymnax environment as a compiled one of ours."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.envs.base import Env
from upslope.errors import UpslopeError
from upslope.parts.arrays import Array, Tree


class Gymnax(Env):
    """gymnax reports a time limit as an ending. So its limit is lifted, and ours takes its place."""

    env: Any = eqx.field(static=True)
    parameters: Tree
    max_episode_steps: int | None = eqx.field(static=True)

    def __init__(self, env: Any, parameters: Any = None) -> None:
        parameters = env.default_params if parameters is None else parameters
        limit = getattr(parameters, "max_steps_in_episode", None)
        self.env, self.max_episode_steps = env, None if limit is None else int(limit)
        self.parameters = parameters if limit is None else parameters.replace(max_steps_in_episode=2**31 - 1)

    @property
    def observation_space(self) -> spaces.Space[Any]:
        # Many of its environments state a shape that is not their observations'.
        shape = jax.eval_shape(self.reset, jax.random.key(0))[0].shape
        stated = _converted(self.env.observation_space(self.parameters))
        return stated if stated.shape == shape else spaces.Box(-np.inf, np.inf, shape)

    @property
    def action_space(self) -> spaces.Space[Any]:
        return _converted(self.env.action_space(self.parameters))

    def reset(self, key: Array) -> Tree:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), self.env.reset_env(key, self.parameters))

    def step(self, state: Tree, action: Array, key: Array) -> tuple[Tree, Array, Array]:
        obs, inner, reward, done, _ = self.env.step_env(key, state[1], action, self.parameters)
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype).reshape(old.shape), (obs, inner), state)
        return after, reward, done

    def observe(self, state: Tree) -> Array:
        return state[0]


def _converted(space: Any) -> spaces.Space[Any]:
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    if not hasattr(space, "low"):
        raise UpslopeError(f"A gymnax environment's spaces must be Box or Discrete, not {type(space).__name__}.")
    shape = tuple(np.ravel(space.shape))
    return spaces.Box(*(np.broadcast_to(np.asarray(end, np.float32), shape) for end in (space.low, space.high)))


def make(name: str, **parameters: Any) -> Gymnax:
    try:
        import gymnax
    except ImportError:
        raise UpslopeError(f"gymnax/{name} needs a package that is missing: pip install gymnax") from None
    try:
        env, defaults = gymnax.make(name)
        return Gymnax(env, defaults.replace(**parameters))
    except (ValueError, TypeError) as error:
        raise UpslopeError(f"Cannot build gymnax/{name}: {error}") from None
