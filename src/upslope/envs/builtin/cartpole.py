"""Gymnasium's CartPole-v1 as a compiled environment."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing

GRAVITY = 9.8
TOTAL_MASS, POLE_MASS = 1.1, 0.1
HALF_LENGTH = 0.5  # of the pole
FORCE = 10.0
DT = 0.02
MAX_POSITION, MAX_ANGLE = 2.4, np.radians(12).item()  # the episode ends beyond either


class CartPole(Env):
    """Push a cart left or right to keep a pole up. The state is (position, speed, angle, angular speed)."""

    max_episode_steps: int | None = 500

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
        return spaces.Box(-high, high)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> EnvStep:
        _, speed, angle, angular_speed = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        moment = POLE_MASS * HALF_LENGTH
        push = (jnp.where(action == 1, FORCE, -FORCE) + moment * angular_speed**2 * sin) / TOTAL_MASS
        angular_acceleration = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
        acceleration = push - moment * angular_acceleration * cos / TOTAL_MASS
        state += DT * jnp.stack([speed, acceleration, angular_speed, angular_acceleration])
        return state, 1.0, (abs(state[0]) > MAX_POSITION) | (abs(state[2]) > MAX_ANGLE)

    def render(self, state: NumpyArray) -> NumpyArray:
        def draw(axes: Any) -> None:
            x, angle = state[0], state[2]
            axes.axhline(0, color=drawing.INK, linewidth=1)
            axes.plot([x - 0.2, x + 0.2], [0, 0], color=drawing.INK, linewidth=16)
            axes.plot([x, x + np.sin(angle)], [0, np.cos(angle)], color=drawing.BODY, linewidth=6)

        return drawing.picture(draw, (-2.7, 2.7), (-2.2, 3.2))
