"""A smooth estimate of the chance that a step terminates, from the readings that it leads to.

Termination is a jump, which has no derivative. This has one near the readings at which episodes have terminated, and
next to none elsewhere. It sees no memory: a policy would learn to fool it by steering that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.nn import networks as nn
from upslope.nn.layers import Network, forward
from upslope.nn.train_state import TrainState
from upslope.spaces.layout import ObservationLayout
from upslope.storage.names import stored_as

ENDINGS_KEPT, ORDINARY_STEPS = 64, 256  # the two classes of one update
# Endings count as this share of steps. Their true share falls to zero as the policy learns, and it would then forget.
ENDINGS_SHARE = 0.01
UPDATES, LEARNING_RATE, HIDDEN = 16, 0.03, (16,)


@stored_as("classifier", "endings", "written")
class Hazard(NamedTuple):
    classifier: TrainState  # gives the log odds
    endings: Array  # a ring of the latest observations at which episodes terminated
    written: Array  # endings so far

    @classmethod
    def empty(cls, layout: ObservationLayout, rng: np.random.Generator) -> Hazard:
        network = nn.Architecture(HIDDEN, "tanh", last_gain=0.1).network(layout.present_size, 1, rng)
        return cls(TrainState.of(network), np.zeros((ENDINGS_KEPT, layout.size), np.float32), np.zeros((), np.int32))

    def rates(self, units: Units, obs: Array) -> Array:
        """−log(1 − p), which is about the chance p where that is small. It is zero until an episode has terminated."""
        return jax.nn.softplus(_log_odds(self.classifier.network, _present(units, obs))) * (self.written > 0)

    def learn(self, units: Units, rollout: Transition, key: jax.Array) -> Hazard:
        obs, terminated = rollout.next_obs.reshape(-1, rollout.next_obs.shape[-1]), rollout.terminated.ravel()
        number = jnp.cumsum(terminated, dtype=jnp.int32)
        place = jnp.where(
            terminated & (number <= ENDINGS_KEPT), (self.written + number - 1) % ENDINGS_KEPT, ENDINGS_KEPT
        )
        endings = jnp.asarray(self.endings).at[place].set(obs, mode="drop")
        written = self.written + jnp.minimum(number[-1], ENDINGS_KEPT)
        filled = (np.arange(ENDINGS_KEPT) < written) / jnp.clip(written, 1, ENDINGS_KEPT)
        rows = jax.random.bits(key, (UPDATES, ORDINARY_STEPS), jnp.uint32) % len(obs)
        ends, ordinary = _present(units, endings), _present(units, obs[rows.ravel()]).reshape(*rows.shape, -1)

        def improve(index: Array, classifier: TrainState) -> TrainState:
            def loss(network: Network) -> Array:
                false_alarms = jax.nn.softplus(_log_odds(network, ordinary[index])) * ~terminated[rows[index]]
                return false_alarms.mean() + ENDINGS_SHARE * filled @ jax.nn.softplus(-_log_odds(network, ends))

            return classifier.minimise(loss, LEARNING_RATE)

        updates = jnp.where(written > 0, UPDATES, 0)
        return Hazard(jax.lax.fori_loop(0, updates, improve, self.classifier), endings, written)


def _present(units: Units, obs: Array) -> Array:
    return forward(units.features(), obs.reshape(-1, obs.shape[-1]))[:, -units.layout.present_size :]


def _log_odds(network: Network, x: Array) -> Array:
    return forward(network, x)[:, 0]
