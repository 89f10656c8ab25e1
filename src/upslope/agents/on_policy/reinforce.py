"""REINFORCE: Williams, "Simple statistical gradient-following algorithms" (1992), with the estimators of CS231n's
lecture on deep reinforcement learning. `parts.returns.psi` has their equations.

It learns from whole episodes, so those unfinished at a rollout's end are carried into the next.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task, setting
from upslope.agents.on_policy.base import GradientAgent, State
from upslope.common import checks
from upslope.common.arrays import Array
from upslope.data import returns
from upslope.data.transition import Transition
from upslope.data.units.running import Units

AVERAGE_RATE = 0.2  # how far the moving average goes towards each update's mean return


class Carried(NamedTuple):
    steps: Transition  # the latest `longest_episode` rows
    waiting: Array  # which of them have not been learnt from
    average: Array  # of past returns


class Reinforce(GradientAgent):
    """∇J ≈ Σ Ψₜ ∇log π(aₜ|sₜ), with one step for each rollout's finished episodes."""

    name: ClassVar[str] = "reinforce"

    entropy_weight: float = setting(0.01, checks.number(0), "The bonus for the policy's entropy")
    estimator: str = setting("baseline", checks.one_of(*returns.ESTIMATORS), f"Ψ: {', '.join(returns.ESTIMATORS)}")
    horizon: int = setting(500, checks.whole(1, 100_000), "Steps collected between updates")
    longest_episode: int = setting(1000, checks.whole(1, 100_000), "A step waits at least this long for its return")

    def critic_outputs(self, task: Task) -> int:
        return int(self.estimator in ("baseline", "advantage"))

    def init(self, task: Task, rng: np.random.Generator) -> State:
        state, steps = super().init(task, rng), task.zeros(self.longest_episode)
        # Runs side by side share their whole-number counters, but here each skips its own updates.
        actor, critic = jax.tree.map(lambda x: x.astype(np.float32), (state.actor, state.critic))
        carried = Carried(steps._replace(next_obs=None), steps.terminated, np.float32(0))
        return state._replace(actor=actor, critic=critic, own=carried)

    def improve(self, state: State, rollout: Transition, units: Units, rate: Array, key: Array) -> State:
        state, carried = state._replace(units=units), state.own
        steps = jax.tree.map(lambda *parts: jnp.concatenate(parts), carried.steps, rollout._replace(next_obs=None))
        waiting, goes_on = jnp.concatenate([carried.waiting, rollout.real]), returns.continues(steps.episode_step)
        ends = (~goes_on).at[-1].set(rollout.terminated[-1] | rollout.truncated[-1])
        finished = returns.to_go(ends.astype(jnp.float32), goes_on, 1.0) > 0
        leaving = jnp.arange(len(ends))[:, None] < self.horizon
        ready = waiting & (finished | leaving)

        # The estimators with no baseline are as published: a wage adds to their variance.
        published = steps.reward + state.units.rewards.datum
        reward = self.centred(state, steps) if self.estimator in returns.WITH_BASELINE else published
        outcome = returns.to_go(reward, goes_on, self.discount)
        baseline, td_error = carried.average, None
        if state.critic:
            baseline = self.values(state, steps.obs)
            # Like the returns that V is fitted to, this stops at a time limit.
            td_error = returns.td_errors(reward, baseline, jnp.roll(baseline, -1, 0), ~goes_on, self.discount)
        psi = returns.psi(self.estimator, reward, steps.episode_step, self.discount, baseline, td_error)
        state, samples = self.prepared(state, steps, ready, psi, outcome)
        stepped = self.step_both(state, samples, rate)

        surprise = jnp.where(ready, outcome - carried.average, 0).sum() / jnp.maximum(ready.sum(), 1)
        average = carried.average + jnp.maximum(AVERAGE_RATE, 1 / stepped.actor.learner.updates) * surprise
        kept, still_waiting = jax.tree.map(lambda x: x[self.horizon :], (steps, waiting & ~ready))
        # With nothing to learn from, Adam's momentum alone would move the weights.
        state = jax.tree.map(lambda new, old: jnp.where(ready.any(), new, old), stepped, state)
        return state._replace(own=Carried(kept, still_waiting, average))
