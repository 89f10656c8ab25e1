"""One step of experience, as agents see it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array
from upslope.spaces.layout import ObservationLayout
from upslope.storage.names import stored_as

GAP = -1  # the `episode_step` of a step that a vector environment spent on a reset; nothing is learnt from it
REWARD_REMAINDER = "reward_remainder"  # the extra that holds what float32 rounded off the reward
NOISE_GRADIENT = "noise_gradient"  # the extra that a ModelAgent learns from


@stored_as(
    *("obs", "action", "reward", "next_obs", "terminated", "truncated"),
    *("episode_step", "action_mask", "next_action_mask", "extras"),
)
class Transition(NamedTuple):
    """Bootstraps stop on `terminated`; traces and returns stop on `truncated` too.

    A rollout is a Transition whose arrays start with the axes [horizon, environments].
    """

    obs: Array
    action: Array  # as the agent chose it, before any limit or actuation was applied
    reward: Array
    next_obs: Array  # the true successor, never the first observation of the next episode
    terminated: Array
    truncated: Array
    episode_step: Array  # steps that the episode had taken before this one
    action_mask: Array  # a flag for each option of each discrete choice
    next_action_mask: Array
    extras: dict[str, Array]  # anything more, by name

    @classmethod
    def zeros(
        cls, length: int, num_envs: int, layout: ObservationLayout, action_size: int, options: int = 0
    ) -> Transition:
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
            extras={REWARD_REMAINDER: zeros(np.float32)},
        )

    @property
    def real(self) -> Array:
        """Which steps are not gaps."""
        return self.episode_step != GAP

    def moves(self, layout: ObservationLayout) -> Array:
        """How far each actuator moved at each step of a rollout. An episode's first action is no move."""
        if layout.filters:  # which hold what was really applied
            moves = layout.filters.last_action(self.next_obs) - layout.filters.last_action(self.obs)
        else:
            moves = jnp.diff(self.action, axis=0, prepend=self.action[:1])
        return jnp.abs(moves) * (self.episode_step > 0)[..., None]

    def without(self, *fields: str) -> Transition:
        """With None for these fields, so that they take no room where it is kept."""
        dropped: dict[str, Any] = dict.fromkeys(fields)
        return self._replace(**dropped)

    def with_clipped_rewards(self) -> Transition:
        """Each reward's sign in its place."""
        return self._replace(
            reward=jnp.sign(self.reward), extras=self.extras | {REWARD_REMAINDER: jnp.zeros_like(self.reward)}
        )
