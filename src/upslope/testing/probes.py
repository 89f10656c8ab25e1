"""Tiny environments with known answers, each in a Python and a compiled version.

All have one observation and one action, and a time limit of five steps. Their parameters are arrays, so that one
compiled program serves them all.
"""

from typing import Any

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, NumpyArray
from upslope.envs.base import Env

TIME_LIMIT = 5
PARAMETERS = {
    "pay": 0.0,  # the reward of every step
    "best": 0.0,  # the best action is best + slope * obs
    "slope": 0.0,
    "penalty": 0.0,  # times the squared distance from the best action
    "spread": 0.0,  # observations are uniform in ±spread
    "terminate_after": -1.0,  # this many steps; never, if negative
    "nan_at": -1.0,  # the step of an episode whose reward is NaN
}


def _reward(p: dict[str, Any], obs: Array, action: Array, episode_step: int | Array, xp: Any) -> Array:
    amount = action[0] if np.ndim(action) else 0.5 * action  # the Discrete actions stand for −0.5, 0 and 0.5
    reward = p["pay"] - p["penalty"] * (amount - p["best"] - p["slope"] * obs[0]) ** 2
    return xp.where(episode_step == p["nan_at"], np.nan, reward)


class PythonProbe(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, **parameters: float) -> None:
        self.p = PARAMETERS | parameters
        self.steps = 0  # in all its episodes

    def observe(self) -> NumpyArray:
        self.obs = (self.p["spread"] * self.np_random.uniform(-1, 1, 1)).astype(np.float32)
        return self.obs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[NumpyArray, dict[str, Any]]:
        super().reset(seed=seed)
        self.episode_step = 0
        return self.observe(), {}

    def step(self, action: NumpyArray) -> tuple[NumpyArray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise AssertionError(f"Expected an action in {self.action_space}, but was given {action!r}.")
        self.episode_step += 1
        self.steps += 1
        reward = float(_reward(self.p, self.obs, action, self.episode_step, np))
        terminated = self.episode_step == self.p["terminate_after"]
        return self.observe(), reward, terminated, self.episode_step == TIME_LIMIT, {}


class DiscretePythonProbe(PythonProbe):
    action_space = gymnasium.spaces.Discrete(3, start=-1)


class CompiledProbe(Env):
    """Its state is the observation, and the steps that the episode has taken."""

    p: dict[str, Array] = eqx.field(kw_only=True)
    max_episode_steps: int = eqx.field(static=True, default=TIME_LIMIT)

    def __init__(self, **parameters: float) -> None:
        self.p = {name: np.asarray(value, np.float32) for name, value in (PARAMETERS | parameters).items()}

    @property
    def observation_space(self) -> Any:
        return PythonProbe.observation_space

    @property
    def action_space(self) -> Any:
        return PythonProbe.action_space

    def reset(self, key: Array) -> tuple[Array, Array]:
        return self.p["spread"] * jax.random.uniform(key, (1,), jnp.float32, -1, 1), jnp.int32(0)

    def observe(self, state: tuple[Array, Array]) -> Array:
        return state[0]

    def step(self, state: tuple[Array, Array], action: Array, key: Array) -> tuple[tuple[Array, Array], Array, Array]:
        obs, episode_step = state[0], state[1] + 1
        next_obs, _ = self.reset(key)
        reward = _reward(self.p, obs, action, episode_step, jnp)
        return (next_obs, episode_step), reward, episode_step == self.p["terminate_after"]


class DiscreteCompiledProbe(CompiledProbe):
    @property
    def action_space(self) -> Any:
        return DiscretePythonProbe.action_space
