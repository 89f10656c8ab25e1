"""PPO: Schulman et al., "Proximal Policy Optimization Algorithms" (2017), algorithm 1 with the clipped objective,
and generalised advantage estimation (Schulman et al. 2016).

Departure: advantages are standardised over the rollout, not each minibatch, so a minibatch may be of any size.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp

from upslope.agents.base import setting
from upslope.agents.gradient_agent import GradientAgent, Samples, State
from upslope.parts import checks, returns
from upslope.parts.arrays import Array
from upslope.parts.transition import Transition
from upslope.parts.units import Moments


class PPO(GradientAgent):
    """Several passes over each rollout, with no gain from moving far from the policy that collected it."""

    name: ClassVar[str] = "ppo"

    horizon: int = setting(1024, checks.whole(1, 100_000), "Steps that each environment takes between updates")
    batch_size: int = setting(128, checks.whole(1, 1_000_000), "The most steps in a minibatch")
    epochs: int = setting(10, checks.whole(1, 1_000), "Passes over each rollout")
    trace_decay: float = setting(0.95, checks.fraction, "Weight of later TD errors in an advantage (λ)")
    clip: float = setting(0.2, checks.positive, "How far the probability ratio may gain by moving (ε)")

    def advantages(self, rollout: Transition, value: Array, next_value: Array) -> Array:
        """Â = Σ (γλ)ᵏ δₜ₊ₖ: equation 11."""
        errors = returns.td_errors(rollout.reward, value, next_value, rollout.terminated, self.discount)
        return returns.to_go(errors, returns.continues(rollout.age), self.discount * self.trace_decay)

    def update(self, state: State, batch: Samples, rate: Array) -> State:
        def clipped_gain(log_prob: Array) -> Array:
            """Equation 7. The bound keeps a ratio that is hugely too large from overflowing."""
            ratio = jnp.exp(jnp.minimum(log_prob - batch.log_prob, 20))
            gains = (ratio * batch.advantage, jnp.clip(ratio, 1 - self.clip, 1 + self.clip) * batch.advantage)
            return jnp.where(gains[0] <= gains[1], gains[0], jax.lax.stop_gradient(gains[1]))

        return self.climb(state, batch, clipped_gain, rate)

    def improve(self, state: State, rollout: Transition, rate: Array, key: Array) -> State:
        value, next_value = self.values(state, jnp.stack([rollout.obs, rollout.next_obs]))
        advantage = self.advantages(rollout, value, next_value)
        state, samples = self.prepared(state, rollout, rollout.real, advantage, value + advantage)
        spread = Moments.empty().update(samples.advantage, samples.weight)
        samples = samples._replace(
            advantage=(samples.advantage - spread.mean) / (jnp.sqrt(spread.variance) + 1e-6),
            log_prob=self.likelihood(state, state.learner.network, samples)[0],
        )
        state = self.adapted(state, rollout)  # the ratio now covers the change of units too

        # Minibatches are equal, so the last may be filled up with rows that count for nothing.
        count = len(samples.weight)
        batches = -(-count // self.batch_size)
        shuffle = jax.random.permutation(key, batches * -(-count // batches))

        def epoch(_: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            order = shuffle[carry[1]]  # powers of one shuffle: sorting afresh would take as long as the updates

            def minibatch(state: State, rows: Array) -> tuple[State, None]:
                batch = jax.tree.map(lambda x: x[jnp.minimum(rows, count - 1)], samples)
                return self.update(state, batch._replace(weight=batch.weight * (rows < count)), rate), None

            return jax.lax.scan(minibatch, carry[0], order.reshape(batches, -1))[0], order

        return jax.lax.fori_loop(0, self.epochs, epoch, (state, jnp.arange(len(shuffle))))[0]
