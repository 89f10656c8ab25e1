"""Deterministic actor-critics with a general critic: Silver et al., "Deterministic Policy Gradient Algorithms"
(ICML 2014), sections 4.1 and 4.2.

The paper leaves the critic open. With a network it is one function of the state and the action. With linear
approximators it is a parabola about the actor's action, each of whose coefficients is linear in the features.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task
from upslope.agents.dpg.base import Functions, NewFunction, OnlineAgent, Step
from upslope.agents.settings import by_task, setting
from upslope.common import checks
from upslope.common.arrays import Array, Tree
from upslope.nn.layers import Dense, Network
from upslope.nn.networks import select
from upslope.storage.names import stored_as

CURVATURE = 0.25  # scales the parabola's squared term, whose heavy tail would otherwise set the step size


@stored_as("theta", "w")
class Weights(NamedTuple):
    theta: Array
    w: Array


class DeterministicAgent(OnlineAgent):
    """All that the on-policy and the off-policy forms share."""

    learning_rate: float = setting(0.01, checks.number(0), "Step size of the actor (α_θ)")
    critic_rate: float = setting(0.03, checks.number(0), "Step size of the parabola's terms in the action (α_w)")
    noise: float = by_task(checks.number(0), "Exploration (σ), which may be 0: 1 for tiles, otherwise 0.3")

    @property
    def parabola(self) -> bool:
        return self.approximator != "network"

    def init_weights(self, task: Task, new: NewFunction) -> tuple[Functions, Weights]:
        size = task.actions.size
        actor, theta = new("actor", size)
        critic, w = new("critic", 1 + 2 * size) if self.parabola else new("critic", 1, extra_inputs=size)
        return Functions(actor, critic), Weights(theta, w)

    def explore(self, output: Array, normal: Array) -> Array:
        return output + self.noise * normal

    def q(
        self, functions: Functions, weights: Weights, x: Array, action: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Q(s, a), and the function δ ↦ w + α δ ∇w Q(s, a)."""
        if not self.parabola:
            q = functions.critic.at(weights.w, jnp.concatenate([x, action]))
            return q.output[0], lambda delta: q.add_gradient(weights.w, self.value_rate / q.step_divisor * delta[None])
        deviation, terms = action - functions.actor.at(weights.theta, x).output, functions.critic.at(weights.w, x)
        basis = jnp.concatenate([jnp.ones(1, deviation.dtype), deviation, CURVATURE * deviation**2])
        per_action = self.critic_rate / self.deviation_size(len(action))
        rates = jnp.where(jnp.arange(len(basis)) == 0, self.value_rate, per_action) / terms.step_divisor
        return terms.output @ basis, lambda delta: terms.add_gradient(weights.w, rates * delta * basis)

    def step_towards(
        self, functions: Functions, weights: Weights, step: Step, next_action: Array
    ) -> tuple[Weights, Array]:
        """Equations 11 to 13, or 16 to 18: they differ only in `next_action`."""
        mu = functions.actor.at(weights.theta, step.x)
        q, critic_step = self.q(functions, weights, step.x, step.action)
        next_q, _ = self.q(functions, weights, step.next_x, next_action)
        delta = step.reward + step.discount * next_q - q
        slope = jax.grad(lambda action: self.q(functions, weights, step.x, action)[0])(mu.output)  # ∇a Q at μ(s)
        theta = mu.add_gradient(weights.theta, self.learning_rate / mu.step_divisor * slope)
        return Weights(theta, critic_step(delta)), delta

    def estimates(self, functions: Functions, weights: Weights, action_size: int) -> dict[str, Network]:
        action, critic = functions.actor.layers(weights.theta), functions.critic.layers(weights.w)
        if not self.parabola:
            return {"action": action, "q": critic}
        terms = select(1 + 2 * action_size, 1, 2 * action_size)
        terms = Dense(terms.weight * np.repeat(np.array([1, CURVATURE], np.float32), action_size), terms.bias)
        return {"action": action, "value": (*critic, select(1 + 2 * action_size, 0, 1)), "advantage": (*critic, terms)}


class OPDAC(DeterministicAgent):
    """Off-policy: Q-learning towards the actor's own next action. No importance ratio is needed."""

    name: ClassVar[str] = "opdac"
    off_policy: ClassVar[bool] = True

    horizon: int = setting(1, checks.whole(1, 100_000), "Steps collected before they are learnt from, one by one")

    def update(
        self, functions: Functions, weights: Weights, carry: Tree, step: Step, key: jax.Array
    ) -> tuple[Weights, Tree, Array]:
        next_action = functions.actor.at(weights.theta, step.next_x).output
        weights, delta = self.step_towards(functions, weights, step, next_action)
        return weights, carry, delta


@stored_as("step", "exists")
class Waiting(NamedTuple):
    step: Step
    exists: Array


class DAC(DeterministicAgent):
    """On-policy: Sarsa, which learns one step late, once the next action is known.

    With noise=0 it is the paper's purely deterministic form, which learns only if the environment's own noise
    explores for it.
    """

    name: ClassVar[str] = "dac"
    horizon: ClassVar[int] = 1

    def steps_before_update(self, task: Task) -> int:
        return 2 * task.num_envs

    def init_carry(self, weights: Weights, blank: Step) -> Waiting:
        return Waiting(blank, np.zeros((), bool))

    def update(
        self, functions: Functions, weights: Weights, carry: Waiting, step: Step, key: jax.Array
    ) -> tuple[Weights, Waiting, Array]:
        previous = carry.step
        # If an episode ended in between, nothing was done in its last state: draw what would have been.
        mu = functions.actor.at(weights.theta, previous.next_x).output
        next_action = jnp.where(step.first, self.explore(mu, jax.random.normal(key, mu.shape, np.float32)), step.action)
        stepped, delta = self.step_towards(functions, weights, previous, next_action)
        weights = jax.tree.map(lambda new, old: jnp.where(carry.exists, new, old), stepped, weights)
        return weights, Waiting(step, jnp.bool_(True)), delta
