"""One step of experience, as agents see it."""

from typing import NamedTuple

import numpy as np

from upslope.common.arrays import Array
from upslope.spaces.layout import ObservationLayout

GAP = -1  # the age of a step that a vector environment spent on a reset; nothing is learnt from it


class Transition(NamedTuple):
    """Bootstraps stop on `terminated`; traces and returns stop on `truncated` too.

    A rollout is a Transition whose arrays start with the axes [horizon, environments].
    """

    obs: Array
    action: Array  # as the agent chose it, before any limit was applied
    reward: Array
    next_obs: Array  # the true successor, never the first observation of the next episode
    terminated: Array
    truncated: Array
    episode_step: Array  # steps that the episode had taken before this one
    action_mask: Array  # the action mask: a flag for each option of each discrete choice
    next_action_mask: Array
    remainder: Array  # what float32 rounded off the reward

    @classmethod
    def zeros(
        cls, length: int, num_envs: int, layout: ObservationLayout, action_size: int, options: int = 0
    ) -> "Transition":
        def zeros(dtype: type, *shape: int) -> Array:
            return np.zeros((length, num_envs, *shape), dtype)

        return cls(
            obs=zeros(layout.dtype, layout.size),
            action=zeros(np.float32, action_size),
            reward=zeros(np.float32),
            next_obs=zeros(layout.dtype, layout.size),
            terminated=zeros(bool),
            truncated=zeros(bool),
            episode_step=zeros(np.int32),
            action_mask=zeros(bool, options),
            next_action_mask=zeros(bool, options),
            remainder=zeros(np.float32),
        )

    @property
    def real(self) -> Array:
        return self.episode_step != GAP
