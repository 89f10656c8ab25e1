"""A tracking task as an environment: a compiled one around JAX's arithmetic, or a Python one around any other."""

import abc
from typing import Any

import equinox as eqx
import gymnasium
import jax
import numpy as np

from upslope.common.arrays import Array, NumpyArray, Tree
from upslope.envs.base import Env, EnvStep
from upslope.envs.description import Advice, Advising
from upslope.models.tracking import HOLDS, Loop, Tracking


class Described(Advising):
    """What every such environment says of itself."""

    tracking: Tracking

    @property
    def observation_names(self) -> tuple[str, ...]:
        return self.tracking.observation_names

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.tracking.inputs

    @property
    def dt(self) -> float | None:
        return self.tracking.dt

    def advice(self) -> Advice:
        return Advice(track=dict(self.tracking.pairs))


class CompiledTask(Described, Env):
    max_episode_steps: int = eqx.field(static=True, init=False)
    tracking: Tracking = eqx.field(static=True)

    def __post_init__(self) -> None:
        self.max_episode_steps = HOLDS * self.tracking.hold

    @abc.abstractmethod
    def begin(self, key: jax.Array) -> tuple[Tree, Array]:
        """The plant's first state and outputs."""

    @abc.abstractmethod
    def move(self, plant: Tree, inputs: Array) -> tuple[Tree, Array]:
        """Its next state and outputs."""

    @property
    def observation_space(self) -> gymnasium.spaces.Box:
        return self.tracking.observation_space

    @property
    def action_space(self) -> gymnasium.spaces.Box:
        return self.tracking.action_space

    def reset(self, key: jax.Array) -> Loop:
        key, plant_key = jax.random.split(key)
        return self.tracking.begin(*self.begin(plant_key), *self._draws(key))

    def step(self, state: Loop, action: jax.Array, key: jax.Array) -> EnvStep:
        return *self.tracking.advance(state, action, self.move, *self._draws(key)), False

    def observe(self, state: Loop) -> Array:
        return state.readings

    def _draws(self, key: jax.Array) -> tuple[Array, Array]:
        (uniforms, normals), (one, other) = self.tracking.draws, jax.random.split(key)
        return jax.random.uniform(one, (uniforms,), np.float32), jax.random.normal(other, (normals,), np.float32)


class PythonTask(Described, gymnasium.Env[NumpyArray, NumpyArray], abc.ABC):
    def __init__(self, tracking: Tracking) -> None:
        self.tracking = tracking
        self.observation_space, self.action_space = tracking.observation_space, tracking.action_space

    @abc.abstractmethod
    def begin(self) -> Array:
        """Start the plant afresh, and return its outputs."""

    @abc.abstractmethod
    def move(self, inputs: Array) -> Array:
        """Its outputs a step later."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[NumpyArray, dict[str, Any]]:
        super().reset(seed=seed)
        self._loop = self.tracking.begin(None, self.begin(), *self._draws())
        return np.array(self._loop.readings, np.float32), {}

    def step(self, action: NumpyArray) -> tuple[NumpyArray, float, bool, bool, dict[str, Any]]:
        self._loop, reward = self.tracking.advance(
            self._loop, np.asarray(action), lambda _, inputs: (None, self.move(inputs)), *self._draws()
        )
        ended = bool(self._loop.step == HOLDS * self.tracking.hold)
        return np.array(self._loop.readings, np.float32), float(reward), False, ended, {}

    def _draws(self) -> tuple[NumpyArray, NumpyArray]:
        uniforms, normals = self.tracking.draws
        return self.np_random.random(uniforms), self.np_random.standard_normal(normals)
