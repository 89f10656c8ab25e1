"""SAC: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications" (2018), algorithm 1.

As in the authors' code, the temperature is learnt through its logarithm. Departures, by default: the actor is
delayed, as in TD3, and the critics' last hidden layer is normalised.
"""

from typing import ClassVar, NamedTuple

import jax
import numpy as np

from upslope.agents.base import Task, changed, setting
from upslope.agents.off_policy.actor_critic import ReplayActorCritic
from upslope.agents.off_policy.base import State
from upslope.common import checks
from upslope.common.arrays import Array, library
from upslope.data.replay import Batch
from upslope.nn import value_scale
from upslope.nn.distributions import mean_and_log_std, squashed_gaussian
from upslope.nn.layers import Network, Tanh, forward
from upslope.nn.networks import select
from upslope.nn.train_state import TrainState


class Nets(NamedTuple):
    actor: TrainState
    critics: TrainState
    target_critics: Array
    log_gain: TrainState  # α = temperature · exp(log_gain)
    critic_loss: Array = np.float32(0)
    actor_loss: Array = np.float32(0)


class SAC(ReplayActorCritic):
    """A stochastic actor that is paid for its entropy, with twin critics."""

    name: ClassVar[str] = "sac"

    learning_rate: float = changed(ReplayActorCritic, "learning_rate", 2e-3)
    layer_norm: bool | str = changed(ReplayActorCritic, "layer_norm", "last")
    target_rate: float = changed(ReplayActorCritic, "target_rate", 0.02)
    actor_delay: int = setting(2, checks.whole(1), "Critic updates to each update of the actor and the temperature")
    temperature: float = setting(0.05, checks.number(0), "The first weight of entropy (α); 0 turns entropy off")
    learn_temperature: bool = setting(True, checks.flag, "Steer the temperature to hold the target entropy")
    target_entropy: float = setting(-1.0, checks.number(high=0.69), "The entropy to hold, per action dimension")

    def init_nets(self, task: Task, rng: np.random.Generator) -> Nets:
        actor = TrainState.of(self.new_actor(task, rng, 2 * task.actions.size))
        twins = self.new_critics(task, rng, 2)
        return Nets(actor, twins, twins.weights, TrainState.of(np.float32(0)))

    def explore(self, output: Array, normal: Array) -> Array:
        mean, log_std = mean_and_log_std(output)
        xp = library(output)
        return xp.tanh(mean + xp.exp(log_std) * normal)

    def alpha(self, nets: Nets) -> Array:
        return self.temperature * library(nets.log_gain.weights).exp(nets.log_gain.network)

    def target(self, nets: Nets, batch: Batch, normal: Array) -> Array:
        """y = r + γ (min Q′ᵢ(s′, a′) − α log π(a′|s′)), with a′ ~ π: equations 3 and 5."""
        next_action, log_prob = squashed_gaussian(forward(nets.actor.network, batch.next_obs), normal)
        next_q = value_scale.lowest(nets.critics.using(nets.target_critics), batch.next_obs, next_action)
        return batch.reward + batch.bootstrap * (self.scale.value(next_q) - self.alpha(nets) * log_prob)

    def update(self, nets: Nets, batch: Batch, normal: Array) -> Nets:
        twins, critic_loss = self.fit_critics(nets.critics, batch, self.target(nets, batch, normal[0]))
        alpha = self.alpha(nets)

        def actor_loss(actor: Network) -> tuple[Array, Array]:
            """α log π(a|s) − min Qᵢ(s, a), with a reparameterised: equation 9."""
            action, log_prob = squashed_gaussian(forward(actor, batch.obs), normal[1])
            q = value_scale.lowest(twins.network, batch.obs, action)
            entropy_weight = batch.weight / self.scale.slope(q)  # α is a value, and q is a critic's output
            spare_entropy = -log_prob - self.target_entropy * action.shape[1]
            loss = entropy_weight * alpha * log_prob - batch.weight * q
            return loss.mean(), (entropy_weight * spare_entropy).mean()

        def delayed(nets: Nets) -> Nets:
            (loss, spare_entropy), gradient = jax.value_and_grad(actor_loss, has_aux=True)(nets.actor.network)
            actor, log_gain = nets.actor.descend(gradient, self.learning_rate), nets.log_gain
            if self.learn_temperature:  # equation 18: α falls while there is entropy to spare, whatever the delay
                log_gain = log_gain.descend(spare_entropy, self.actor_delay * self.learning_rate)
            return nets._replace(actor=actor, log_gain=log_gain, actor_loss=loss)

        target_critics = twins.pull(nets.target_critics, self.target_rate)
        nets = twins.every(self.actor_delay, delayed, nets)
        return nets._replace(critics=twins, target_critics=target_critics, critic_loss=critic_loss)

    def greedy(self, actor: Network, action_size: int) -> Network:
        return (*actor, select(2 * action_size, 0, action_size), Tanh())

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {**super().diagnostics(state), "temperature": self.alpha(state.nets)}
