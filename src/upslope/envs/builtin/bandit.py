"""The continuous bandit of Silver et al. 2014, section 5.1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common import checks
from upslope.common.arrays import Array, NumpyArray
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing

BEST = 4.0


class ContinuousBandit(Env):
    """The cost of an action is (a − a*)ᵀ C (a − a*), with a* = (4, …, 4). The state is the last action.

    Half of C's eigenvalues are 0.1 and half are 1, along fixed random axes.
    """

    curvature: Array  # C
    max_episode_steps: int | None

    def __init__(self, dimensions: int = 10, max_episode_steps: int | None = 1) -> None:
        size = checks.whole(1, 2_000)("dimensions", dimensions)
        axes = np.linalg.qr(np.random.default_rng(size).normal(size=(size, size))).Q
        self.curvature = ((axes * np.resize([1.0, 0.1], size)) @ axes.T).astype(np.float32)
        self.max_episode_steps = max_episode_steps

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (1,))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (len(self.curvature),))

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(len(self.curvature), jnp.float32)

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> EnvStep:
        return action, -(action - BEST) @ self.curvature @ (action - BEST), True

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.zeros(1, jnp.float32)

    def render(self, state: NumpyArray) -> NumpyArray:
        def draw(axes: Any) -> None:
            axes.bar(np.arange(len(state)), state, color=drawing.BODY)
            axes.axhline(0, color=drawing.INK)
            axes.axhline(BEST, color=drawing.GOAL, linestyle="--")

        return drawing.picture(draw, (-1, len(state)), (-2, 8))
