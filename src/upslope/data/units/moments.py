"""Running means and variances."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, scalar
from upslope.storage.names import stored_as


@stored_as("weight", "mean")
class Mean(NamedTuple):
    """A weighted running mean of numbers."""

    weight: Array = scalar(0)
    mean: Array = scalar(0)

    def recent(self, count: int) -> Mean:
        """With the past weighing no more than `count` samples."""
        return self._replace(weight=jnp.minimum(self.weight, count))

    def update(self, samples: Array, weights: Array) -> Mean:
        weights = weights.astype(jnp.float32)
        total = self.weight + weights.sum()
        return Mean(total, self.mean + (weights * (samples - self.mean)).sum() / jnp.maximum(total, 1e-30))


@stored_as("weight", "mean", "variance")
class Moments(NamedTuple):
    """A weighted running mean and variance (Chan, Golub and LeVeque's pairwise update)."""

    weight: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, *shape: int) -> Moments:
        return cls(np.zeros((), np.float32), np.zeros(shape, np.float32), np.zeros(shape, np.float32))

    def recent(self, count: int) -> Moments:
        """With the past weighing no more than `count` samples."""
        return self._replace(weight=jnp.minimum(self.weight, count))

    def update(self, samples: Array, weights: Array) -> Moments:
        weights = weights.astype(jnp.float32)
        total = self.weight + weights.sum()
        shares = (weights / jnp.maximum(total, 1e-30)).reshape(-1, *[1] * self.mean.ndim)

        def deviations(centre: Array) -> Array:
            return jnp.clip(samples - centre[None], -1e18, 1e18)  # the squares must fit float32

        mean = self.mean + (shares * deviations(self.mean)).sum(0)
        old = self.weight / jnp.maximum(total, 1e-30) * (self.variance + (mean - self.mean) ** 2)
        return Moments(total, mean, old + (shares * deviations(mean) ** 2).sum(0))
