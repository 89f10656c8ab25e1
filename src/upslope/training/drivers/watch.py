"""What a run has seen of its real readings: their ranges, and how often they crossed the user's limits."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task
from upslope.common.arrays import Array, NumpyArray, library
from upslope.data.transition import Transition
from upslope.data.units.moments import Moments
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.nested import NO_LIMIT
from upslope.storage.names import stored_as

# For an agent that has no way of its own to keep a limit. The charge begins a share of the reading's range inside it,
# is so many deviations of the reward at the limit itself, and goes on growing to a few times that.
CUSHION, CHARGE, LARGEST_CHARGE = 0.03, 5.0, 4.0


def unlimited(readings: int) -> NumpyArray:
    return np.repeat(np.float32([[-NO_LIMIT], [NO_LIMIT]]), readings, 1)


def limits_as_seen(task: Task) -> NumpyArray | None:
    if task.limits is None:
        return None
    return np.clip(task.limits - task.observations.datum, -NO_LIMIT, NO_LIMIT).astype(np.float32)


def readings_in(obs: Array, layout: ObservationLayout) -> Array:
    return layout.newest(obs)[..., layout.pixels : layout.pixels + layout.reals]


@stored_as("seen", "limits", "crossings", "rewards", "layout")
class Watch(NamedTuple):
    """Ranges are [least and most, readings], less the datum."""

    seen: Array
    limits: Array | None
    crossings: Array | None  # steps that ended beyond a limit
    rewards: Moments | None
    layout: ObservationLayout

    @classmethod
    def empty(cls, task: Task) -> Watch | None:
        if not task.layout.reals:
            return None
        watch = cls(-unlimited(task.layout.reals), None, None, None, task.layout)
        if task.limits is None:
            return watch
        return watch._replace(limits=limits_as_seen(task), crossings=np.zeros((), np.int32), rewards=Moments.empty())

    def add(self, rollout: Transition) -> Watch:
        both = jnp.stack([readings_in(obs, self.layout) for obs in (rollout.obs, rollout.next_obs)])
        real = rollout.real[None, ..., None]
        least, most = jnp.where(real, both, NO_LIMIT).min((0, 1, 2)), jnp.where(real, both, -NO_LIMIT).max((0, 1, 2))
        watch = self._replace(seen=jnp.stack([jnp.minimum(self.seen[0], least), jnp.maximum(self.seen[1], most)]))
        if self.crossings is None or self.rewards is None:
            return watch
        rewards = self.rewards.update(rollout.reward.ravel(), rollout.real.ravel())
        return watch._replace(crossings=self.crossings + self.crossings_in(rollout), rewards=rewards)

    def crossings_in(self, steps: Transition) -> Array:
        return ((self._beyond(steps) > 0).any(-1) & steps.real).sum(dtype=np.int32)

    def charged(self, rollout: Transition) -> Transition:
        assert self.rewards is not None
        cushions = CUSHION * (self.seen[1] - self.seen[0]) + 1e-20
        depth = jnp.clip(1 + self._beyond(rollout) / cushions[None, None], 0, LARGEST_CHARGE).sum(-1)
        spread = jnp.sqrt(self.rewards.variance)
        return rollout._replace(reward=rollout.reward - CHARGE * jnp.where(spread > 0, spread, 1) * depth)

    @property
    def trained(self) -> NumpyArray:
        """With no limits until something has been seen."""
        seen = np.clip(self.seen, -NO_LIMIT, NO_LIMIT)
        return np.where(seen[0] <= seen[1], seen, unlimited(self.layout.reals))

    def _beyond(self, steps: Transition) -> Array:
        assert self.limits is not None
        readings = readings_in(steps.next_obs, self.layout)
        return library(readings).maximum(self.limits[None, :1] - readings, readings - self.limits[None, 1:])
