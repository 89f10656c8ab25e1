"""A vector environment as `check` and `evaluate` play it: each episode that ends is followed at once by a new one."""

import numpy as np

from upslope.common.arrays import Array, NumpyArray
from upslope.envs.vector.base import EpisodeStart, VectorEnv
from upslope.spaces.actions import Actions


class Autoreset:
    """`frames` and `action_mask` are what the environments show now, always with a leading axis."""

    def __init__(self, vector_env: VectorEnv, actions: Actions, seed: int) -> None:
        self.vector_env = vector_env
        self.action_mask = np.ones((vector_env.count, actions.options), bool)
        starts = vector_env.reset(dict.fromkeys(range(vector_env.count), seed))
        self.frames = np.array([start[0] for start in starts if start is not None])
        for i, start in enumerate(starts):
            self._begin(i, start)

    def step(self, actions: Array) -> tuple[NumpyArray, NumpyArray]:
        """The rewards, and which episodes ended."""
        count = self.vector_env.count
        frames, rewards, terminated, truncated, mask = self.vector_env.step(actions[0] if count == 1 else actions)
        self.frames = np.array(frames).reshape(count, -1)
        self.action_mask[:] = True if mask is None else mask
        ended = np.reshape(terminated | truncated, count)
        if indices := np.flatnonzero(ended).tolist():
            for i, start in zip(indices, self.vector_env.reset(dict.fromkeys(indices)), strict=True):
                self._begin(i, start)
        return np.reshape(rewards, count), ended

    def _begin(self, index: int, start: EpisodeStart) -> None:
        if start is not None:
            frame, mask = start
            self.frames[index] = frame
            self.action_mask[index] = True if mask is None else mask
