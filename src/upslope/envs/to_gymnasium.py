"""A compiled environment behind Gymnasium's interface, for other libraries."""

from typing import Any

import equinox as eqx
import gymnasium
import jax
import numpy as np

from upslope.envs.base import Env
from upslope.envs.source import built_in
from upslope.parts.arrays import Array, Tree


@eqx.filter_jit
def _reset(env: Env, seed: Array) -> tuple[Tree, Array, Array]:
    key, reset_key = jax.random.split(jax.random.key(seed))
    state = env.reset(reset_key)
    return state, env.observe(state), key


@eqx.filter_jit
def _step(env: Env, state: Tree, action: Array, key: Array) -> tuple[Tree, Array, Array, Array, Array]:
    key, step_key = jax.random.split(key)
    state, reward, terminated = env.step(state, action, step_key)
    return state, env.observe(state), reward, terminated, key


class GymnasiumEnv(gymnasium.Env[Array, Array]):
    def __init__(self, env: Env, render_mode: str | None = None) -> None:
        self.compiled, self.render_mode = env, render_mode
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": env.frames_per_second}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, obs, self._key = _reset(self.compiled, np.asarray(self.np_random.integers(2**31), np.int32))
        self._age = 0
        return np.array(obs, self.observation_space.dtype), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        action = np.int32(action) if hasattr(space, "n") else np.clip(action, space.low, space.high).astype(np.float32)
        self.state, obs, reward, terminated, self._key = _step(self.compiled, self.state, action, self._key)
        self._age += 1
        truncated = self._age == self.compiled.max_episode_steps
        return np.array(obs, self.observation_space.dtype), float(reward), bool(terminated), truncated, {}

    def render(self) -> Any:
        return self.compiled.render(jax.device_get(self.state)) if self.render_mode else None


def make(name: str, render_mode: str | None = None, **env_args: Any) -> GymnasiumEnv:
    """The entry point of our ids. The time limit is left to the wrapper that `gymnasium.make` adds."""
    return GymnasiumEnv(built_in(name)(max_episode_steps=None, **env_args), render_mode)


make.metadata = {"render_modes": ["rgb_array"]}  # type: ignore[attr-defined]  # gymnasium.make reads this
