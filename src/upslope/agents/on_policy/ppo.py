"""PPO: Schulman et al., "Proximal Policy Optimization Algorithms" (2017), algorithm 1 with the clipped objective,
and generalised advantage estimation (Schulman et al. 2016).

Departures: advantages are standardised over recent rollouts, not each minibatch, so a minibatch may be of any size;
and the actor and the critic, which share no weights, have their gradients shortened separately.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from upslope.agents.base import Task
from upslope.agents.on_policy.base import STEPS_REMEMBERED, OnPolicyAgent, Samples, State
from upslope.agents.settings import setting
from upslope.common import checks
from upslope.common.arrays import Array, Scalar, ceil_div
from upslope.data import returns
from upslope.data.transition import Transition
from upslope.data.units.moments import Mean, Moments
from upslope.data.units.running import Units
from upslope.nn.train_state import TrainState


def clipped_objective(
    log_prob: Float[Array, " batch"],
    old_log_prob: Float[Array, " batch"],
    advantage: Float[Array, " batch"],
    clip: Scalar,
) -> Float[Array, " batch"]:
    """min(r Â, clip(r, 1 − ε, 1 + ε) Â), with r = π / π_old: equation 7."""
    ratio = jnp.exp(jnp.minimum(log_prob - old_log_prob, 20))  # the bound keeps it from overflowing
    unclipped = ratio * advantage
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip) * advantage
    # The minimum. Wherever the clipped term is the lower, it is a constant.
    return jnp.where(unclipped <= clipped, unclipped, jax.lax.stop_gradient(clipped))


def minibatch_rows(count: int, batch_size: int, epochs: int, key: jax.Array) -> Array:
    """[minibatches, rows], for all epochs. They are of one size, so a few places may lie past the last row."""
    per_epoch = ceil_div(count, batch_size)
    shuffle = jax.random.permutation(key, per_epoch * ceil_div(count, per_epoch))
    # Each epoch applies the same permutation again. Sorting afresh would take as long as the epoch's updates.
    _, orders = jax.lax.scan(lambda order, _: (shuffle[order], order), shuffle, length=epochs)
    return orders.reshape(epochs * per_epoch, -1)


def minibatch(samples: Samples, rows: Array) -> Samples:
    """Its weights sum to about 1, as the whole rollout's do."""
    count = len(samples.weight)
    batch = jax.tree.map(lambda x: x.at[rows].get(mode="clip"), samples)
    return batch._replace(weight=batch.weight * (rows < count) * (count / len(rows)))


class PPO(OnPolicyAgent):
    """Several passes over each rollout, with no gain from moving far from the policy that collected it."""

    name: ClassVar[str] = "ppo"

    horizon: int = setting(1024, checks.whole(1, 100_000), "Steps that each environment takes between updates")
    batch_size: int = setting(128, checks.whole(1, 1_000_000), "The most steps in a minibatch")
    epochs: int = setting(10, checks.whole(1, 1_000), "Passes over each rollout")
    trace_decay: float = setting(0.95, checks.fraction, "Weight of later TD errors in an advantage (λ)")
    clip: float = setting(0.2, checks.positive, "How far the probability ratio may gain by moving (ε)")

    def init(self, task: Task, rng: np.random.Generator) -> State:
        return super().init(task, rng)._replace(carry=Moments.empty())  # of recent advantages

    def update(self, state: State, rollout: Transition, units: Units, rate: Array, key: jax.Array) -> State:
        rollout = rollout._replace(reward=self.centred_rewards(state, rollout))
        value, next_value = self.values(state, jnp.stack([rollout.obs, rollout.next_obs]))
        advantage = returns.generalised_advantages(rollout, value, next_value, self.discount, self.trace_decay)

        state, samples = self.to_samples(state, rollout, rollout.real, advantage, value + advantage)
        spread, advantage = self._standardised(state.carry, advantage.ravel(), rollout.real.ravel())
        old_log_prob, _ = self.log_prob_and_entropy(state, state.actor.network, samples)
        samples = samples._replace(advantage=advantage, log_prob=old_log_prob)
        # π_old saw observations standardised by the old statistics. From here on, π sees them by the new ones.
        state = state._replace(units=units, carry=spread)

        def improve_actor(actor: TrainState, rows: Array) -> tuple[TrainState, Array]:
            batch = minibatch(samples, rows)

            def objective(log_prob: Array) -> Array:
                assert batch.log_prob is not None
                return clipped_objective(log_prob, batch.log_prob, batch.advantage, self.clip)

            return self.actor_step(state, actor, batch, objective, rate)

        def improve_critic(critic: TrainState, rows: Array) -> tuple[TrainState, None]:
            return self.critic_step(state, critic, minibatch(samples, rows), rate), None

        assert state.critic is not None
        schedule = minibatch_rows(len(samples.weight), self.batch_size, self.epochs, key)
        actor, entropies = jax.lax.scan(improve_actor, state.actor, schedule)
        critic, _ = jax.lax.scan(improve_critic, state.critic, schedule)
        return state._replace(actor=actor, critic=critic, entropy=entropies[-1])

    def _standardised(self, spread: Moments, advantage: Array, real: Array) -> tuple[Moments, Array]:
        """By one rollout's deviation alone, a crash would count for no more than the small gain that risks it."""
        advantage = advantage - Mean().update(advantage, real).mean
        spread = spread.recent(STEPS_REMEMBERED if self.normalise else 0).update(advantage, real)
        return spread, advantage / jnp.where(spread.variance > 0, jnp.sqrt(spread.variance), 1)
