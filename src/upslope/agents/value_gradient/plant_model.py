"""A learnt model of a plant: how each reading changes in a step, and what that step pays."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, NumpyArray, Scalar, row, scalar
from upslope.data.set_points import STANDS_STILL
from upslope.data.transition import Transition
from upslope.data.units.moments import Mean, Moments
from upslope.data.units.running import Units, standardiser
from upslope.nn import networks as nn
from upslope.nn.features import action_features, measurements, reading_features
from upslope.nn.layers import Network, forward
from upslope.nn.soap import Soap
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.memory import Filters
from upslope.storage.names import stored_as

DYNAMICS_HIDDEN, REWARD_HIDDEN = (32,), (32, 32)
SMALL_ERROR = 0.05  # deviations; larger errors count by their size, so that a jump in an unseen load teaches little
# The share of its error that the dynamics must save for each unit of weight in their hidden layer. Left free, that
# layer learns to tell one episode's loads and gains from another's, which spoils its answers about other actions.
NONLINEARITY = 0.007
SET_POINT_SHIFT = 0.5  # deviations, at most
FURTHEST = 30.0  # deviations of an input; an imagined plant that runs away stays finite


@stored_as("dynamics", "reward", "changes", "still", "error", "waits")
class PlantModel(NamedTuple):
    dynamics: Soap
    reward: Soap
    changes: Moments  # of each reading in a step
    still: Moments  # whether it did not change
    error: Array  # the mean size of the latest batch's errors of dynamics, in deviations of a change
    waits: Array | None = None  # for each action, steps for which it is known to have no effect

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
        if self.waits is not None:
            # Under feedback, the latest actions tell of past noise, and would seem to act within the dead time.
            assert layout.filters is not None
            obs = layout.filters.without_latest_actions(obs, jnp.maximum(self.waits - 1, 0))
            applied *= row(self.waits == 0, applied)
        x = jnp.clip(standardiser(units.obs, layout)(measurements(layout, obs)), -FURTHEST, FURTHEST)
        if layout.filters:
            own = self.responds(layout) @ reading_features(layout.filters).astype(np.float32)
            x *= jnp.expand_dims(own + action_features(layout.filters), range(x.ndim - 1))
        return jnp.concatenate([x, applied], -1)

    def causes_at_gain(
        self,
        units: Units,
        obs: Array,
        applied: Array,
        real_causes: Array,
        gain: Array,
        delays: NumpyArray | None = None,
    ) -> Array:
        """As if each action's departure from the real one had been `gain` times as large, and so many steps later."""
        layout, is_action = units.layout, np.ones(real_causes.shape[-1], bool)
        is_action[: layout.size] = action_features(layout.filters) if layout.filters else False
        departures = self.causes(units, obs, applied) - real_causes
        if delays is not None and layout.filters:
            places = _later(layout.filters, len(is_action), delays)
            departures = jnp.take_along_axis(departures, places, -1, mode="fill", fill_value=0)
        return real_causes + jnp.where(row(is_action, obs), gain, 1) * departures

    def change(self, network: Network, causes: Array, layout: ObservationLayout) -> Array:
        spread = jnp.sqrt(self.changes.variance) * self.responds(layout)
        return forward(network, causes) * jnp.expand_dims(spread, range(causes.ndim - 1))

    def paid(self, network: Network, units: Units, obs: Array, applied: Array, next_obs: Array) -> Array:
        """The reward, less the running statistics' datum."""
        before, after = (forward(units.features(), x) for x in (obs, next_obs))
        x = jnp.concatenate([before[..., -units.layout.present_size :], after, applied], -1)
        return units.rewards.moments.mean + units.scale.unit * forward(network, x)[..., 0]

    def learn_dynamics(
        self, units: Units, batch: Transition, applied: Array, rate: Scalar, price: Scalar = NONLINEARITY
    ) -> PlantModel:
        layout, spread = units.layout, jnp.sqrt(self.changes.variance)
        scales = jnp.where(self.responds(layout) & (spread > 0), 1 / spread, 0)[None]

        def loss(network: Network) -> Array:
            errors = self.change(network, self.causes(units, batch.obs, applied), layout) - changes_in(batch, layout)
            return jnp.log(_mean_size(errors * scales, batch)) + price * nn.hidden_weight(network)

        dynamics, value = self.dynamics.minimise(loss, rate)
        error = jnp.exp(value - price * nn.hidden_weight(self.dynamics.network))
        return self._replace(dynamics=dynamics, error=error)

    def learn_reward(self, units: Units, batch: Transition, applied: Array, rate: Scalar) -> PlantModel:
        def loss(network: Network) -> Array:
            errors = self.paid(network, units, batch.obs, applied, batch.next_obs) - batch.reward
            return _mean_size(errors[:, None] / units.scale.unit, batch)

        return self._replace(reward=self.reward.minimise(loss, rate)[0])


def _later(filters: Filters, width: int, delays: NumpyArray) -> NumpyArray:
    """For each delay, the cause that takes each one's place. It is `width` where an action is too old or too new."""
    size, first = len(filters.limited), sum(filters.widths[1:3])
    by_age = np.r_[width - size : width, first : first + filters.lags * size]
    places = np.tile(np.arange(width, dtype=np.int32), (len(delays), 1))
    for each, delay in zip(places, delays, strict=True):
        ages = np.arange(len(by_age)) + delay * size
        each[by_age] = np.where((ages >= 0) & (ages < len(by_age)), by_age[ages % len(by_age)], width)
    return places


def with_other_set_points(obs: Array, units: Units, uniform: Array) -> Array:
    """Each set point moved a little. Experience holds few, and a policy would learn which load came with each."""
    layout = units.layout
    if not (layout.filters and layout.filters.tracked):
        return obs
    is_set_point = np.isin(np.arange(layout.reals), [wanted for _, wanted in layout.filters.tracked])
    deviations = jnp.sqrt(units.obs.variance[-layout.present_size :][: layout.reals])
    return (
        jnp.asarray(obs).at[..., -layout.reals :].add(row(SET_POINT_SHIFT * deviations * is_set_point, obs) * uniform)
    )


def _mean_size(errors: Array, batch: Transition) -> Array:
    return Mean().update(jnp.sqrt(errors**2 + SMALL_ERROR**2).mean(-1), batch.real).mean


def changes_in(steps: Transition, layout: ObservationLayout) -> Array:
    return layout.newest(steps.next_obs) - layout.newest(steps.obs)
