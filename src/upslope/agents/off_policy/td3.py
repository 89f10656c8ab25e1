"""TD3: Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods"
(ICML 2018), algorithm 1. As there, the actor climbs the first critic, and all targets move on delayed steps.

In the losses, `weight` is lower for unusual states. Each error is Q − y in the units of the critic's output
(`ValueScale`). With `normalise=false`, the weights are 1 and the errors are plain Q − y.
"""

from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from upslope.agents.base import Task
from upslope.agents.off_policy.actor_critic import ReplayActorCritic, minimum, q_outputs
from upslope.agents.settings import setting
from upslope.common import checks
from upslope.common.arrays import Array, Scalar, clip
from upslope.data.replay import Batch
from upslope.nn.layers import Network, Tanh, forward
from upslope.nn.params import Params
from upslope.nn.train_state import TrainState, periodically, soft_update
from upslope.storage.names import stored_as


def smoothed_action(
    action: Float[Array, "batch action"], noise: Float[Array, "batch action"], limit: Scalar
) -> Float[Array, "batch action"]:
    """ã = μ′(s′) + clip(ε, −c, c), within the action's limits: equation 14."""
    return clip(action + clip(noise, -limit, limit), -1, 1)


def clipped_double_q_target(
    reward: Float[Array, " batch"], discount: Float[Array, " batch"], lower_next_q: Float[Array, " batch"]
) -> Float[Array, " batch"]:
    """y = r + γ min Q′ᵢ(s′, ã): equation 10."""
    return reward + discount * lower_next_q


def critic_loss(errors: list[Float[Array, " batch"]], weight: Float[Array, " batch"]) -> Float[Array, ""]:
    """Σᵢ mean (Qᵢ(s, a) − y)²."""
    return (weight * (errors[0] ** 2 + errors[1] ** 2)).mean()


def actor_loss(q1: Float[Array, " batch"], weight: Float[Array, " batch"]) -> Float[Array, ""]:
    """−mean Q₁(s, μ(s)), whose gradient is the deterministic policy gradient."""
    return -(weight * q1).mean()


@stored_as("actor", "critics", "target_actor", "target_critics")
class Networks(NamedTuple):
    actor: TrainState
    critics: TrainState  # both twins
    target_actor: Params
    target_critics: Params


class TD3(ReplayActorCritic):
    """DDPG with twin critics, smoothed targets and delayed actor updates."""

    name: ClassVar[str] = "td3"

    noise: float = setting(0.2, checks.number(0), "Deviation of the exploration noise, in half action ranges")
    target_noise: float = setting(0.1, checks.number(0), "Deviation of the noise that smooths targets")
    target_noise_clip: float = setting(0.5, checks.number(0), "The limit on that noise")
    actor_delay: int = setting(2, checks.whole(1), "Critic updates to each actor and target update")

    def init_networks(self, task: Task, rng: np.random.Generator) -> Networks:
        actor = TrainState.of((*self.new_actor(task, rng, task.actions.size), Tanh()))
        critics = self.new_critics(task, rng, 2)
        return Networks(actor, critics, actor.params, critics.params)

    def explore(self, output: Array, normal: Array) -> Array:
        return clip(output + self.noise * normal, -1, 1)

    def update(self, networks: Networks, batch: Batch, normal: Array) -> Networks:
        next_action = forward(networks.target_actor.network, batch.next_obs)
        next_action = smoothed_action(next_action, self.target_noise * normal[0], self.target_noise_clip)
        next_q = minimum(*q_outputs(networks.target_critics.network, batch.next_obs, next_action))
        target = clipped_double_q_target(batch.reward, batch.discount, self.value_scale.value(next_q))

        def loss_of_critics(twins: list[Network]) -> Array:
            outputs = q_outputs(twins, batch.obs, batch.action)
            return critic_loss([self.value_scale.error(q, target, batch.largest_error) for q in outputs], batch.weight)

        critics = networks.critics.minimise(loss_of_critics, self.learning_rate)

        def loss_of_actor(policy: Network) -> Array:
            (q1,) = q_outputs(critics.network[:1], batch.obs, forward(policy, batch.obs))
            return actor_loss(q1, batch.weight)

        def delayed(networks: Networks) -> Networks:
            actor = networks.actor.minimise(loss_of_actor, self.learning_rate)
            return networks._replace(
                actor=actor,
                target_actor=soft_update(networks.target_actor, actor.params, self.target_rate),
                target_critics=soft_update(networks.target_critics, critics.params, self.target_rate),
            )

        return periodically(self.actor_delay, critics.updates, delayed, networks)._replace(critics=critics)
