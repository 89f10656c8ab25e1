"""The units of rewards and values: a learner estimates (Q − offset) / unit.

A constant in the reward, a wage, adds wage / (1 − γ) to every value, and would drown the differences between actions.
So the wage is taken out of each step and carried by the offset, which an episode forfeits when it terminates. That is
shaping by a constant potential (Ng, Harada and Russell 1999), so it changes no policy's worth.
"""

from typing import NamedTuple

import jax.numpy as jnp

from upslope.common.arrays import Array, Scalar, scalar
from upslope.data.transition import REWARD_REMAINDER, Transition
from upslope.data.units.moments import Mean, Moments
from upslope.storage.names import stored_as

SMALL_WAGE, LARGE_WAGE = 5.0, 10.0  # in deviations of the reward
RECENT_STEPS = 300
RARE = 1 / RECENT_STEPS  # the share of steps that terminate, below which a termination is a crash
OPTIMISM, ONLINE_OPTIMISM = 2.0, 1.0  # deviations
ORIGIN_STEPS = 10_000  # after which an online agent's origin is fixed
DEVIATION_PER_DISTANCE = 1.5  # about what a bell curve or an exponential has
NEVER = scalar(2**31)  # the length of an episode that does not terminate
LONGEST_FORFEIT = 2_000.0  # steps' wages; an offset of more would lie far from any episode's value


@stored_as("wage", "forfeit", "offset", "unit")
class RewardScale(NamedTuple):
    """It applies to rewards that are measured from the datum."""

    wage: Array = scalar(0)
    forfeit: Array = scalar(0)
    offset: Array = scalar(0)
    unit: Array = scalar(1)

    def centred(self, reward: Array, terminated: Array) -> Array:
        """The reward whose discounted sum is Q − offset."""
        return reward - self.wage - jnp.where(terminated, self.forfeit, 0)

    def scaled(self, reward: Array, terminated: Array) -> Array:
        """The reward whose discounted sum is (Q − offset) / unit."""
        return self.centred(reward, terminated) / self.unit


@stored_as("datum", "best", "origin", "moments", "distance", "shortest", "longest", "endings", "hazard")
class Rewards(NamedTuple):
    """What has been seen of rewards and of episodes' ends."""

    # Rewards are measured from the first rollout's highest, or float32 would lose their variation under a large wage.
    datum: Array = scalar(0)
    best: Array = scalar(0)  # leaving out any later prize for ending an episode
    origin: Array = scalar(0)  # the reward that an online agent counts as zero
    moments: Moments = Moments.empty()
    distance: Mean = Mean()  # from their mean
    shortest: Array = NEVER  # the length of the shortest episode that terminated
    longest: Array = scalar(0)  # the length of the longest episode, ended or not
    endings: Mean = Mean()  # the share of recent steps that terminated
    hazard: Array = scalar(0)  # the lowest that has been, so that a bad spell does not blur what was learnt

    def measure(self, rollout: Transition) -> tuple[Rewards, Transition]:
        """Take in a rollout's extremes. Also returns it with its rewards measured from the datum."""
        real, length, first = rollout.real, rollout.episode_step + 1.0, self.longest == 0
        datum = jnp.where(first, jnp.where(real, rollout.reward, -jnp.inf).max(), self.datum)
        reward = jnp.where(real, rollout.reward - datum + rollout.extras[REWARD_REMAINDER], 0)
        best = jnp.where(real & ~rollout.terminated, reward, -jnp.inf).max()
        seen = self._replace(
            datum=datum,
            best=jnp.where(first & (best > -jnp.inf), best, jnp.maximum(self.best, best)),
            shortest=jnp.minimum(self.shortest, jnp.where(real & rollout.terminated, length, NEVER).min()),
            longest=jnp.maximum(self.longest, length.max()),
        )
        return seen, rollout._replace(reward=reward)

    def include(self, reward: Array, counted: Array) -> Rewards:
        moments = self.moments.update(reward.ravel(), counted.ravel())
        distance = self.distance.update(jnp.where(counted, jnp.abs(reward - moments.mean), 0), counted)
        # An origin that went on rising with the mean would keep undoing the values already learnt.
        fixed = (self.moments.weight >= ORIGIN_STEPS) & (self.moments.variance > 0)
        origin = jnp.where(fixed, self.origin, moments.mean + ONLINE_OPTIMISM * jnp.sqrt(moments.variance))
        return self._replace(origin=origin, moments=moments, distance=distance)

    @property
    def evenness(self) -> Array:
        """The mean distance from the mean, in deviations: 0.8 for a bell curve, and 2√p for a prize of chance p."""
        return self.distance.mean / (self.moments.variance**0.5 + 1e-30)

    def include_endings(self, rollout: Transition) -> Rewards:
        endings = self.endings.recent(RECENT_STEPS).update(rollout.terminated.astype(jnp.float32), rollout.real)
        settled = self.endings.weight >= RECENT_STEPS
        hazard = jnp.where(settled, jnp.minimum(self.hazard, endings.mean), endings.mean)
        return self._replace(endings=endings, hazard=hazard)

    def scale(self, discount: Scalar, *, optimistic: bool = True, online: bool = False) -> RewardScale:
        """An `optimistic` offset lies above the values seen so far, so that what is untried looks good.

        A rare prize hardly moves the unit, which keeps ordinary differences visible. An `online` agent's unit does grow
        with it, as plain gradient steps need, and its offset comes from the `origin`.
        """
        mean = self.datum + self.moments.mean
        spread = jnp.sqrt(self.moments.variance) if online else DEVIATION_PER_DISTANCE * self.distance.mean
        deviation = jnp.where(spread > 0, spread, jnp.where(mean != 0, jnp.abs(mean), 1))
        terminates, ends_early = self.shortest < NEVER, self.shortest < self.longest

        # `left` is what remains of the mean reward once the wage is out. If no episode terminates, any origin will do.
        if online:
            headroom = self.origin - self.moments.mean
        else:
            headroom = jnp.clip(self.best - self.moments.mean, 0, OPTIMISM * spread)
        headroom = jnp.where(spread > 0, headroom, jnp.abs(mean))
        # Otherwise zero, the worth of terminating, is the natural origin. Only a wage that dwarfs the variation is
        # taken out, and gradually, so that values never jump. A negative one stays where episodes can end early,
        # since the best values then lie near zero however large it is.
        kept = jnp.clip((LARGE_WAGE - jnp.abs(mean) / deviation) / (LARGE_WAGE - SMALL_WAGE), 0, 1)
        stays = ends_early & ((mean < 0) | (1 - discount < 1 / LONGEST_FORFEIT))
        left = jnp.where(terminates, jnp.where(stays, 1, kept) * mean, -headroom * optimistic)

        # Where every episode terminates at one length, no action can forfeit a wage, which just lasts for less long.
        decay = 1 - discount + jnp.where(terminates & ~ends_early, discount / self.shortest, 0)
        offset = jnp.where(decay > 0, (mean - left) / decay, 0)
        forfeit = jnp.where(ends_early, discount * offset, 0)
        # A rare forfeit is a crash. A common one is the reward's main variation, for as long as it stays common.
        unit = jnp.hypot(jnp.hypot(spread, left), jnp.maximum(self.hazard - RARE, 0) * forfeit)
        return RewardScale(
            wage=jnp.where(left == mean, -self.datum, self.moments.mean - left),
            forfeit=forfeit,
            offset=offset,
            unit=jnp.where(unit > 0, unit, deviation),
        )
