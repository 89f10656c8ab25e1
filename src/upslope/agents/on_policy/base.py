"""What REINFORCE, A2C and PPO share: a stochastic actor for any kind of action, a critic, and a step for each."""

import abc
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task, by_task, remaining, setting
from upslope.common import checks
from upslope.common.arrays import Array, Tree, library
from upslope.data.transition import Transition
from upslope.data.units.moments import Moments
from upslope.data.units.running import Units
from upslope.nn import networks
from upslope.nn.distributions import log_probability_and_entropy, normal_and_gumbel
from upslope.nn.layers import Heads, Network, Standardise, forward, row
from upslope.nn.networks import forward_in_pieces
from upslope.nn.train_state import TrainState
from upslope.spaces.actions import Actions

STEPS_REMEMBERED = 10_000  # by the scales of targets and advantages, which so follow the policy as it improves
LAST_RATE = 0.1  # the share of the step size that is left at the end of its schedule


class Actor(NamedTuple):
    learner: TrainState  # of a network and the log deviations
    loss: Array = np.float32(0)
    entropy: Array = np.float32(0)


class Critic(NamedTuple):
    learner: TrainState
    loss: Array = np.float32(0)


class State(NamedTuple):
    actor: Actor
    critic: Critic | None
    units: Units
    targets: Moments  # the critic's output z stands for their mean plus z deviations
    actions: Actions
    # The size of each output's noise. NumPy's exp rounds otherwise than XLA's, so a resume could not recompute it.
    noise: Array
    own: Tree = None  # what the algorithm carries between rollouts


class Samples(NamedTuple):
    """Steps to learn from, one a row."""

    obs: Array
    action: Array
    action_mask: Array
    weight: Array  # its share of a mean: zero for a row that does not count
    advantage: Array
    target: Array  # for the critic's output
    log_prob: Array = None  # under the policy that acted


class GradientAgent(Agent):
    takes: ClassVar[str] = "any"
    overlap: ClassVar[bool] = False
    usual_steps: ClassVar[int] = 300_000

    discount: float = setting(0.99, checks.fraction, "Weight of the next step's value (γ)")
    learning_rate: float = setting(1e-3, checks.number(0), "Adam's first step size")
    anneal_steps: float = by_task(checks.number(0), "Steps over which that falls to a tenth: the budget; 0 for never")
    hidden: tuple[int, ...] = setting((64, 64), checks.widths, "Widths of the hidden layers")
    filters: tuple[int, ...] = setting(networks.FILTERS, checks.widths, "Images: filters in each convolution")
    activation: str = setting("tanh", checks.one_of(*networks.ACTIVATIONS), "tanh, sigmoid or relu")
    noise: float = setting(0.6, checks.positive, "Continuous actions: the first deviation, in half action ranges")
    entropy_weight: float = setting(0.0, checks.number(0), "The bonus for the policy's entropy")
    longest_gradient: float = setting(0.5, checks.positive, "The limit on a gradient's length; outliers raise it")
    normalise: bool = setting(True, checks.flag, "Adapt to the units of observations and returns")
    clip_rewards: bool = setting(False, checks.flag, "Learn from the sign of each reward, as is usual for Atari")
    actor: networks.Factory | None = setting(None, networks.factory, "Builds your own actor module")
    critic: networks.Factory | None = setting(None, networks.factory, "Builds your own critic module")

    # What each algorithm adds.

    @abc.abstractmethod
    def improve(self, state: State, rollout: Transition, units: Units, rate: Array, key: Array) -> State:
        """Learn from a rollout, and move on from the units that the policy acted in to `units`, which take it in."""

    def critic_outputs(self, task: Task) -> int:
        """One for V, one an action for Q, or none."""
        return 1

    # What they are made of.

    def run(self, state: State, network: Network, obs: Array) -> Array:
        """A network's output for raw observations with any leading axes."""
        rows = forward_in_pieces((*state.units.features(self.normalise), *network), obs.reshape(-1, obs.shape[-1]))
        return rows.reshape(*obs.shape[:-1], -1)

    def value_scale(self, state: State) -> Standardise:
        """From values to the critic's outputs."""
        mean, xp = state.targets.mean, library(state.targets.mean)
        spread = xp.sqrt(state.targets.variance + 1e-4 * mean**2)
        return Standardise(mean, xp.where(spread > 0, spread, state.units.scale.unit))

    def critic_head(self, state: State) -> Network:
        centre, spread = self.value_scale(state)
        assert state.critic
        return (*state.critic.learner.network, Standardise(-centre / spread, 1 / spread))

    def values(self, state: State, obs: Array) -> Array:
        return self.run(state, self.critic_head(state), obs)[..., 0]

    def prepared(
        self, state: State, rollout: Transition, weight: Array, advantage: Array, target: Array
    ) -> tuple[State, Samples]:
        """The state with its statistics brought up to date, and samples in the units that those set."""
        weight, target = weight.ravel().astype(jnp.float32), target.reshape(-1, 1)
        if self.normalise:
            state = state._replace(targets=state.targets.recent(STEPS_REMEMBERED).update(target, weight))
        scale, flat = self.value_scale(state), jax.tree.map(lambda x: x.reshape(len(weight), *x.shape[2:]), rollout)
        advantage = advantage.ravel() / scale.spread[0]
        return state, Samples(
            flat.obs,
            flat.action,
            flat.action_mask,
            weight / jnp.maximum(weight.sum(), 1),
            advantage,
            scale(target)[:, 0],
        )

    def centred(self, state: State, rollout: Transition) -> Array:
        """Rewards whose sums are values less the offset."""
        return state.units.scale.centred(rollout.reward, rollout.terminated)

    def likelihood(self, state: State, policy: tuple[Network, Array], samples: Samples) -> tuple[Array, Array]:
        """log π(a|s), and the entropy of π(·|s)."""
        output = self.run(state, policy[0], samples.obs)
        return log_probability_and_entropy(state.actions, output, policy[1], samples.action, samples.action_mask)

    def gain(self, log_prob: Array, samples: Samples) -> Array:
        """What the actor climbs. The gradient of this one is Ψ ∇log π."""
        return samples.advantage * log_prob

    def climb(self, state: State, actor: Actor, samples: Samples, rate: Array) -> Actor:
        """One step up the mean gain and the entropy."""

        def loss(policy: tuple[Network, Array]) -> tuple[Array, Array]:
            log_prob, entropy = self.likelihood(state, policy, samples)
            return -samples.weight @ (self.gain(log_prob, samples) + self.entropy_weight * entropy), entropy

        (value, entropy), gradient = jax.value_and_grad(loss, has_aux=True)(actor.learner.network)
        learner = actor.learner.descend(gradient, rate, self.gradient_limit(samples, samples.advantage))
        return Actor(learner, value, samples.weight @ entropy)

    def fit(self, state: State, critic: Critic, samples: Samples, rate: Array) -> Critic:
        """One step down the critic's squared error."""

        def loss(network: Network) -> Array:
            z = self.run(state, network, samples.obs)
            z = z if z.shape[1] == 1 else jnp.take_along_axis(z, samples.action.astype(np.int32), 1)
            return samples.weight @ (z[:, 0] - samples.target) ** 2

        return Critic(*critic.learner.minimise(loss, rate, self.gradient_limit(samples, samples.target)))

    def gradient_limit(self, samples: Samples, standardised: Array) -> Array:
        """It rises with a rare large return, which would otherwise count for less than it costs or pays."""
        if not self.normalise:
            return self.longest_gradient
        return self.longest_gradient * jnp.maximum(1, jnp.where(samples.weight > 0, abs(standardised), 0).max())

    def step_both(self, state: State, samples: Samples, rate: Array) -> State:
        critic = state.critic and self.fit(state, state.critic, samples, rate)
        return state._replace(actor=self.climb(state, state.actor, samples, rate), critic=critic)

    # The Agent interface.

    def suited_to(self, task: Task) -> Self:
        return self.filled(anneal_steps=task.steps)

    def init(self, task: Task, rng: np.random.Generator) -> State:
        design, inputs = (
            networks.Design(self.hidden, self.activation, task.layout, self.filters, 2.0),
            task.layout.feature_size,
        )
        # An actor that starts near zero is near uniform, whatever the observations' units.
        actor = networks.build(self.actor, "actor", design._replace(last_gain=0.01), inputs, task.actions.outputs, rng)
        outputs = self.critic_outputs(task)
        critic = networks.build(self.critic, "critic", design, inputs, outputs, rng) if outputs else None
        return State(
            Actor(TrainState.of((actor, np.full(task.actions.reals, np.log(self.noise), np.float32)))),
            Critic(TrainState.of(critic)) if critic else None,
            Units.empty(task.layout, task.num_envs),
            Moments.empty(1),
            task.actions,
            np.where(np.arange(task.actions.outputs) < task.actions.reals, self.noise, 1).astype(np.float32),
        )

    def behaviour(self, state: State) -> tuple[Network, Array]:
        return (*state.units.features(self.normalise), *state.actor.learner.network[0]), state.noise

    def draw_noise(self, key: Array, num_envs: int, actions: Actions, step: Array) -> Array:
        return normal_and_gumbel(key, (num_envs, actions.outputs), actions.reals)

    def act(self, behaviour: Tree, memory: Array, obs: Array, noise: Array, step: Array) -> tuple[Array, Array]:
        return forward(behaviour[0], obs) + row(behaviour[1], noise) * noise, memory

    def learn(self, state: State, rollout: Transition, step: Array, key: Array) -> State:
        if self.clip_rewards:
            rollout = rollout._replace(reward=jnp.sign(rollout.reward))
        left = jnp.where(self.anneal_steps > 0, remaining(step - rollout.episode_step.size, self.anneal_steps), 1)
        units = state.units
        if self.normalise:
            units, rollout = units.update(rollout, self.discount, optimistic=False)
        state = state._replace(units=state.units._replace(scale=units.scale))
        state = self.improve(state, rollout, units, self.learning_rate * (LAST_RATE + (1 - LAST_RATE) * left), key)
        return state._replace(noise=jnp.exp(jnp.pad(state.actor.learner.network[1], (0, state.actions.options))))

    def heads(self, state: State, action_size: int) -> Heads:
        features, value = state.units.features(self.normalise), self.critic_head(state) if state.critic else None
        actor, offset = state.actor.learner.network[0], state.units.scale.offset
        return Heads(features, actor, value=value, stochastic=True, offset=offset)

    def diagnostics(self, state: State) -> dict[str, Array]:
        actor, of_critic = state.actor, {"critic_loss": state.critic.loss} if state.critic else {}
        return {
            "updates": actor.learner.updates.astype(np.int32),
            **of_critic,
            "actor_loss": actor.loss,
            "entropy": actor.entropy,
        }
