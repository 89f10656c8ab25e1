"""What `apg` and `svg` share: theorem 1 of Silver et al. 2014, with ∇a Q taken through a model of the plant.

Theorem 1 gives ∇θ J = E ∇θ μ(s) ∇a Q(s, a). A critic can only estimate ∇a Q, but the chain rule through a model gives
it outright (Heess et al. 2015, "Learning Continuous Control Policies by Stochastic Value Gradients").

Two things spoil that derivative. Over many steps it can explode, so rollouts are short, a step whose derivative has
exploded is passed over, and no rollout gets more than a bounded say. And it is blind to termination, so a learnt hazard
stands in.
"""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from upslope.agents.base import Agent, Task
from upslope.agents.settings import annealed, by_task, linear_schedule, setting
from upslope.agents.value_gradient.hazard import Hazard
from upslope.agents.value_gradient.margins import Margins
from upslope.common import checks
from upslope.common.arrays import Array, Scalar, Tree, row, scalar
from upslope.data.transition import NOISE_GRADIENT, Transition
from upslope.data.units.moments import Mean
from upslope.data.units.running import Units
from upslope.errors import UpslopeError
from upslope.nn import networks as nn
from upslope.nn.distributions import ornstein_uhlenbeck, uniform_and_normal
from upslope.nn.layers import Heads, Network, Tanh, forward
from upslope.nn.soap import Soap
from upslope.nn.train_state import length
from upslope.spaces.actions import Actions
from upslope.storage.names import stored_as

LAST_RATE = 0.01  # the share of the step size that is left at the end of its schedule
WARM_UP = 30  # updates over which the step size rises, while the optimiser knows little
STEEPEST = 30.0  # typical rewards for a unit of action; a steeper slope holds only for changes too small to make
STEEPEST_AT_LIMITS, LARGEST_SAY_AT_LIMITS = 1_000.0, 20.0  # since a limit is met seldom, and steeply
LARGEST_CHANGE = 0.02  # of the actor's output in one update, as a root mean square; it falls as the step size does
HAZARD_WEIGHT = 0.1  # at its full weight a policy learns to fool the hazard, or keeps needlessly far from any ending
CHATTER = 2.0  # the weight of a squared move


def policy_gradient_objective(
    output: Float[Array, "time action"], action_gradient: Float[Array, "time action"]
) -> Float[Array, ""]:
    """Σ μ(s)ᵀ ∇a Q, whose gradient is theorem 1's."""
    return (output * action_gradient).sum()


def trusted(action_gradient: Float[Array, "... action"], steepest: float = STEEPEST) -> Float[Array, "... action"]:
    """In a stall or an oscillation the early steps' slopes are chaos, and would drown those of the last few."""
    return action_gradient / (1 + (jnp.abs(action_gradient).max(-1, keepdims=True) / steepest) ** 2)


def within_reach(before: Network, after: Network, x: Array, reach: Array) -> Network:
    """`after`, drawn back towards `before` until their outputs for `x` differ by about `reach` at most."""
    change = jnp.sqrt(((forward(after, x) - forward(before, x)) ** 2).mean())
    share = jnp.where(change > reach, reach / change, 1)
    return jax.tree.map(lambda old, new: old + share * (new - old), before, after)


def unit_length(gradient: Network) -> Network:
    """A gradient that is zero, or has overflowed, gives zero."""
    norm = length(gradient)
    return jax.tree.map(lambda leaf: jnp.where((norm > 0) & (norm < jnp.inf), leaf / norm, 0), gradient)


def says(lengths: Float[Array, " rollout"], largest: Scalar) -> Float[Array, " rollout"]:
    """Each rollout's weight, with a mean of 1: its gradient's length, up to so many times the median. 0 is equality."""
    lengths = jnp.where(jnp.isfinite(lengths), lengths, 0)
    capped = jnp.minimum(lengths, largest * jnp.median(lengths))
    return jnp.where(capped.mean() > 0, capped / capped.mean(), 1)


@stored_as("actor", "hazard", "units", "squash", "agreement", "progress", "model", "margins")
class State(NamedTuple):
    actor: Soap
    hazard: Hazard
    units: Units
    squash: Network  # what holds the actor's output within the actions' limits, if they have any
    agreement: Array  # the length of the rollouts' mean direction: 1 if all point the same way, and 0 if none has any
    progress: Array  # through the schedule, from 0 to 1
    model: Tree = None  # a learnt one, with what it learns from
    margins: Margins | None = None  # if readings have limits


class ValueGradientAgent(Agent):
    keeps_limits: ClassVar[bool] = True
    noise_correlation: ClassVar[float] = 0.0
    last_noise: ClassVar[float] = 0.01  # the share that is left at the end of its schedule

    discount: float = setting(0.998, checks.fraction, "Weight of the next step's value (γ)")
    learning_rate: float = setting(0.008, checks.number(0), "The first step size")
    anneal_steps: float = by_task(checks.number(0), "Steps over which that and the noise fade: the budget; 0 for never")
    noise: float = setting(0.01, checks.number(0), "The first deviation of exploration, in half action ranges")
    smoothing: float = setting(0.5, checks.number(0), "The price of moving an actuator, in typical rewards")
    largest_say: float = setting(0.0, checks.number(0), "A rollout's most weight, in median gradients; 0 for all equal")
    hidden: tuple[int, ...] = setting((32,), checks.widths, "Widths of the hidden layers")

    def output(self, behaviour: tuple[Network, Network], obs: Array, noise: Array) -> Array:
        actor, squash = behaviour
        return forward(squash, forward(actor, obs) + noise)

    def objective(self, state: State, rollout: Transition) -> Array:
        """The rewards, less those that termination would forfeit, and less a small price on moving the actuators."""
        steps_at_stake = 1 / jnp.maximum(1 - self.discount, 1 / len(rollout.reward))
        at_stake = jax.lax.stop_gradient(Mean().update(rollout.reward, ~rollout.terminated).mean) * steps_at_stake
        risk = HAZARD_WEIGHT * at_stake * state.hazard.rates(state.units, rollout.next_obs).sum()
        # Chatter is a trap from the start. Small moves are priced only later, or a policy on a nearly flat reward would
        # learn just to keep still.
        moves = rollout.moves(state.units.layout)
        roughness = (CHATTER * moves**2 + state.progress**2 * moves).mean(-1).sum()
        if state.margins:
            risk += state.units.scale.unit * state.margins.cost(state.units, rollout)
        return rollout.reward.sum() - risk - self.smoothing * state.units.scale.unit * roughness

    def improved(self, state: State, rollout: Transition, step: Array) -> State:
        """One update of the actor, from a rollout that has the objective's NOISE_GRADIENT."""

        def gradient(x: Array, action_gradient: Array) -> Network:
            return jax.grad(lambda policy: policy_gradient_objective(forward(policy, x), action_gradient))(
                state.actor.network
            )

        x = forward(state.units.features(), rollout.obs)
        steepest = STEEPEST_AT_LIMITS if state.margins else STEEPEST
        gradients = jax.vmap(gradient, 1)(x, trusted(rollout.extras[NOISE_GRADIENT] / state.units.scale.unit, steepest))
        weights = says(jax.vmap(length)(gradients), LARGEST_SAY_AT_LIMITS if state.margins else self.largest_say)
        directions = jax.tree.map(lambda leaf: (leaf.T * row(weights, leaf.T)).T, jax.vmap(unit_length)(gradients))
        boldness = jnp.minimum(1, state.actor.updates / WARM_UP) * annealed(LAST_RATE, self.anneal_steps, step)
        actor = state.actor.ascend(directions, boldness * self.learning_rate)
        network = within_reach(state.actor.network, actor.network, x, boldness * LARGEST_CHANGE)
        return state._replace(
            actor=actor._replace(network=network),
            agreement=length(jax.tree.map(lambda copies: copies.mean(0), directions)),
            progress=linear_schedule(0, 1, self.anneal_steps, step),
            margins=state.margins and state.margins.learn(state.units, rollout),
        )

    # The Agent interface, but for `learn`.

    def suited_to(self, task: Task) -> Self:
        if task.layout.images or not task.layout.reals:
            raise UpslopeError(f"{self.name} needs readings that are real numbers, and no images. Use sac.")
        return self.with_defaults(anneal_steps=task.steps)

    def init(self, task: Task, rng: np.random.Generator) -> State:
        actor = Soap.of(nn.with_shortcut(self.hidden, task.layout.feature_size, task.actions.size, rng))
        squash = () if task.actions.unbounded() else (Tanh(),)
        units = Units.empty(task.layout, task.num_envs)
        margins = None if task.limits is None else Margins.empty(task.layout.reals)
        return State(actor, Hazard.empty(task.layout, rng), units, squash, scalar(0), scalar(0), margins=margins)

    def within(self, state: State, limits: Array, seen: Array) -> State:
        assert state.margins is not None
        return state._replace(margins=state.margins._replace(limits=limits, seen=seen))

    def behaviour(self, state: State) -> tuple[Network, Network]:
        return (*state.units.features(), *state.actor.network), state.squash

    def draw_noise(self, key: jax.Array, num_envs: int, actions: Actions, step: Array) -> Array:
        _, normal = uniform_and_normal(jax.random.bits(key, (num_envs, actions.size), jnp.uint32))
        return self.noise * annealed(self.last_noise, self.anneal_steps, step) * normal

    def act(
        self, behaviour: tuple[Network, Network], noise_state: Array, obs: Array, noise: Array, step: int | Array
    ) -> tuple[Array, Array]:
        noise_state = ornstein_uhlenbeck(noise_state, noise, self.noise_correlation)
        return self.output(behaviour, obs, noise_state), noise_state

    def heads(self, state: State, action_size: int) -> Heads:
        return Heads(state.units.features(), (*state.actor.network, *state.squash))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"updates": state.actor.updates, "agreement": state.agreement}
