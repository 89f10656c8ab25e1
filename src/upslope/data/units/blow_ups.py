"""Telling a blow-up from a crash.

Under random actions an unstable plant's cost grows a trillionfold, and a plain mean and deviation would describe only
that. A blow-up is a cost that has left the range in which episodes open, and has gone on to double. One jump, however
large, is not: it may be a crash, or a new set point. A cost is the shortfall from the best reward so far.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, scalar
from upslope.data.transition import Transition
from upslope.data.units.moments import Mean
from upslope.storage.names import stored_as

OPENING_RANGE = 5.0  # times the typical cost at the start of an episode
FEWEST_STEPS = 1_000  # over which the share of blow-ups is judged


@stored_as("log_opening_cost", "exit_cost", "largest_jump", "share", "highest_share")
class BlowUps(NamedTuple):
    log_opening_cost: Mean  # weighted towards the first steps of episodes
    exit_cost: Array  # by environment, the cost with which it left the opening range; zero while it is inside
    largest_jump: Array  # the highest cost that was no blow-up
    share: Mean  # of steps that were part of a blow-up
    highest_share: Array

    @classmethod
    def empty(cls, num_envs: int) -> BlowUps:
        zero = scalar(0)
        return cls(Mean(), np.zeros(num_envs, np.float32), zero, Mean(), zero)

    def update(self, rollout: Transition, best_reward: Array) -> tuple[BlowUps, Array, Array]:
        """Also returns which steps lie outside the opening range, and which of those are part of a blow-up."""
        cost = jnp.where(rollout.real, jnp.maximum(best_reward - rollout.reward, 0), 0)
        nearness_to_start = (cost > 0) / (1.0 + jnp.abs(rollout.episode_step)) ** 2
        opening = self.log_opening_cost.update(jnp.log(jnp.maximum(cost, 1e-30)), nearness_to_start)
        outside = cost > OPENING_RANGE * jnp.exp(opening.mean)

        def follow(exit_cost: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            cost, outside, episode_step = step
            exit_cost = jnp.where(outside, jnp.where((exit_cost > 0) & (episode_step > 0), exit_cost, cost), 0)
            return exit_cost, outside & (cost > 2 * exit_cost)

        exit_cost, blown = jax.lax.scan(follow, self.exit_cost, (cost, outside, rollout.episode_step))
        largest_jump = jnp.maximum(self.largest_jump, jnp.where(blown, 0, cost).max())
        share = self.share.update(blown.astype(jnp.float32), rollout.real)
        highest_share = jnp.maximum(self.highest_share, share.mean * jnp.minimum(1, share.weight / FEWEST_STEPS))
        return BlowUps(opening, exit_cost, largest_jump, share, highest_share), outside, blown
