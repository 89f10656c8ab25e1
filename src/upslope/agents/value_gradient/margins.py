"""Keeping readings within their limits, with no penalty to tune.

A steep price begins a margin inside each limit. The margin follows how far rollouts still go past that point, through
noise, loads and doubt about the plant, so it is as small as those allow.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, scalar
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.nested import NO_LIMIT
from upslope.storage.names import stored_as

PRICE = 50.0  # typical rewards a step, for each deviation of a reading by which it is past the margin
SHARPEST = 0.01  # deviations over which that price sets in, at the least
KNEE = 1.2  # a softer price reaches further inside, so its knee moves out by this many of its widths
WIDENING, NARROWING = 0.03, 0.01  # how fast an overrun follows larger and smaller ones
# A safety and a softness. At a sharp knee only the rare steps beyond it have a gradient, which is too noisy to hug a
# limit by. But a soft one keeps rare excursions less far away, so it needs a model that the policy has put to the test.
WARY, HUGGING = (1.9, 0.0), (2.5, 1.5)
WIDEST = 0.5  # deviations
UNTRUSTED = 0.75  # the share of the room between a limit and all experience that is left alone, as no model knows it
TAKING_OVER = 0.3  # the first share of a rollout, which another controller's actions may have doomed


@stored_as("limits", "seen", "overruns", "safety", "softness")
class Margins(NamedTuple):
    """Each array is [least and most, readings]."""

    limits: Array
    seen: Array
    overruns: Array  # how far past its margin the worst of a batch of rollouts usually goes, in deviations
    safety: Array  # the margin, in usual overruns
    softness: Array  # the overruns over which the price sets in

    @classmethod
    def empty(cls, readings: int, hugging: bool = False) -> Margins:
        unlimited = np.repeat(np.float32([[-NO_LIMIT], [NO_LIMIT]]), readings, 1)
        return cls(
            unlimited, unlimited, np.zeros((2, readings), np.float32), *map(scalar, HUGGING if hugging else WARY)
        )

    def cost(self, units: Units, rollout: Transition) -> Array:
        """In typical rewards."""
        width = jnp.maximum(self.softness * self.overruns, SHARPEST)[None, None]
        past_knee = self._past_margin(units, rollout) - KNEE * (width - SHARPEST)
        return PRICE * (width * jax.nn.softplus(past_knee / width)).sum()

    def learn(self, units: Units, rollout: Transition) -> Margins:
        past, episode_step = self._past_margin(units, rollout), rollout.episode_step[..., None, None]
        time = np.arange(len(past), dtype=np.int32)[:, None, None, None]
        # An episode that begins past the margin is not held against it until it has come inside.
        was_inside = jax.lax.cummax(jnp.where(past <= 0, time, -(2**30)), 0) >= time - episode_step
        is_own = (time >= TAKING_OVER * len(past)) | (episode_step <= time)
        worst = jnp.clip(
            jnp.where(was_inside & is_own & jnp.isfinite(past), past, 0).max((0, 1)), 0, WIDEST / self.safety
        )
        rate = jnp.where(worst > self.overruns, WIDENING, NARROWING)
        return self._replace(overruns=self.overruns + rate * (worst - self.overruns))

    def towards_limits(self, real: Array, shifted: Array, layout: ObservationLayout) -> Array:
        """Observations of stretches. In every other one, each limited loop's set points move as near to a limit as
        any has been. Few real stretches come near, and those would not show the worst that can happen there."""
        turn = np.arange(real.shape[1]) % 4
        for found, wanted in layout.filters.tracked if layout.filters else ():
            set_points, has_limit = layout.newest(real)[..., wanted], jnp.abs(self.limits[:, found]) < NO_LIMIT
            is_high = has_limit[1] & (~has_limit[0] | (turn == 0))
            shift = jnp.where(
                is_high, self.seen[1, wanted] - set_points.max(0), self.seen[0, wanted] - set_points.min(0)
            )
            moves, place = has_limit.any() & (turn % 2 == 0), layout.size - layout.frame_size + wanted
            moved = jnp.where(moves[None], set_points + shift[None], shifted[..., place])
            shifted = jnp.asarray(shifted).at[..., place].set(moved)
        return shifted

    def _past_margin(self, units: Units, rollout: Transition) -> Array:
        """[time, rollouts, least and most, readings], in deviations."""
        layout, reals = units.layout, units.layout.reals
        readings = layout.newest(rollout.next_obs)[..., None, :reals]
        errors = len(layout.filters.tracked) if layout.filters else 0
        deviations = jnp.sqrt(units.obs.variance[layout.measured - errors - reals :][:reals])
        deviations, outwards = jnp.where(deviations > 0, deviations, 1)[None], np.float32([[-1], [1]])
        margins = self.safety * self.overruns * deviations
        untrusted = UNTRUSTED * jnp.maximum(outwards * (self.limits - self.seen), 0)
        # No set point is given up for want of experience alone.
        wanted = dict(layout.filters.tracked if layout.filters else ())
        furthest = jnp.asarray(self.seen)[:, np.array([wanted.get(place, place) for place in range(reals)], np.int32)]
        is_tracked = np.isin(np.arange(reals), [*wanted])[None]
        spare = jnp.maximum(outwards * (self.limits - furthest) - margins - 3 * SHARPEST * deviations, 0)
        margins += jnp.where(is_tracked, jnp.minimum(untrusted, spare), untrusted)
        beyond = outwards[None, None] * (readings - self.limits[None, None]) + margins[None, None]
        return jnp.maximum(beyond / deviations[None, None], -1e3)
