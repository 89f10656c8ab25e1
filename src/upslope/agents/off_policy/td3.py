"""TD3: Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods"
(ICML 2018), algorithm 1. As there, the actor climbs the first critic, and all targets move on delayed steps.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from upslope.agents.base import Task, setting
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


class TD3(ReplayActorCritic):
    """DDPG with twin critics, smoothed targets and delayed actor updates."""

    name: ClassVar[str] = "td3"

    noise: float = setting(0.2, checks.number(0), "Deviation of the exploration noise, in half action ranges")
    target_noise: float = setting(0.1, checks.number(0), "Deviation of the noise that smooths targets")
    target_noise_clip: float = setting(0.5, checks.number(0), "The limit on that noise")
    actor_delay: int = setting(2, checks.whole(1), "Critic updates to each actor and target update")

    def init_nets(self, task: Task, rng: np.random.Generator) -> Nets:
        actor = TrainState.of((*self.new_actor(task, rng, task.actions.size), Tanh()))
        twins = self.new_critics(task, rng, 2)
        return Nets(actor, twins, actor.weights, twins.weights)

    def explore(self, output: Array, normal: Array) -> Array:
        return clip(output + self.noise * normal, -1, 1)

    def target(self, nets: Nets, batch: Batch, normal: Array) -> Array:
        """y = r + γ min Q′ᵢ(s′, μ′(s′) + ε), with ε clipped Gaussian noise."""
        smoothing = clip(self.target_noise * normal, -self.target_noise_clip, self.target_noise_clip)
        next_action = clip(forward(nets.actor.using(nets.target_actor), batch.next_obs) + smoothing, -1, 1)
        next_q = value_scale.lowest(nets.critics.using(nets.target_critics), batch.next_obs, next_action)
        return batch.reward + batch.bootstrap * self.scale.value(next_q)

    def update(self, nets: Nets, batch: Batch, normal: Array) -> Nets:
        twins, critic_loss = self.fit_critics(nets.critics, batch, self.target(nets, batch, normal[0]))

        def actor_loss(actor: Network) -> Array:
            """−Q₁(s, μ(s)), whose gradient is the deterministic policy gradient."""
            (q,) = value_scale.outputs(twins.network[:1], batch.obs, forward(actor, batch.obs))
            return -(batch.weight * q).mean()

        def delayed(nets: Nets) -> Nets:
            actor, loss = nets.actor.minimise(actor_loss, self.learning_rate)
            return nets._replace(
                actor=actor,
                actor_loss=loss,
                target_actor=actor.pull(nets.target_actor, self.target_rate),
                target_critics=twins.pull(nets.target_critics, self.target_rate),
            )

        return twins.every(self.actor_delay, delayed, nets)._replace(critics=twins, critic_loss=critic_loss)
