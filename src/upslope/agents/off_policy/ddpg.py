"""DDPG: Lillicrap et al., "Continuous control with deep reinforcement learning" (ICLR 2016), algorithm 1.

Departures: running statistics stand in for batch normalisation, there is no weight decay, and actor and
critic share one step size.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from upslope.agents.base import Task, changed, setting
from upslope.agents.off_policy.actor_critic import ReplayActorCritic
from upslope.common import checks
from upslope.common.arrays import Array, clip
from upslope.data.replay import Batch
from upslope.nn import value_scale
from upslope.nn.layers import Network, Tanh, forward
from upslope.nn.train_state import TrainState


class Nets(NamedTuple):
    actor: TrainState
    critics: TrainState
    target_actor: Array
    target_critics: Array
    critic_loss: Array = np.float32(0)
    actor_loss: Array = np.float32(0)


class DDPG(ReplayActorCritic):
    """The deterministic policy gradient with neural networks, replay and target networks."""

    name: ClassVar[str] = "ddpg"

    noise: float = setting(0.2, checks.number(0), "Deviation of the exploration noise, in half action ranges")
    noise_correlation: float = changed(ReplayActorCritic, "noise_correlation", 0.85)

    def init_nets(self, task: Task, rng: np.random.Generator) -> Nets:
        actor = TrainState.of((*self.new_actor(task, rng, task.actions.size), Tanh()))
        critic = self.new_critics(task, rng, 1)
        return Nets(actor, critic, actor.weights, critic.weights)

    def explore(self, output: Array, normal: Array) -> Array:
        return clip(output + self.noise * normal, -1, 1)

    def target(self, nets: Nets, batch: Batch) -> Array:
        """y = r + γ Q′(s′, μ′(s′))"""
        next_action = forward(nets.actor.using(nets.target_actor), batch.next_obs)
        next_q = value_scale.lowest(nets.critics.using(nets.target_critics), batch.next_obs, next_action)
        return batch.reward + batch.bootstrap * self.scale.value(next_q)

    def update(self, nets: Nets, batch: Batch, normal: Array) -> Nets:
        critic, critic_loss = self.fit_critics(nets.critics, batch, self.target(nets, batch))

        def actor_loss(actor: Network) -> Array:
            """−Q(s, μ(s)), whose gradient is the deterministic policy gradient."""
            (q,) = value_scale.outputs(critic.network, batch.obs, forward(actor, batch.obs))
            return -(batch.weight * q).mean()

        actor, loss = nets.actor.minimise(actor_loss, self.learning_rate)
        target_actor = actor.pull(nets.target_actor, self.target_rate)
        target_critic = critic.pull(nets.target_critics, self.target_rate)
        return Nets(actor, critic, target_actor, target_critic, critic_loss, loss)
