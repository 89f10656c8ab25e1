"""Gymnasium's Pendulum-v1 as a compiled environment."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing

MAX_SPEED, MAX_TORQUE, DT = 8.0, 2.0, 0.05


class Pendulum(Env):
    """Swing a rod of unit mass and length upright. The state is (angle from upright, angular speed)."""

    g: float = 10.0
    max_episode_steps: int | None = 200

    def __check_init__(self) -> None:
        checks.number()("g", self.g)

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([1, 1, MAX_SPEED], np.float32)
        return spaces.Box(-high, high)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,))

    def reset(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (2,), jnp.float32, -1, 1) * jnp.array([np.pi, 1], jnp.float32)

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> EnvStep:
        angle, speed = state
        torque = action[0]
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = jnp.clip(speed + (1.5 * self.g * jnp.sin(angle) + 3 * torque) * DT, -MAX_SPEED, MAX_SPEED)
        return jnp.stack([angle + speed * DT, speed]), -cost, False

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def render(self, state: NumpyArray) -> NumpyArray:
        return drawing.rod(state[0])
