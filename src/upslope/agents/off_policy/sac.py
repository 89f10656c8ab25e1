"""SAC: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications" (2018), algorithm 1.

As in the authors' code, the temperature is learnt through its logarithm. Departures, by default: the actor is
delayed, as in TD3; there is one critic, over `bins` of value, whose last hidden layer is normalised; and sparse
rewards get a bonus for novelty. With `bins=0` there are twin critics, as published.

In the losses, `weight` is lower for unusual states. Each error is Q − y in the units of the critic's output
(`ValueScale`). With `normalise=false`, the weights are 1 and the errors are plain Q − y.
"""

import functools
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from upslope.agents.base import Task
from upslope.agents.off_policy.actor_critic import ReplayActorCritic, minimum, q_outputs
from upslope.agents.off_policy.base import State
from upslope.agents.sb3_names import check_target_entropy
from upslope.agents.settings import by_task, linear_schedule, new_default, setting
from upslope.common import checks
from upslope.common.arrays import Array, Scalar, library, scalar
from upslope.data import novelty
from upslope.data.replay import Batch
from upslope.data.units.running import Units
from upslope.errors import UpslopeError
from upslope.nn.distributions import LOG_STD_LIMITS, gaussian_log_density
from upslope.nn.layers import Compress, Network, Scale, Tanh, forward
from upslope.nn.networks import select
from upslope.nn.params import Params
from upslope.nn.train_state import TrainState, periodically, soft_update
from upslope.nn.value_bins import ValueBins, starting_near_zero
from upslope.nn.value_scale import KNEE
from upslope.storage.names import stored_as

BINS, NOVELTY = 61, 0.3


def mean_and_log_std(output: Array) -> tuple[Array, Array]:
    """The actor's output split in two, with the deviation held smoothly within limits."""
    size, (low, high) = output.shape[-1] // 2, LOG_STD_LIMITS
    return output[..., :size], (high + low) / 2 + (high - low) / 2 * library(output).tanh(output[..., size:])


def squashed_gaussian(
    output: Float[Array, "batch 2*action"], normal: Float[Array, "batch action"]
) -> tuple[Float[Array, "batch action"], Float[Array, " batch"]]:
    """A sample a = tanh(u), u ~ N(mean, std²), and log π(a): appendix C."""
    mean, log_std = mean_and_log_std(output)
    u = mean + jnp.exp(log_std) * normal
    # log(1 − tanh² u), without overflow
    log_slope = 2 * (math.log(2) - jnp.abs(u) - jnp.log1p(jnp.exp(-2 * jnp.abs(u))))
    return jnp.tanh(u), gaussian_log_density(normal, log_std) - log_slope.sum(-1)


def soft_target(
    reward: Float[Array, " batch"],
    discount: Float[Array, " batch"],
    next_q: Float[Array, " batch"],
    next_log_prob: Float[Array, " batch"],
    alpha: Scalar,
) -> Float[Array, " batch"]:
    """y = r + γ (min Q′ᵢ(s′, a′) − α log π(a′|s′)), with a′ ~ π: equations 3 and 5."""
    soft_value = next_q - alpha * next_log_prob
    return reward + discount * soft_value


def critic_loss(errors: list[Float[Array, " batch"]], weight: Float[Array, " batch"]) -> Float[Array, ""]:
    """J_Q = Σᵢ mean (Qᵢ(s, a) − y)²: equation 5."""
    return (weight * sum(error**2 for error in errors)).mean()


def actor_loss(
    q: Float[Array, " batch"], log_prob: Float[Array, " batch"], alpha: Scalar, weight: Float[Array, " batch"]
) -> Float[Array, ""]:
    """J_π = mean (α log π(a|s) − min Qᵢ(s, a)), with a reparameterised: equation 9."""
    return jnp.mean(weight * (alpha * log_prob - q))


def temperature_loss(
    log_alpha: Float[Array, ""],
    log_prob: Float[Array, " batch"],
    target_entropy: Scalar,
    weight: Float[Array, " batch"],
) -> Float[Array, ""]:
    """Equation 18, in log α. The temperature falls while there is entropy to spare."""
    return log_alpha * (weight * (-log_prob - target_entropy)).mean()


def lowest_output(
    critics: list[Network],
    bins: ValueBins | None,
    obs: Float[Array, "batch features"],
    action: Float[Array, "batch action"],
) -> Float[Array, " batch"]:
    """min Qᵢ(s, a), on the `ValueScale`."""
    heads = (bins.mean, Compress(KNEE)) if bins else ()
    return functools.reduce(minimum, q_outputs([(*critic, *heads) for critic in critics], obs, action))


def check_bins(name: str, value: Any) -> int:
    if (count := checks.whole(0, 1_001)(name, value)) in range(1, 11):
        raise UpslopeError(f"{name} must be 0, or from 11 to 1,001, not {count}.")
    return count


@stored_as("actor", "critics", "target_critics", "log_gain")
class Networks(NamedTuple):
    actor: TrainState
    critics: TrainState  # all of them
    target_critics: Params
    log_alpha: TrainState  # less the logarithm of the first α, which is the setting `temperature`


class SAC(ReplayActorCritic):
    """A stochastic actor that is paid for its entropy, and one critic or twins."""

    name: ClassVar[str] = "sac"

    learning_rate: float = new_default(ReplayActorCritic, "learning_rate", 2e-3)
    layer_norm: bool | str = new_default(ReplayActorCritic, "layer_norm", "last")
    target_rate: float = new_default(ReplayActorCritic, "target_rate", 0.02)
    actor_delay: int = setting(2, checks.whole(1), "Critic updates to each update of the actor and the temperature")
    temperature: float = setting(0.05, checks.number(0), "The first weight of entropy (α); 0 turns entropy off")
    learn_temperature: bool = setting(True, checks.flag, "Steer the temperature to hold the target entropy")
    target_entropy: float = setting(-1.0, check_target_entropy, "The entropy to hold, per action dimension")
    bins: int | None = setting(
        None, checks.optional(check_bins), "Values that a critic gives chances to: 61; 0 for none"
    )
    critics: int | None = setting(None, checks.optional(checks.whole(1, 10)), "The lowest counts: 1, or 2 with no bins")
    novelty: float = by_task(
        checks.number(0), "The first bonus for an unusual state, if rewards are sparse: 0.3", static=True
    )
    novelty_steps: float = by_task(checks.number(0), "Steps over which that fades: 60% of the budget")

    def suited_to(self, task: Task) -> Self:
        agent = super().suited_to(task).with_defaults(bins=BINS if self.normalise and self.critic is None else 0)
        if agent.bins and not self.normalise:
            raise UpslopeError("bins needs normalise, which fits the rewards to them.")
        # A plant with limits or a baseline is not to be led astray, and hindsight has goals of its own.
        may_roam = self.normalise and not (task.layout.images or task.actuation or task.goals) and task.limits is None
        return agent.with_defaults(
            critics=1 if agent.bins else 2, novelty=NOVELTY if may_roam else 0.0, novelty_steps=0.6 * task.steps
        )

    def init_networks(self, task: Task, rng: np.random.Generator) -> Networks:
        actor = TrainState.of(self.new_actor(task, rng, 2 * task.actions.size))
        made = [
            self.new_network("critic", task, task.actions.size, self.bins or 1, rng) for _ in range(self.critics or 2)
        ]
        critics = TrainState.of([starting_near_zero(one) if self.bins and self.critic is None else one for one in made])
        return Networks(actor, critics, critics.params, TrainState.of(scalar(0)))

    def explore(self, output: Array, normal: Array) -> Array:
        mean, log_std = mean_and_log_std(output)
        xp = library(output)
        return xp.tanh(mean + xp.exp(log_std) * normal)

    def alpha(self, networks: Networks) -> Array:
        log_alpha = networks.log_alpha.network
        return self.temperature * library(log_alpha).exp(log_alpha)

    def update(self, networks: Networks, batch: Batch, normal: Array) -> Networks:
        alpha, scale = self.alpha(networks), self.value_scale
        bins = ValueBins.of(self.bins, jnp.ravel(batch.largest_reward)[0]) if self.bins else None
        target_noise, actor_noise = normal

        next_action, next_log_prob = squashed_gaussian(forward(networks.actor.network, batch.next_obs), target_noise)
        next_q = lowest_output(networks.target_critics.network, bins, batch.next_obs, next_action)
        target = soft_target(batch.reward, batch.discount, scale.value(next_q), next_log_prob, alpha)

        def loss_of_critics(critics: list[Network]) -> Array:
            if bins:
                x = jnp.concatenate([batch.obs, batch.action], -1)
                return (batch.weight * sum(bins.cross_entropy(forward(one, x), target) for one in critics)).mean()
            outputs = q_outputs(critics, batch.obs, batch.action)
            return critic_loss([scale.error(q, target, batch.largest_error) for q in outputs], batch.weight)

        critics = networks.critics.minimise(loss_of_critics, self.learning_rate)

        def loss_of_actor(policy: Network) -> tuple[Array, tuple[Array, Array]]:
            action, log_prob = squashed_gaussian(forward(policy, batch.obs), actor_noise)
            q = lowest_output(critics.network, bins, batch.obs, action)
            # q is a critic's output, whose gradient is ∇Q / slope. So the entropy's terms are divided alike.
            slope = scale.slope(q)
            return actor_loss(q, log_prob, alpha / slope, batch.weight), (log_prob, slope)

        def delayed(networks: Networks) -> Networks:
            actor, (log_prob, slope) = networks.actor.minimise_with_aux(loss_of_actor, self.learning_rate)
            log_alpha, target_entropy = networks.log_alpha, self.target_entropy * batch.action.shape[1]
            if self.learn_temperature:
                log_alpha = log_alpha.minimise(
                    lambda value: temperature_loss(value, log_prob, target_entropy, batch.weight / slope),
                    self.actor_delay * self.learning_rate,  # as quick, whatever the delay
                )
            return networks._replace(actor=actor, log_alpha=log_alpha)

        target_critics = soft_update(networks.target_critics, critics.params, self.target_rate)
        networks = periodically(self.actor_delay, critics.updates, delayed, networks)
        return networks._replace(critics=critics, target_critics=target_critics)

    def with_bonus(self, samples: Batch, units: Units, step: Array) -> Array:
        if not self.novelty:
            return samples.reward
        weight = linear_schedule(self.novelty, 0, self.novelty_steps, step) * novelty.need(units.rewards)
        return samples.reward + jax.lax.cond(
            weight > 0, lambda: self.n_step * weight * novelty.bonus(samples.next_obs), lambda: 0 * samples.reward
        )

    def in_reward_units(self, state: State) -> Network:
        if not self.bins:
            return super().in_reward_units(state)
        return ValueBins.of(self.bins, self.largest_reward(state.units)).mean, Scale(
            self.reward_scale(state.units).unit
        )

    def greedy(self, actor: Network, action_size: int) -> Network:
        return (*actor, select(2 * action_size, 0, action_size), Tanh())

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {**super().diagnostics(state), "temperature": self.alpha(state.networks)}
