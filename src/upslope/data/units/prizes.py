"""How far ahead an agent must look to see the rare, large rewards that it has met."""

from typing import NamedTuple

import jax.numpy as jnp

from upslope.common.arrays import Array, Scalar, library
from upslope.data.transition import Transition
from upslope.data.units.moments import Moments
from upslope.data.units.rewards import Rewards
from upslope.storage.names import stored_as

LONGEST_WAIT = 2_000.0  # steps
RARE, COMMON = 0.15, 0.3  # the rewards' `evenness`; a prize in one step of 180 gives the first, and of 45 the second


@stored_as("wait")
class Prizes(NamedTuple):
    wait: Moments = (
        Moments.empty()
    )  # the step of an episode at which rewards above the mean come, by their squared size

    def update(self, rollout: Transition, rewards: Rewards) -> Prizes:
        """The rollout's rewards are measured from the datum."""
        excess = jnp.clip(rollout.reward - rewards.moments.mean, 0, 1e15) * rollout.real
        return Prizes(self.wait.update(rollout.episode_step.astype(jnp.float32).ravel(), excess.ravel() ** 2))

    def discount(self, usual: Scalar, rewards: Rewards) -> Array:
        """One that leaves a prize over a third of its worth at the start of its episode, while prizes are rare."""
        xp = library(rewards.best)
        rarity = xp.clip((COMMON - rewards.evenness) / (COMMON - RARE), 0, 1)
        # Prizes that may come at any time need no patience, which would only slow learning.
        wait = xp.clip(rarity * (self.wait.mean - 2 * xp.sqrt(self.wait.variance)), 1, LONGEST_WAIT)
        return xp.maximum(usual, 1 - 1 / wait)
