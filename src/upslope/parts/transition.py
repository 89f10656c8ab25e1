"""One step of experience, as agents see it."""

from typing import NamedTuple

import numpy as np

from upslope.parts.arrays import Array


class Transition(NamedTuple):
    """Bootstraps stop on `terminated`; traces and returns stop on `truncated` too.

    A rollout is a Transition whose arrays start with the axes [horizon, environments].
    """

    obs: Array
    action: Array  # as the agent chose it, in units where the limits are ±1
    reward: Array
    next_obs: Array  # the true successor, never the first observation of the next episode
    terminated: Array
    truncated: Array
    age: Array  # steps that the episode had taken before this one

    @classmethod
    def zeros(cls, length: int, num_envs: int, obs_size: int, action_size: int) -> "Transition":
        def zeros(dtype: type, *shape: int) -> Array:
            return np.zeros((length, num_envs, *shape), dtype)

        return cls(
            obs=zeros(np.float32, obs_size),
            action=zeros(np.float32, action_size),
            reward=zeros(np.float32),
            next_obs=zeros(np.float32, obs_size),
            terminated=zeros(bool),
            truncated=zeros(bool),
            age=zeros(np.int32),
        )
