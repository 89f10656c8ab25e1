"""DDPG: Lillicrap et al., "Continuous control with deep reinforcement learning" (ICLR 2016), algorithm 1.

Departures: running statistics stand in for batch normalisation, there is no weight decay, and actor and
critic share one step size.
"""

from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from upslope.agents.base import Task
from upslope.agents.off_policy.actor_critic import ReplayActorCritic, q_outputs
from upslope.agents.settings import new_default, setting
from upslope.common import checks
from upslope.common.arrays import Array, clip
from upslope.data.replay import Batch
from upslope.nn.layers import Network, Tanh, forward
from upslope.nn.params import Params
from upslope.nn.train_state import TrainState, soft_update
from upslope.storage.names import stored_as


def td_target(
    reward: Float[Array, " batch"], discount: Float[Array, " batch"], next_q: Float[Array, " batch"]
) -> Float[Array, " batch"]:
    """y = r + γ Q′(s′, μ′(s′))."""
    return reward + discount * next_q


def critic_loss(error: Float[Array, " batch"], weight: Float[Array, " batch"]) -> Float[Array, ""]:
    """L = mean (Q(s, a) − y)²."""
    return (weight * error**2).mean()


def actor_loss(q: Float[Array, " batch"], weight: Float[Array, " batch"]) -> Float[Array, ""]:
    """−mean Q(s, μ(s)), whose gradient is the deterministic policy gradient: equation 6."""
    return -(weight * q).mean()


@stored_as("actor", "critics", "target_actor", "target_critics")
class Networks(NamedTuple):
    actor: TrainState
    critics: TrainState  # a list of one
    target_actor: Params
    target_critics: Params


class DDPG(ReplayActorCritic):
    """The deterministic policy gradient with neural networks, replay and target networks."""

    name: ClassVar[str] = "ddpg"

    noise: float = setting(0.2, checks.number(0), "Deviation of the exploration noise, in half action ranges")
    noise_correlation: float = new_default(ReplayActorCritic, "noise_correlation", 0.85)

    def init_networks(self, task: Task, rng: np.random.Generator) -> Networks:
        actor = TrainState.of((*self.new_actor(task, rng, task.actions.size), Tanh()))
        critics = self.new_critics(task, rng, 1)
        return Networks(actor, critics, actor.params, critics.params)

    def explore(self, output: Array, normal: Array) -> Array:
        return clip(output + self.noise * normal, -1, 1)

    def update(self, networks: Networks, batch: Batch, normal: Array) -> Networks:
        actor, critics, target_actor, target_critics = networks

        next_action = forward(target_actor.network, batch.next_obs)
        (next_q,) = q_outputs(target_critics.network, batch.next_obs, next_action)
        target = td_target(batch.reward, batch.discount, self.value_scale.value(next_q))

        def loss_of_critic(critic: list[Network]) -> Array:
            (q,) = q_outputs(critic, batch.obs, batch.action)
            return critic_loss(self.value_scale.error(q, target, batch.largest_error), batch.weight)

        critics = critics.minimise(loss_of_critic, self.learning_rate)

        def loss_of_actor(policy: Network) -> Array:
            (q,) = q_outputs(critics.network, batch.obs, forward(policy, batch.obs))
            return actor_loss(q, batch.weight)

        actor = actor.minimise(loss_of_actor, self.learning_rate)

        target_critics = soft_update(target_critics, critics.params, self.target_rate)
        target_actor = soft_update(target_actor, actor.params, self.target_rate)
        return Networks(actor, critics, target_actor, target_critics)
