"""The interface of a compiled environment."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
from gymnasium import spaces

from upslope.common.arrays import Array, NumpyArray, Scalar, Tree
from upslope.errors import UpslopeError

type EnvStep = tuple[Tree, Scalar, Array | bool]
"""The next state, the reward and whether the episode terminated."""


class Env(eqx.Module):
    """One environment as pure JAX functions. Batching, time limits and resets are added outside it.

    Fields that hold arrays may change without a recompile; all others are compiled in.
    """

    max_episode_steps: eqx.AbstractVar[int | None]
    frames_per_second: ClassVar[int] = 30

    @property
    @abc.abstractmethod
    def observation_space(self) -> spaces.Space[Any]: ...

    @property
    @abc.abstractmethod
    def action_space(self) -> spaces.Space[Any]: ...

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> Tree:
        """The state at the start of an episode."""

    @abc.abstractmethod
    def step(self, state: Tree, action: jax.Array, key: jax.Array) -> EnvStep:
        """The next state, the reward and whether the episode terminated. `action` is within the space."""

    def observe(self, state: Tree) -> Tree:
        return state

    def action_mask(self, state: Tree) -> Array | None:
        """A flag for each discrete action, true if it may be taken."""
        return None

    def render(self, state: Tree) -> NumpyArray:
        """An RGB image [height, width, 3] of bytes, from a state of NumPy arrays."""
        raise UpslopeError(f"{type(self).__name__} cannot be drawn.")
