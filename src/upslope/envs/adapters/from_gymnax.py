"""A gymnax environment as a compiled one of ours."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common.arrays import Tree
from upslope.envs.base import Env, EnvStep
from upslope.errors import UpslopeError

MISSING = "gymnax environments need version 1.1 or later: pip install 'gymnax>=1.1'"


class Gymnax(Env):
    """The state is gymnax's latest observation and its own state."""

    env: Any = eqx.field(static=True)
    wrapped: bool = eqx.field(static=True)  # in something that changes what happens or is seen
    parameters: Tree
    max_episode_steps: int | None = eqx.field(static=True)

    def __init__(self, env: Any, parameters: Any = None) -> None:
        if not hasattr(env, "is_truncated"):  # earlier versions report a time limit as a termination
            raise UpslopeError(MISSING)
        self.env = env
        self.parameters = env.default_params if parameters is None else parameters
        self.wrapped = _is_wrapped(env)
        self.max_episode_steps = int(self.parameters.max_steps_in_episode)

    @property
    def observation_space(self) -> spaces.Space[Any]:
        return _converted(self.env.observation_space(self.parameters))

    @property
    def action_space(self) -> spaces.Space[Any]:
        return _converted(self.env.action_space(self.parameters))

    def reset(self, key: jax.Array) -> Tree:
        # Its states hold Python numbers, whose types would change at the first step.
        reset = self.env.reset if self.wrapped else self.env.reset_env
        start = reset(key, self.parameters)
        after = jax.eval_shape(self._step, start, self.env.action_space(self.parameters).sample(key), key)[0]
        return _cast(start, after)

    def step(self, state: Tree, action: jax.Array, key: jax.Array) -> EnvStep:
        after, reward, terminated = self._step(state, action, key)
        return _cast(after, state), reward, terminated

    def _step(self, state: Tree, action: jax.Array, key: jax.Array) -> EnvStep:
        if self.wrapped:  # wrappers act only through `step`, which also resets
            _, inner, reward, *_, info = self.env.step(key, state[1], action, self.parameters)
            return (info["final_observation"], inner), reward, info["terminated"]
        obs, inner, reward, terminated, _ = self.env.step_env(key, state[1], action, self.parameters)
        return (obs, inner), reward, terminated

    def observe(self, state: Tree) -> Tree:
        return state[0]


def _is_wrapped(env: Any) -> bool:
    """Whether `step_env` and `reset_env` would bypass something. What cannot be applied either way is refused."""
    from gymnax import wrappers
    from gymnax.environments.environment import Environment

    changing = (wrappers.FlattenObservationWrapper, wrappers.StickyActionWrapper)
    known = (*changing, wrappers.LogWrapper, wrappers.LegacyStepAPIWrapper)
    layers = [env]
    while not isinstance(layers[-1], Environment) and hasattr(layers[-1], "_env"):
        layers.append(layers[-1]._env)
    wrapped = any(type(layer) in changing for layer in layers)
    for layer in layers:
        kind = type(layer)
        if kind in known:
            continue
        bypassed = ["step", "reset", "is_truncated"]
        if wrapped and layer is not layers[-1]:
            bypassed += ["step_env", "reset_env"]
        for name in bypassed:
            if getattr(kind, name, None) not in (None, getattr(Environment, name)):
                raise UpslopeError(
                    f"{kind.__name__} has a {name} of its own, which compiled training would bypass. Make the change "
                    f"in an Environment's step_env, reset_env and max_steps_in_episode, or train through "
                    f"gymnax.wrappers.GymnaxToGymWrapper."
                )
    return wrapped


def _cast(tree: Tree, like: Tree) -> Tree:
    return jax.tree.map(lambda x, model: jnp.asarray(x, model.dtype).reshape(model.shape), tree, like)


def _converted(space: Any) -> spaces.Space[Any]:
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        shape = np.ravel(space.shape).astype(int).tolist()
        low, high = np.asarray(space.low, np.float32), np.asarray(space.high, np.float32)
        return spaces.Box(np.broadcast_to(low, shape), np.broadcast_to(high, shape))
    if isinstance(space.spaces, dict):
        return spaces.Dict({key: _converted(part) for key, part in space.spaces.items()})
    return spaces.Tuple(map(_converted, space.spaces))


def make(name: str, /, **parameters: Any) -> Gymnax:
    try:
        import gymnax
    except ImportError:
        raise UpslopeError(MISSING) from None
    try:
        env, defaults = gymnax.make(name)
        return Gymnax(env, defaults.replace(**parameters))
    except (ValueError, TypeError) as error:
        raise UpslopeError(f"Cannot build gymnax/{name}: {error}") from None
