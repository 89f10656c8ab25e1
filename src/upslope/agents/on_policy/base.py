"""What REINFORCE, A2C and PPO share: a stochastic actor for any kind of action, a critic, and a step for each."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from upslope.agents.base import Agent, Task
from upslope.agents.settings import annealed, by_task, setting
from upslope.common import checks
from upslope.common.arrays import Array, Scalar, Tree, library, row, scalar
from upslope.data.transition import Transition
from upslope.data.units.moments import Moments
from upslope.data.units.running import Units
from upslope.nn import networks as nn
from upslope.nn.distributions import log_probability_and_entropy, normal_and_gumbel
from upslope.nn.layers import Heads, Network, Standardise, forward
from upslope.nn.train_state import TrainState
from upslope.spaces.actions import Actions
from upslope.storage.names import stored_as

STEPS_REMEMBERED = 10_000  # by the scales of targets and advantages, which so follow the policy as it improves
LAST_RATE = 0.1  # the share of the step size that is left at the end of its schedule

type Policy = tuple[Network, Array]
"""The actor's network, and the log deviation of each continuous entry."""


@stored_as("actor", "critic", "units", "targets", "actions", "noise", "entropy", "carry")
class State(NamedTuple):
    actor: TrainState  # of a Policy
    critic: TrainState | None
    units: Units
    targets: Moments  # the critic's output z stands for their mean plus z deviations
    actions: Actions
    # The size of each output's noise. NumPy's exp rounds otherwise than XLA's, so a resume could not recompute it.
    noise: Array
    entropy: Array  # at the latest update
    carry: Tree = None  # what the algorithm keeps between rollouts


class Samples(NamedTuple):
    """Steps to learn from, one a row."""

    obs: Array
    action: Array
    action_mask: Array
    weight: Array  # its share of a mean: zero for a row that does not count
    advantage: Array
    target: Array  # for the critic's output
    log_prob: Array | None = None  # under the policy that acted


def policy_gradient_objective(
    log_prob: Float[Array, " batch"], advantage: Float[Array, " batch"]
) -> Float[Array, " batch"]:
    """Ψ log π(a|s), whose gradient is the policy gradient Ψ ∇log π(a|s)."""
    return advantage * log_prob


def value_loss(
    value: Float[Array, " batch"], target: Float[Array, " batch"], weight: Float[Array, " batch"]
) -> Float[Array, ""]:
    """mean (V(s) − target)². The weights sum to 1."""
    return weight @ (value - target) ** 2


class OnPolicyAgent(Agent):
    takes: ClassVar[str] = "any"
    overlap: ClassVar[bool] = False
    usual_steps: ClassVar[int] = 300_000

    discount: float = setting(0.99, checks.fraction, "Weight of the next step's value (γ)")
    learning_rate: float = setting(1e-3, checks.number(0), "Adam's first step size")
    anneal_steps: float = by_task(checks.number(0), "Steps over which that falls to a tenth: the budget; 0 for never")
    hidden: tuple[int, ...] = setting((64, 64), checks.widths, "Widths of the hidden layers")
    filters: tuple[int, ...] = setting(nn.FILTERS, checks.widths, "Images: filters in each convolution")
    activation: str = setting("tanh", checks.one_of(*nn.ACTIVATIONS), "tanh, sigmoid or relu")
    noise: float = setting(0.6, checks.positive, "Continuous actions: the first deviation, in half action ranges")
    entropy_weight: float = setting(0.0, checks.number(0), "The bonus for the policy's entropy")
    longest_gradient: float = setting(0.5, checks.positive, "The limit on a gradient's length; outliers raise it")
    normalise: bool = setting(True, checks.flag, "Adapt to the units of observations and returns")
    clip_rewards: bool = setting(False, checks.flag, "Learn from the sign of each reward, as is usual for Atari")
    actor: nn.Factory | None = setting(None, nn.check_factory, "Builds your own actor module")
    critic: nn.Factory | None = setting(None, nn.check_factory, "Builds your own critic module")

    # What each algorithm adds.

    @abc.abstractmethod
    def update(self, state: State, rollout: Transition, units: Units, rate: Array, key: jax.Array) -> State:
        """Learn from a rollout, and move on from the units that the policy acted in to `units`, which take it in."""

    def critic_outputs(self, task: Task) -> int:
        """One for V, one an action for Q, or none."""
        return 1

    # The steps that an update is made of.

    def actor_step(
        self, state: State, actor: TrainState, samples: Samples, objective: Callable[[Array], Array], rate: Array
    ) -> tuple[TrainState, Array]:
        """One step up the mean of `objective(log π)` and of the entropy. Also returns that entropy."""

        def loss(policy: Policy) -> tuple[Array, Array]:
            log_prob, entropy = self.log_prob_and_entropy(state, policy, samples)
            return -samples.weight @ (objective(log_prob) + self.entropy_weight * entropy), entropy

        actor, entropy = actor.minimise_with_aux(loss, rate, self._gradient_limit(samples, samples.advantage))
        return actor, samples.weight @ entropy

    def critic_step(self, state: State, critic: TrainState, samples: Samples, rate: Array) -> TrainState:
        def loss(network: Network) -> Array:
            outputs = self.outputs(state, network, samples.obs)
            if outputs.shape[1] > 1:  # Q, for each action
                outputs = jnp.take_along_axis(outputs, samples.action.astype(np.int32), 1)
            return value_loss(outputs[:, 0], samples.target, samples.weight)

        return critic.minimise(loss, rate, self._gradient_limit(samples, samples.target))

    def policy_gradient_step(self, state: State, samples: Samples, rate: Array) -> State:
        """One step of the actor along the plain policy gradient, and one of any critic."""
        actor, entropy = self.actor_step(
            state, state.actor, samples, lambda log_prob: policy_gradient_objective(log_prob, samples.advantage), rate
        )
        critic = None if state.critic is None else self.critic_step(state, state.critic, samples, rate)
        return state._replace(actor=actor, critic=critic, entropy=entropy)

    def outputs(self, state: State, network: Network, obs: Array) -> Array:
        """A network's, for raw observations with any leading axes."""
        rows = nn.forward_in_pieces((*state.units.features(self.normalise), *network), obs.reshape(-1, obs.shape[-1]))
        return rows.reshape(*obs.shape[:-1], -1)

    def log_prob_and_entropy(self, state: State, policy: Policy, samples: Samples) -> tuple[Array, Array]:
        """log π(a|s), and the entropy of π(·|s)."""
        network, log_std = policy
        output = self.outputs(state, network, samples.obs)
        return log_probability_and_entropy(state.actions, output, log_std, samples.action, samples.action_mask)

    def values(self, state: State, obs: Array) -> Array:
        return self.outputs(state, self.critic_head(state), obs)[..., 0]

    # Units. Values here are less the offset of `RewardScale`, and so are sums of centred rewards.

    def centred_rewards(self, state: State, rollout: Transition) -> Array:
        return state.units.scale.centred(rollout.reward, rollout.terminated)

    def critic_head(self, state: State) -> Network:
        """The critic, with its outputs turned into values."""
        assert state.critic is not None
        centre, spread = self._value_scale(state)
        return (*state.critic.network, Standardise(-centre / spread, 1 / spread))

    def to_samples(
        self, state: State, rollout: Transition, counted: Array, advantage: Array, target: Array
    ) -> tuple[State, Samples]:
        """The state with its scale of values brought up to date, and samples in that scale."""
        weight, target = counted.ravel().astype(jnp.float32), target.reshape(-1, 1)
        if self.normalise:
            state = state._replace(targets=state.targets.recent(STEPS_REMEMBERED).update(target, weight))
        scale = self._value_scale(state)
        steps = jax.tree.map(lambda x: x.reshape(len(weight), *x.shape[2:]), rollout)
        return state, Samples(
            obs=steps.obs,
            action=steps.action,
            action_mask=steps.action_mask,
            weight=weight / jnp.maximum(weight.sum(), 1),
            advantage=advantage.ravel() / scale.spread[0],
            target=scale(target)[:, 0],
        )

    def _value_scale(self, state: State) -> Standardise:
        """From values to the critic's outputs."""
        mean, xp = state.targets.mean, library(state.targets.mean)
        spread = xp.sqrt(state.targets.variance + 1e-4 * mean**2)
        return Standardise(mean, xp.where(spread > 0, spread, state.units.scale.unit))

    def _gradient_limit(self, samples: Samples, standardised: Array) -> Scalar:
        """It rises with a rare large return, which would otherwise count for less than it costs or pays."""
        if not self.normalise:
            return self.longest_gradient
        return self.longest_gradient * jnp.maximum(1, jnp.where(samples.weight > 0, jnp.abs(standardised), 0).max())

    # The Agent interface.

    def suited_to(self, task: Task) -> Self:
        return self.with_defaults(anneal_steps=task.steps)

    def init(self, task: Task, rng: np.random.Generator) -> State:
        actions, inputs = task.actions, task.layout.feature_size
        design = nn.Architecture(self.hidden, self.activation, task.layout, self.filters, gain=2.0)
        # An actor that starts near zero is near uniform, whatever the observations' units.
        network = nn.build(self.actor, "actor", design._replace(last_gain=0.01), inputs, actions.outputs, rng)
        log_std = np.full(actions.reals, np.log(self.noise), np.float32)
        critic = None
        if outputs := self.critic_outputs(task):
            critic = TrainState.of(nn.build(self.critic, "critic", design, inputs, outputs, rng))
        return State(
            actor=TrainState.of((network, log_std)),
            critic=critic,
            units=Units.empty(task.layout, task.num_envs),
            targets=Moments.empty(1),
            actions=actions,
            noise=np.where(np.arange(actions.outputs) < actions.reals, self.noise, 1).astype(np.float32),
            entropy=scalar(0),
        )

    def behaviour(self, state: State) -> tuple[Network, Array]:
        network, _ = state.actor.network
        return (*state.units.features(self.normalise), *network), state.noise

    def draw_noise(self, key: jax.Array, num_envs: int, actions: Actions, step: Array) -> Array:
        return normal_and_gumbel(key, (num_envs, actions.outputs), actions.reals)

    def act(
        self, behaviour: Tree, noise_state: Array, obs: Array, noise: Array, step: int | Array
    ) -> tuple[Array, Array]:
        network, noise_size = behaviour
        return forward(network, obs) + row(noise_size, noise) * noise, noise_state

    def learn(self, state: State, rollout: Transition, step: Array, key: jax.Array) -> State:
        if self.clip_rewards:
            rollout = rollout.with_clipped_rewards()
        units = state.units
        if self.normalise:
            units, rollout = units.update(rollout, self.discount, watch_stability=False, optimistic=False)
        rate = self.learning_rate * annealed(LAST_RATE, self.anneal_steps, step - rollout.reward.size)
        state = state._replace(units=state.units._replace(scale=units.scale))
        state = self.update(state, rollout, units, rate, key)
        _, log_std = state.actor.network
        return state._replace(noise=jnp.exp(jnp.pad(log_std, (0, state.actions.options))))

    def heads(self, state: State, action_size: int) -> Heads:
        network, _ = state.actor.network
        value = None if state.critic is None else self.critic_head(state)
        features = state.units.features(self.normalise)
        return Heads(features, network, value=value, stochastic=True, offset=state.units.scale.offset)

    def diagnostics(self, state: State) -> dict[str, Array]:
        of_critic = {} if state.critic is None else {"critic_loss": state.critic.loss}
        return {"updates": state.actor.updates, **of_critic, "actor_loss": state.actor.loss, "entropy": state.entropy}
