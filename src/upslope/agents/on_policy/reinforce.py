"""REINFORCE: Williams, "Simple statistical gradient-following algorithms" (1992), with the estimators of CS231n's
lecture on deep reinforcement learning.

It learns from whole episodes, so those unfinished at a rollout's end are carried into the next.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from upslope.agents.base import Task
from upslope.agents.on_policy.base import OnPolicyAgent, State
from upslope.agents.settings import setting
from upslope.common import checks
from upslope.common.arrays import Array, Scalar, scalar
from upslope.data import returns
from upslope.data.returns import discounted_sums
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.storage.names import stored_as

WITH_BASELINE = ("average", "baseline", "advantage")
ESTIMATORS = ("episode", "to-go", "discounted", *WITH_BASELINE)
AVERAGE_RATE = 0.2  # how far the moving average goes towards each update's mean return


def psi(
    estimator: str,
    reward: Float[Array, "time envs"],
    episode_step: Int[Array, "time envs"],
    discount: Scalar,
    baseline: Scalar,
    td_error: Float[Array, "time envs"] | None,
) -> Float[Array, "time envs"]:
    """The weight Ψₜ in ∇J ≈ Σₜ Ψₜ ∇log π(aₜ|sₜ), for each estimator.

    The first two estimate the gradient of the undiscounted return. The rest customarily drop an outer γᵗ, so they
    weight states by how often they are visited and actions by their discounted value: the gradient of no objective.
    """
    continues = returns.continues(episode_step)
    if estimator == "episode":
        so_far = discounted_sums(reward[::-1], episode_step[::-1] > 0, 1.0)[::-1]
        return so_far + discounted_sums(reward, continues, 1.0) - reward
    if estimator == "to-go":
        return discounted_sums(reward, continues, 1.0)
    if estimator == "discounted":
        return discounted_sums(reward, continues, discount)
    if estimator == "advantage":  # Q − V, where r + γV(s′) stands for Q
        assert td_error is not None
        return td_error
    return discounted_sums(reward, continues, discount) - baseline


@stored_as("steps", "waiting", "average")
class Carry(NamedTuple):
    steps: Transition  # the latest `longest_episode` rows, with no next observations
    waiting: Array  # which of them have not been learnt from
    average: Array  # of past returns


class Reinforce(OnPolicyAgent):
    """∇J ≈ Σ Ψₜ ∇log π(aₜ|sₜ), with one step for each rollout's finished episodes."""

    name: ClassVar[str] = "reinforce"

    entropy_weight: float = setting(0.01, checks.number(0), "The bonus for the policy's entropy")
    estimator: str = setting("baseline", checks.one_of(*ESTIMATORS), f"Ψ: {', '.join(ESTIMATORS)}")
    horizon: int = setting(500, checks.whole(1, 100_000), "Steps collected between updates")
    longest_episode: int = setting(1000, checks.whole(1, 100_000), "A step waits at least this long for its return")

    def critic_outputs(self, task: Task) -> int:
        return 1 if self.estimator in ("baseline", "advantage") else 0

    def blank_size(self, task: Task) -> int:
        return self.longest_episode * task.num_envs * task.layout.size

    def init(self, task: Task, rng: np.random.Generator) -> State:
        state, steps = super().init(task, rng), task.zeros(self.longest_episode)
        return state._replace(carry=Carry(steps.without("next_obs"), np.zeros_like(steps.terminated), scalar(0)))

    def update(self, state: State, rollout: Transition, units: Units, rate: Array, key: jax.Array) -> State:
        state, carry = state._replace(units=units), state.carry
        steps = jax.tree.map(lambda *parts: jnp.concatenate(parts), carry.steps, rollout.without("next_obs"))
        waiting = jnp.concatenate([carry.waiting, rollout.real])
        continues = returns.continues(steps.episode_step)
        ready = waiting & self._return_is_known(rollout, continues)

        if self.estimator in WITH_BASELINE:
            reward = self.centred_rewards(state, steps)
        else:  # as published: a wage adds to their variance
            reward = steps.reward + state.units.rewards.datum
        outcome = discounted_sums(reward, continues, self.discount)
        baseline, td_error = carry.average, None
        if state.critic is not None:
            baseline = self.values(state, steps.obs)
            # Like the returns that V is fitted to, this stops at a time limit.
            td_error = returns.td_errors(reward, baseline, jnp.roll(baseline, -1, 0), ~continues, self.discount)
        weights = psi(self.estimator, reward, steps.episode_step, self.discount, baseline, td_error)
        state, samples = self.to_samples(state, steps, ready, weights, outcome)
        stepped = self.policy_gradient_step(state, samples, rate)

        surprise = jnp.where(ready, outcome - carry.average, 0).sum() / jnp.maximum(ready.sum(), 1)
        average = carry.average + jnp.maximum(AVERAGE_RATE, 1 / stepped.actor.updates) * surprise
        kept, still_waiting = jax.tree.map(lambda x: x[self.horizon :], (steps, waiting & ~ready))
        # With nothing to learn from, Adam's momentum alone would move the weights.
        state = jax.tree.map(lambda new, old: jnp.where(ready.any(), new, old), stepped, state)
        return state._replace(carry=Carry(kept, still_waiting, average))

    def _return_is_known(self, rollout: Transition, continues: Array) -> Array:
        """For each carried and new step: whether its episode has ended, or it can be carried no longer."""
        ends = jnp.logical_not(continues).at[-1].set(rollout.terminated[-1] | rollout.truncated[-1])
        finished = discounted_sums(ends.astype(jnp.float32), continues, 1.0) > 0
        leaving = jnp.arange(len(ends))[:, None] < self.horizon
        return finished | leaving
