"""The puddle world of Silver et al. 2014, section 5.2."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common import checks
from upslope.common.arrays import Array, NumpyArray, library
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing

CENTRES = ((0.3, 0.6), (0.4, 0.5), (0.8, 0.9))
DEVIATIONS = ((0.1, 0.03), (0.03, 0.1), (0.03, 0.1))


def depth(position: Array) -> Array:
    """The sum of the three puddles' Gaussian densities."""
    z = (position[None] - np.array(CENTRES)) / np.array(DEVIATIONS)
    return (library(position).exp(-0.5 * (z**2).sum(1)) / (2 * np.pi * np.prod(DEVIATIONS, 1))).sum()


class PuddleWorld(Env):
    """Cross the unit square to the corner (1, 1). A step costs 1, and more in a puddle."""

    noise: float = 0.0025
    max_episode_steps: int | None = 5000

    def __check_init__(self) -> None:
        checks.number(0)("noise", self.noise)

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(0, 1, (2,))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-0.05, 0.05, (2,))

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.array([0.2, 0.4])

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> EnvStep:
        position = jnp.clip(state + action + self.noise * jax.random.uniform(key, (2,), state.dtype, -1, 1), 0, 1)
        return position, -1 - 2 * depth(position), (1 - position).sum() < 0.1

    def render(self, state: NumpyArray) -> NumpyArray:
        def draw(axes: Any) -> None:
            grid = np.linspace(0, 1, 60)
            axes.contourf(grid, grid, [[depth(np.array([x, y])) for x in grid] for y in grid], 12, cmap="Greys")
            axes.fill([0.9, 1, 1], [1, 1, 0.9], color=drawing.GOAL)
            axes.plot(*state, "o", color=drawing.BODY, markersize=12)

        return drawing.picture(draw, (0, 1), (0, 1))
