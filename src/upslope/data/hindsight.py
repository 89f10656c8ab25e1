"""Hindsight replay (Andrychowicz et al. 2017): a step is also learnt from as if its goal had been one reached later."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, NumpyArray, row
from upslope.spaces.observations import Observations

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Goals:
    """Where a frame holds its two goals, and the environment's own reward for any pair of them."""

    observations: Observations
    achieved: slice
    desired: slice
    space: Any
    compute_reward: Callable[..., Any]
    takes_batches: bool

    @classmethod
    def of(cls, observations: Observations, compute_reward: Callable[..., Any] | None) -> Goals | None:
        """None unless both goals are real numbers of one shape, in a single frame, and the reward needs no `info`."""
        found = {part.path: (span, part.space) for part, span in observations.spans() if part.is_real}
        if not (compute_reward and {(ACHIEVED,), (DESIRED,)} <= found.keys()) or observations.layout.memory:
            return None
        (achieved, space), (desired, other) = found[ACHIEVED,], found[DESIRED,]
        if space.shape != other.shape:
            return None
        samples = np.random.default_rng(0).uniform(size=(2, 7, *space.shape)).astype(space.dtype)
        samples[1, ::2] = samples[0, ::2]
        singly, together = (cls(observations, achieved, desired, space, compute_reward, way) for way in (False, True))
        # An exception inside compiled code would not reach the user as itself, so it is tried here.
        try:
            rewards = singly._rewards(*samples)
        except Exception:
            rewards = None
        with suppress(Exception):
            at_once = together._rewards(*samples)
            if at_once.shape == (7,) and (rewards is None or np.allclose(at_once, rewards)):
                return together
        return singly if rewards is not None and rewards.shape == (7,) else None

    def reached(self, frames: Array) -> Array:
        """What these frames achieved, as a frame would hold it were it the goal."""
        offsets = self.observations.offsets
        return frames[..., self.achieved] + row((offsets[self.achieved] - offsets[self.desired]).astype("f4"), frames)

    def aimed_at(self, frames: Array, goal: Array) -> Array:
        return jnp.asarray(frames).at[..., self.desired].set(goal)

    def gain(self, frames: Array, goal: Array) -> Array:
        """How much more the steps to these frames would have paid with this goal. So a crash keeps its cost."""
        given = frames[..., self.achieved], frames[..., self.desired], goal
        return jax.pure_callback(self._gain, jax.ShapeDtypeStruct(frames.shape[:-1], np.float32), *given)

    def _gain(self, achieved: Array, desired: Array, goal: Array) -> NumpyArray:
        def raw(values: Array, span: slice) -> NumpyArray:
            shifted = np.asarray(values) + self.observations.offsets[span]
            return shifted.reshape(-1, *self.space.shape).astype(self.space.dtype)

        reached = raw(achieved, self.achieved)
        new, old = (self._rewards(reached, raw(aim, self.desired)) for aim in (goal, desired))
        return (new - old).reshape(achieved.shape[:-1]).astype(np.float32)

    def _rewards(self, achieved: NumpyArray, desired: NumpyArray) -> NumpyArray:
        if self.takes_batches:
            return np.ravel(self.compute_reward(achieved, desired, np.full(len(achieved), {}))).astype(float)
        return np.ravel([self.compute_reward(*pair, {}) for pair in zip(achieved, desired, strict=True)]).astype(float)


class Hindsight(NamedTuple):
    """For each sample of a batch, whether it gets a new goal, and from how far along the rest of its episode."""

    goals: Goals
    chosen: Array
    along: Array  # from 0 to 1

    @classmethod
    def drawn(cls, goals: Goals, share: float, bits: Array) -> Hindsight:
        return cls(goals, (bits & 0xFFFF) < share * 2**16, (bits >> 16).astype(jnp.float32) * 2**-16)
