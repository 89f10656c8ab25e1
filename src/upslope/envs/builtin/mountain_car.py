"""Mountain car with a continuous throttle, as in Silver et al. 2014, section 5.2."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing

WALL, GOAL, MAX_SPEED = -1.2, 0.6, 0.07


class MountainCar(Env):
    """The state is (position, velocity). Every step costs 1 until the car reaches the top on the right."""

    max_episode_steps: int | None = 5000

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(np.array([WALL, -MAX_SPEED], np.float32), np.array([GOAL, MAX_SPEED], np.float32))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (1,))

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.array([-0.5, 0.0])

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> EnvStep:
        velocity = jnp.clip(state[1] + 0.001 * action[0] - 0.0025 * jnp.cos(3 * state[0]), -MAX_SPEED, MAX_SPEED)
        position = state[0] + velocity
        after = jnp.stack([jnp.clip(position, WALL, GOAL), jnp.where(position < WALL, 0, velocity)])
        return after, -1.0, position >= GOAL

    def render(self, state: NumpyArray) -> NumpyArray:
        def draw(axes: Any) -> None:
            road = np.linspace(WALL, GOAL, 100)
            axes.plot(road, np.sin(3 * road), color=drawing.INK)
            axes.plot(GOAL, np.sin(3 * GOAL) + 0.1, "*", color=drawing.GOAL, markersize=18)
            axes.plot(state[0], np.sin(3 * state[0]) + 0.1, "o", color=drawing.BODY, markersize=16)

        return drawing.picture(draw, (-1.3, 0.7), (-1.8, 1.8))
