"""Advantage actor-critic: the synchronous form of Mnih et al., "Asynchronous Methods for Deep Reinforcement Learning"
(ICML 2016), or, with `q_critic`, the actor-critic of CS231n's lecture. The critic values the current policy.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task
from upslope.agents.choice import ACTIONS_TAKEN
from upslope.agents.on_policy.base import OnPolicyAgent, State
from upslope.agents.settings import setting
from upslope.common import checks
from upslope.common.arrays import Array
from upslope.data import returns
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.errors import UpslopeError
from upslope.nn.layers import Heads


class A2C(OnPolicyAgent):
    """One step on each short rollout, weighting ∇log π by the critic's estimate of Q − V."""

    name: ClassVar[str] = "a2c"

    horizon: int = setting(32, checks.whole(1, 100_000), "Steps collected between updates")
    trace_decay: float = setting(0.95, checks.fraction, "Weight of later TD errors (λ); 1 gives n-step returns")
    entropy_weight: float = setting(0.01, checks.number(0), "The bonus for the policy's entropy")
    q_critic: bool = setting(False, checks.flag, "Discrete actions: learn Q by expected Sarsa, with V = Σ π Q")

    def critic_outputs(self, task: Task) -> int:
        if self.q_critic and not ACTIONS_TAKEN["Discrete"](task.actions):
            raise UpslopeError(f"q_critic needs Discrete actions, but the action space is {task.actions.space}.")
        return task.actions.options if self.q_critic else 1

    def q_and_v(self, state: State, obs: Array, action_mask: Array) -> tuple[Array, Array]:
        """Q(s, ·), and V(s) = Σ π(a|s) Q(s, a)."""
        actor, _ = state.actor.network
        q = self.outputs(state, self.critic_head(state), obs)
        scores = state.actions.scores(self.outputs(state, actor, obs), action_mask)[..., 0, :]
        return q, (jax.nn.softmax(scores) * q).sum(-1)

    def update(self, state: State, rollout: Transition, units: Units, rate: Array, key: jax.Array) -> State:
        if self.q_critic:
            q, value = self.q_and_v(state, rollout.obs, rollout.action_mask)
            _, next_value = self.q_and_v(state, rollout.next_obs, rollout.next_action_mask)
            estimate = jnp.take_along_axis(q, rollout.action.astype(np.int32), -1)[..., 0]
        else:
            estimate, next_value = self.values(state, jnp.stack([rollout.obs, rollout.next_obs]))
        reward = self.centred_rewards(state, rollout)
        errors = returns.td_errors(reward, estimate, next_value, rollout.terminated, self.discount)
        continues = returns.continues(rollout.episode_step)
        correction = returns.discounted_sums(errors, continues, self.discount * self.trace_decay)
        advantage = estimate - value if self.q_critic else correction
        state, samples = self.to_samples(state, rollout, rollout.real, advantage, estimate + correction)
        return self.policy_gradient_step(state, samples, rate)._replace(units=units)

    def heads(self, state: State, action_size: int) -> Heads:
        heads = super().heads(state, action_size)
        if not self.q_critic:
            return heads
        *network, scale = self.critic_head(state)
        for_each_action = jax.tree.map(lambda x: x.repeat(state.actions.options), scale)
        return heads._replace(q=(*network, for_each_action), value=None)
