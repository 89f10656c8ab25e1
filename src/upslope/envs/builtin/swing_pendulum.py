"""The pendulum of Silver et al. 2014, section 5.2."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing

MAX_SPEED = 25 * np.pi


class SwingPendulum(Env):
    """The state is (angle from upright, angular speed), and the reward is the angle's cosine.

    As in RLPark, the speed's update has no time step. That form, and not the physical one, gives the
    starting return in the paper's figure.
    """

    max_episode_steps: int | None = 5000

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(np.array([-np.pi, -MAX_SPEED], np.float32), np.array([np.pi, MAX_SPEED], np.float32))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-2, 2, (1,))

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.array([np.pi / 2, 0.0])

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> EnvStep:
        speed = jnp.clip(0.99 * state[1] + 9.8 * jnp.sin(state[0]) + action[0], -MAX_SPEED, MAX_SPEED)
        angle = (state[0] + 0.01 * speed + np.pi) % (2 * np.pi) - np.pi
        return jnp.stack([angle, speed]), jnp.cos(angle), False

    def render(self, state: NumpyArray) -> NumpyArray:
        return drawing.rod(state[0])
