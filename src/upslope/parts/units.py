"""Running statistics that let one set of defaults serve plants in any units.

An unstable plant's early episodes blow up, and a plain mean and deviation would describe only the
blow-ups. So steps whose cost dwarfs the rewards at the starts of episodes are left out of the statistics.
Observations far outside them are compressed, and count for less in losses.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.parts import pytrees  # noqa: F401
from upslope.parts.arrays import Array, library
from upslope.parts.form import Form
from upslope.parts.layers import Compress, Network, Standardise
from upslope.parts.transition import Transition

BLOW_UP = 10.0  # times the typical reward at the start of an episode
RUNAWAY = 100.0  # times the variance; a lander's crashes reach about 4
HOPELESS = 5.0  # the mean square of a state's features, beyond which a plant that runs away counts as lost
OBSERVATION_KNEE = np.array(3, np.float32)  # standard deviations


class Moments(NamedTuple):
    """A weighted running mean and variance (Chan, Golub and LeVeque's pairwise update)."""

    weight: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        return cls(np.zeros((), np.float32), np.zeros(shape, np.float32), np.zeros(shape, np.float32))

    def update(self, samples: Array, weights: Array) -> "Moments":
        total = self.weight + weights.sum()
        shares = (weights / jnp.maximum(total, 1e-30)).reshape(-1, *[1] * self.mean.ndim)

        def deviations(centre: Array) -> Array:
            return jnp.clip(samples - centre[None], -1e18, 1e18)  # the squares must fit float32

        mean = self.mean + (shares * deviations(self.mean)).sum(0)
        old = self.weight / jnp.maximum(total, 1e-30) * (self.variance + (mean - self.mean) ** 2)
        return Moments(total, mean, old + (shares * deviations(mean) ** 2).sum(0))


class Units(NamedTuple):
    obs: Moments
    all_obs: Moments  # with the blow-ups
    reward: Moments
    log_opening_reward: Moments  # of log |reward|, weighted towards the first steps of episodes
    form: Form

    @classmethod
    def empty(cls, form: Form) -> "Units":
        obs = Moments.empty(form.history * form.reals)
        return cls(obs, obs, Moments.empty(), Moments.empty(), form)

    def update(self, rollout: Transition) -> "Units":
        reward, age = rollout.reward.ravel(), rollout.age.ravel().astype(jnp.float32)
        log_size = jnp.log(jnp.maximum(abs(reward), 1e-30))
        opening = self.log_opening_reward.update(log_size, (reward != 0) / (1 + abs(age)) ** 2)
        ordinary = (reward >= 0) | (log_size <= opening.mean + np.float32(np.log(BLOW_UP)))
        real, obs, all_obs = rollout.real.ravel().astype(jnp.float32), self.obs, self.all_obs
        if self.form.reals:
            measured = self.form.measurements(rollout.obs.reshape(len(reward), -1))
            obs, all_obs = obs.update(measured, ordinary * real), all_obs.update(measured, real)
        return Units(obs, all_obs, self.reward.update(reward, ordinary * real), opening, self.form)

    def attention(self, features: Array) -> Array:
        """A sample's weight in a loss: about 2/3 for an ordinary state, and falling with the distance from those.

        Where blow-ups multiply some observation's variance many times, it falls steeply: the errors of those hopeless
        states would drown the fine differences near the set point. Elsewhere a far state may be a rare goal, or
        a crash to be learnt from.
        It depends on the state alone, so it changes where a network is accurate and not what it estimates.
        """
        runaway = (self.all_obs.variance > RUNAWAY * self.obs.variance).any()
        distance = (features**2).mean(-1)
        return 1 / (1 + 0.5 * distance) / (1 + (runaway * distance / HOPELESS) ** 4)

    def features(self, standardised: bool = True) -> Network:
        """The layers that take raw observations to a network's input."""
        if not standardised:
            return self.form.features(())
        mean, xp = self.obs.mean, library(self.obs.mean)
        deviation = xp.sqrt(self.obs.variance)
        # What varies by no more than float32's rounding is a constant, and its rounding is not magnified.
        spread = xp.where(deviation > 1e-6 * abs(mean), deviation, xp.maximum(abs(mean), 1))
        return self.form.features((Standardise(mean, spread), Compress(OBSERVATION_KNEE)))

    def reward_size(self) -> Array:
        """The root mean square. Rewards are never shifted: that would change what ending an episode is worth."""
        xp = library(self.reward.mean)
        size = xp.sqrt(self.reward.variance + self.reward.mean**2)
        return xp.where(size > 0, size, 1)
