"""A compiled environment behind Gymnasium's interface, for other libraries."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import gymnasium
import jax
import numpy as np

from upslope.common.arrays import Array, NumpyArray, Scalar, Tree
from upslope.envs.base import Env
from upslope.envs.registry import built_in, is_built_in
from upslope.spaces.nested import as_member, mapped


def _reset(env: Env, seed: jax.Array) -> tuple[Tree, jax.Array, Tree]:
    key, reset_key = jax.random.split(jax.random.key(seed))
    state = env.reset(reset_key)
    return state, key, (env.observe(state), env.action_mask(state))


def _step(env: Env, state: Tree, action: Tree, key: jax.Array) -> tuple[Tree, jax.Array, Tree, Scalar, Array | bool]:
    key, step_key = jax.random.split(key)
    state, reward, terminated = env.step(state, action, step_key)
    return state, key, (env.observe(state), env.action_mask(state)), reward, terminated


def _jitted(function: Callable[..., Any], env: Env) -> Any:
    """JAX keeps programs with their function. A user's code may have changed since it last ran, so it gets its own."""
    return eqx.filter_jit(function if is_built_in(env) else functools.partial(function))


def _for_jax(space: Any, action: Any) -> NumpyArray:
    if isinstance(space, gymnasium.spaces.Box):
        return np.asarray(np.clip(action, space.low, space.high), np.float32)
    return np.asarray(action, np.int32)


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    def __init__(self, env: Env, render_mode: str | None = None) -> None:
        self.compiled = env
        self.render_mode = render_mode
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": env.frames_per_second}
        self._reset, self._step = _jitted(_reset, env), _jitted(_step, env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        key_seed = np.asarray(self.np_random.integers(2**31), np.int32)
        self.state, self._key, seen = self._reset(self.compiled, key_seed)
        self._episode_step = 0
        return self._obs_and_info(*seen)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = mapped(_for_jax, self.action_space, action)
        self.state, self._key, seen, reward, terminated = self._step(self.compiled, self.state, action, self._key)
        self._episode_step += 1
        obs, info = self._obs_and_info(*seen)
        truncated = self._episode_step == self.compiled.max_episode_steps
        return obs, float(np.asarray(reward).item()), bool(terminated), truncated, info

    def _obs_and_info(self, obs: Tree, mask: Array | None) -> tuple[Any, dict[str, Any]]:
        info = {} if mask is None else {"action_mask": np.array(mask, np.int8)}
        return mapped(as_member, self.observation_space, obs), info

    def render(self) -> Any:
        return self.compiled.render(jax.device_get(self.state)) if self.render_mode else None


def make(name: str, render_mode: str | None = None, **env_args: Any) -> GymnasiumEnv:
    """The entry point of our ids. The time limit is left to the wrapper that `gymnasium.make` adds."""
    return GymnasiumEnv(built_in(name)(max_episode_steps=None, **env_args), render_mode)


make.metadata = {"render_modes": ["rgb_array"]}  # type: ignore[attr-defined]  # gymnasium.make reads this
