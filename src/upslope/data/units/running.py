"""Running statistics that let one set of defaults serve plants in any units.

Readings are standardised, pixels brought within 0 to 1, and rewards given an origin and a unit, all by what has been
seen. Blow-ups are left out of the statistics, and crashes out of the reward's, but both are learnt from: no sample's
weight in a loss depends on what followed it, so values remain means.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, NumpyArray, Scalar, library, scalar
from upslope.data.transition import Transition
from upslope.data.units.blow_ups import BlowUps
from upslope.data.units.moments import Moments
from upslope.data.units.rewards import Rewards, RewardScale
from upslope.nn import pytrees  # noqa: F401
from upslope.nn.features import action_features, feature_layers, measurements
from upslope.nn.layers import Compress, Network, Standardise
from upslope.spaces.datum import LEFT_OVER
from upslope.spaces.layout import ObservationLayout
from upslope.storage.names import stored_as

OBSERVATION_KNEE = np.array(3, np.float32)  # standard deviations
# A plant is unstable if blow-ups multiply some reading's variance by the first factor and have filled this share of its
# steps, or multiply it by the second. A lander's crashes reach about 4.
RUNAWAY, COMMON, BOUNDLESS = 100.0, 0.2, 1e8
HOPELESS = 5.0  # the mean square of a state's features, beyond which an unstable plant counts as lost
LARGEST_ERROR = 100.0  # on an unstable plant
FLOAT32_ERROR = 1e12  # beyond which Adam's squared gradients could overflow


@stored_as("darkest", "brightest")
class PixelRange(NamedTuple):
    """The range seen in each channel of an image."""

    darkest: Array
    brightest: Array

    @classmethod
    def empty(cls, channels: int) -> PixelRange:
        return cls(np.full(channels, 255, np.float32), np.zeros(channels, np.float32))

    def update(self, image: Array) -> PixelRange:
        pixels = image.reshape(-1, len(self.darkest))
        return PixelRange(jnp.minimum(self.darkest, pixels.min(0)), jnp.maximum(self.brightest, pixels.max(0)))

    def layer(self, pixels: int) -> Standardise:
        xp, span = library(self.darkest), self.brightest - self.darkest
        centre, spread = xp.where(span < 0, 0, self.darkest), xp.where(span < 0, 255, xp.maximum(span, 1))
        return Standardise(xp.tile(centre, pixels), xp.tile(spread, pixels))


def standardiser(readings: Moments, layout: ObservationLayout) -> Standardise:
    mean, xp = readings.mean, library(readings.mean)
    deviation = xp.sqrt(readings.variance)
    # What varies by no more than float32's rounding is a constant, and its rounding is not magnified.
    # Its scale is that of the whole reading, of which a datum may have left only a little.
    spread = xp.where(deviation > 1e-6 * xp.abs(mean), deviation, xp.maximum(xp.abs(mean) / LEFT_OVER, 1))
    if layout.filters:  # past actions have their own unit: magnified, they would feed back on themselves
        spread = xp.where(action_features(layout.filters), 1, spread)
    return Standardise(mean, spread)


@stored_as("obs", "all_obs", "shades", "rewards", "blow_ups", "scale", "layout")
class Units(NamedTuple):
    """Running statistics of observations and rewards, and the scales that follow from them."""

    obs: Moments
    all_obs: Moments  # with the blow-ups
    pixel_ranges: tuple[PixelRange, ...]
    rewards: Rewards
    blow_ups: BlowUps
    scale: RewardScale  # the one that the learner's values are in
    layout: ObservationLayout

    @classmethod
    def empty(cls, layout: ObservationLayout, num_envs: int) -> Units:
        """Before anything has been seen."""
        obs, pixel_ranges = (
            Moments.empty(layout.measured),
            tuple(PixelRange.empty(image[2]) for image in layout.images),
        )
        return cls(obs, obs, pixel_ranges, Rewards(), BlowUps.empty(num_envs), RewardScale(), layout)

    @classmethod
    def of(cls, layout: ObservationLayout, obs: NumpyArray) -> Units:
        """Having seen these observations, and no reward."""
        readings = measurements(layout, obs).astype(float)
        moments = Moments(scalar(1), *(x.astype(np.float32) for x in (readings.mean(0), readings.var(0))))
        return cls.empty(layout, 1)._replace(obs=moments)

    def update(
        self,
        rollout: Transition,
        discount: Scalar,
        *,
        watch_stability: bool = True,
        optimistic: bool = True,
        online: bool = False,
    ) -> tuple[Units, Transition]:
        """Take in a rollout. Also returns it with rewards that `scale` applies to.

        An agent that uses neither `sample_weight` nor `largest_error` is quicker without `watch_stability`.
        `optimistic` and `online` are for `Rewards.scale`.
        """
        rewards, rollout = self.rewards.measure(rollout)
        if online:  # plain gradient steps diverge on whatever the statistics leave out
            blow_ups, outside, blown = self.blow_ups, *np.zeros((2, *rollout.reward.shape), bool)
        else:
            blow_ups, outside, blown = self.blow_ups.update(rollout, rewards.best)
        rewards = rewards.include(rollout.reward, rollout.real & ~outside).include_endings(rollout)
        if not watch_stability:
            blow_ups = self.blow_ups._replace(log_opening_cost=blow_ups.log_opening_cost, exit_cost=blow_ups.exit_cost)
        obs, all_obs = self.obs, self.all_obs
        if self.layout.reals:
            readings = measurements(self.layout, rollout.obs.reshape(blown.size, -1))
            obs = obs.update(readings, (rollout.real & ~blown).ravel())
            if watch_stability:
                all_obs = all_obs.update(readings, rollout.real.ravel())
        pixel_ranges = tuple(
            map(PixelRange.update, self.pixel_ranges, self.layout.newest_images(rollout.obs), strict=True)
        )
        scale = rewards.scale(discount, optimistic=optimistic, online=online)
        return Units(obs, all_obs, pixel_ranges, rewards, blow_ups, scale, self.layout), rollout

    def including(self, reward: Array, counted: Array, discount: Scalar) -> Units:
        """With rewards that were not paid, but will be learnt from. They are measured from the datum."""
        best = jnp.maximum(self.rewards.best, jnp.where(counted, reward, -jnp.inf).max())
        rewards = self.rewards._replace(best=best).include(reward, counted)
        return self._replace(rewards=rewards, scale=rewards.scale(discount))

    @property
    def unstable(self) -> Array:
        factor = jnp.where(self.blow_ups.highest_share > COMMON, RUNAWAY, BOUNDLESS)
        return jnp.any(self.all_obs.variance > factor * self.obs.variance)

    @property
    def largest_error(self) -> Array:
        """That a critic learns from in full, in units of reward. Only a blow-up can cause a larger one."""
        largest = jnp.maximum(LARGEST_ERROR, self.blow_ups.largest_jump / self.scale.unit)
        return jnp.where(self.unstable, largest, FLOAT32_ERROR)

    def sample_weight(self, features: Array) -> Array:
        """A sample's weight in a loss: about 2/3 for an ordinary state, and falling with the distance from those.

        On an unstable plant it falls steeply: the errors of hopeless states would drown the fine differences near the
        set point. Elsewhere a far state may be a rare goal, or a crash to be learnt from.
        It depends on the state alone, so it changes where a network is accurate and not what it estimates.
        """
        distance = (features**2).mean(-1)
        return 1 / (1 + 0.5 * distance) / (1 + (self.unstable * distance / HOPELESS) ** 4)

    def features(self, standardised: bool = True) -> Network:
        """The layers that take raw observations to a network's input."""
        layout = self.layout
        if not standardised:
            return feature_layers(layout)
        images = [
            seen.layer(layout.history * height * width)
            for seen, (height, width, _) in zip(self.pixel_ranges, layout.images, strict=True)
        ]
        return feature_layers(layout, (standardiser(self.obs, layout), Compress(OBSERVATION_KNEE)), images)
