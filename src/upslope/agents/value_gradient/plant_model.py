"""A learnt model of a plant: how each reading changes in a step, and what that step pays."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Scalar, scalar
from upslope.data.transition import Transition
from upslope.data.units.moments import Mean, Moments
from upslope.data.units.running import Units, standardiser
from upslope.nn import networks as nn
from upslope.nn.features import action_features, measurements, reading_features
from upslope.nn.layers import Network, forward
from upslope.nn.soap import Soap
from upslope.spaces.layout import ObservationLayout
from upslope.storage.names import stored_as

DYNAMICS_HIDDEN, REWARD_HIDDEN = (32,), (32, 32)
SMALL_ERROR = 0.05  # deviations; larger errors count by their size, so that a jump in an unseen load teaches little
FURTHEST = 30.0  # deviations of an input; an imagined plant that runs away stays finite
STANDS_STILL = 0.95  # the share of steps in which a set point, or any other input from outside, does not change


@stored_as("dynamics", "reward", "changes", "still", "error")
class PlantModel(NamedTuple):
    dynamics: Soap
    reward: Soap
    changes: Moments  # of each reading in a step
    still: Moments  # whether it did not change
    error: Array  # the mean size of the latest batch's errors of dynamics, in deviations of a change

    @classmethod
    def empty(cls, layout: ObservationLayout, action_size: int, rng: np.random.Generator) -> PlantModel:
        dynamics = nn.with_shortcut(DYNAMICS_HIDDEN, layout.size + action_size, layout.reals, rng)
        reward = nn.Architecture(REWARD_HIDDEN, gain=2.0).network(
            layout.present_size + layout.size + action_size, 1, rng
        )
        moments = Moments.empty(layout.reals)
        return cls(Soap.of(dynamics), Soap.of(reward), moments, moments, scalar(0))

    def including(self, rollout: Transition, layout: ObservationLayout) -> PlantModel:
        changes, counted = changes_in(rollout, layout).reshape(-1, layout.reals), rollout.real.ravel()
        return self._replace(
            changes=self.changes.update(changes, counted), still=self.still.update(changes == 0, counted)
        )

    def responds(self, layout: ObservationLayout) -> Array:
        """For each reading, whether it is the plant's own, and not given from outside."""
        tracked, places = np.reshape(layout.filters.tracked if layout.filters else (), (-1, 2)), np.arange(layout.reals)
        return np.isin(places, tracked[:, 0]) | ((self.still.mean < STANDS_STILL) & ~np.isin(places, tracked[:, 1]))

    def causes(self, units: Units, obs: Array, applied: Array) -> Array:
        """The inputs of the dynamics. A set point is none: it moves a plant only by the actions that it prompts."""
        layout = units.layout
        x = jnp.clip(standardiser(units.obs, layout)(measurements(layout, obs)), -FURTHEST, FURTHEST)
        if layout.filters:
            own = self.responds(layout) @ reading_features(layout.filters).astype(np.float32)
            x *= jnp.expand_dims(own + action_features(layout.filters), range(x.ndim - 1))
        return jnp.concatenate([x, applied], -1)

    def change(self, network: Network, causes: Array, layout: ObservationLayout) -> Array:
        spread = jnp.sqrt(self.changes.variance) * self.responds(layout)
        return forward(network, causes) * jnp.expand_dims(spread, range(causes.ndim - 1))

    def paid(self, network: Network, units: Units, obs: Array, applied: Array, next_obs: Array) -> Array:
        """The reward, less the running statistics' datum."""
        before, after = (forward(units.features(), x) for x in (obs, next_obs))
        x = jnp.concatenate([before[..., -units.layout.present_size :], after, applied], -1)
        return units.rewards.moments.mean + units.scale.unit * forward(network, x)[..., 0]

    def learn(self, units: Units, batch: Transition, applied: Array, rate: Scalar) -> PlantModel:
        layout = units.layout

        def loss(errors: Array) -> Array:
            return Mean().update(jnp.sqrt(errors**2 + SMALL_ERROR**2).mean(-1), batch.real).mean

        def dynamics_loss(network: Network) -> Array:
            errors = self.change(network, self.causes(units, batch.obs, applied), layout) - changes_in(batch, layout)
            spread = jnp.sqrt(self.changes.variance)
            return loss(errors * jnp.where(self.responds(layout) & (spread > 0), 1 / spread, 0)[None])

        def reward_loss(network: Network) -> Array:
            errors = self.paid(network, units, batch.obs, applied, batch.next_obs) - batch.reward
            return loss(errors[:, None] / units.scale.unit)

        dynamics, error = self.dynamics.minimise(dynamics_loss, rate)
        return self._replace(dynamics=dynamics, reward=self.reward.minimise(reward_loss, rate)[0], error=error)


def changes_in(steps: Transition, layout: ObservationLayout) -> Array:
    return layout.newest(steps.next_obs) - layout.newest(steps.obs)
