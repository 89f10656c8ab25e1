"""PPO: Schulman et al., "Proximal Policy Optimization Algorithms" (2017), algorithm 1 with the clipped objective,
and generalised advantage estimation (Schulman et al. 2016).

Departures: advantages are standardised over recent rollouts, not each minibatch, so a minibatch may be of any size;
and the actor and the critic, which share no weights, have their gradients shortened separately.
"""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task, setting
from upslope.agents.on_policy.base import STEPS_REMEMBERED, GradientAgent, Samples, State
from upslope.common import checks
from upslope.common.arrays import Array, Tree
from upslope.data import returns
from upslope.data.transition import Transition
from upslope.data.units.moments import Moments
from upslope.data.units.running import Units


class PPO(GradientAgent):
    """Several passes over each rollout, with no gain from moving far from the policy that collected it."""

    name: ClassVar[str] = "ppo"

    horizon: int = setting(1024, checks.whole(1, 100_000), "Steps that each environment takes between updates")
    batch_size: int = setting(128, checks.whole(1, 1_000_000), "The most steps in a minibatch")
    epochs: int = setting(10, checks.whole(1, 1_000), "Passes over each rollout")
    trace_decay: float = setting(0.95, checks.fraction, "Weight of later TD errors in an advantage (λ)")
    clip: float = setting(0.2, checks.positive, "How far the probability ratio may gain by moving (ε)")

    def init(self, task: Task, rng: np.random.Generator) -> State:
        return super().init(task, rng)._replace(own=Moments.empty())

    def advantages(self, rollout: Transition, value: Array, next_value: Array) -> Array:
        """Â = Σ (γλ)ᵏ δₜ₊ₖ: equation 11."""
        errors = returns.td_errors(rollout.reward, value, next_value, rollout.terminated, self.discount)
        return returns.to_go(errors, returns.continues(rollout.episode_step), self.discount * self.trace_decay)

    def standardised(self, spread: Moments, advantage: Array, real: Array) -> tuple[Moments, Array]:
        """By one rollout's deviation alone, a crash would count for no more than the small gain that risks it."""
        advantage -= Moments.empty().update(advantage, real).mean
        spread = spread.recent(STEPS_REMEMBERED if self.normalise else 0).update(advantage, real)
        return spread, advantage / jnp.where(spread.variance > 0, jnp.sqrt(spread.variance), 1)

    def gain(self, log_prob: Array, samples: Samples) -> Array:
        """Equation 7. The bound keeps a ratio that is hugely too large from overflowing."""
        ratio = jnp.exp(jnp.minimum(log_prob - samples.log_prob, 20))
        gain, clipped = ratio * samples.advantage, jnp.clip(ratio, 1 - self.clip, 1 + self.clip) * samples.advantage
        return jnp.where(gain <= clipped, gain, jax.lax.stop_gradient(clipped))

    def improve(self, state: State, rollout: Transition, units: Units, rate: Array, key: Array) -> State:
        value, next_value = self.values(state, jnp.stack([rollout.obs, rollout.next_obs]))
        advantage = self.advantages(rollout._replace(reward=self.centred(state, rollout)), value, next_value)
        state, samples = self.prepared(state, rollout, rollout.real, advantage, value + advantage)
        spread, advantage = self.standardised(state.own, advantage.ravel(), rollout.real.ravel())
        log_prob = self.likelihood(state, state.actor.learner.network, samples)[0]
        samples = samples._replace(advantage=advantage, log_prob=log_prob)
        state = state._replace(units=units, own=spread)  # the ratio now covers the change of units too
        minibatches = self.minibatches(len(samples.weight), key)

        def passes(step: Callable[..., Tree], learner: Tree) -> Tree:
            def take(learner: Tree, rows: Array) -> tuple[Tree, None]:
                batch = jax.tree.map(lambda x: x.at[rows].get(mode="clip"), samples)
                weight = batch.weight * (rows < len(samples.weight)) * (len(samples.weight) / len(rows))
                return step(state, learner, batch._replace(weight=weight), rate), None

            return jax.lax.scan(take, learner, minibatches)[0]

        return state._replace(actor=passes(self.climb, state.actor), critic=passes(self.fit, state.critic))

    def minibatches(self, count: int, key: Array) -> Array:
        """The rows of each, for all epochs. They are of one size, so a few places may lie past the last row."""
        batches = -(-count // self.batch_size)
        shuffle = jax.random.permutation(key, batches * -(-count // batches))
        # Powers of one shuffle: sorting afresh for each epoch would take as long as its updates.
        orders = jax.lax.scan(lambda order, _: (shuffle[order], order), shuffle, length=self.epochs)[1]
        return orders.reshape(self.epochs * batches, -1)
