"""Gymnasium's CartPole-v1 as a compiled environment."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common.arrays import Array
from upslope.envs.base import Env
from upslope.envs.builtin import drawing

GRAVITY, TOTAL_MASS, POLE_MASS, HALF_LENGTH, FORCE, DT = 9.8, 1.1, 0.1, 0.5, 10.0, 0.02
TRACK, LEAN = 2.4, np.radians(12).item()  # the episode ends beyond either


class CartPole(Env):
    """Push a cart left or right to keep a pole up. The state is (position, speed, angle, angular speed)."""

    max_episode_steps: int | None = 500

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([2 * TRACK, np.inf, 2 * LEAN, np.inf], np.float32)
        return spaces.Box(-high, high)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        _, speed, angle, spin = state
        sin, cos, moment = jnp.sin(angle), jnp.cos(angle), POLE_MASS * HALF_LENGTH
        push = (jnp.where(action == 1, FORCE, -FORCE) + moment * spin**2 * sin) / TOTAL_MASS
        turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
        state += DT * jnp.stack([speed, push - moment * turn * cos / TOTAL_MASS, spin, turn])
        return state, 1.0, (abs(state[0]) > TRACK) | (abs(state[2]) > LEAN)

    def render(self, state: Array) -> Array:
        def draw(axes: Array) -> None:
            x, angle = state[0], state[2]
            axes.axhline(0, color=drawing.INK, linewidth=1)
            axes.plot([x - 0.2, x + 0.2], [0, 0], color=drawing.INK, linewidth=16)
            axes.plot([x, x + np.sin(angle)], [0, np.cos(angle)], color=drawing.BODY, linewidth=6)

        return drawing.picture(draw, (-2.7, 2.7), (-2.2, 3.2))
