"""Compatible off-policy deterministic actor-critics: Silver et al., "Deterministic Policy Gradient Algorithms"
(ICML 2014), section 4.3.

The critic is Q(s, a) = φᵀw + V(s), with the features φ = G (a − μ(s)) and G = ∇θ μ(s). So ∇a Q = Gᵀw, which
is what theorem 3 asks of it. Actions come from N(μ(s), σ²), and are learnt from as drawn, not as capped.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from upslope.agents.base import Task, by_task, setting
from upslope.agents.dpg.base import Functions, OnlineAgent, Step
from upslope.common import checks
from upslope.common.arrays import Array, Tree
from upslope.errors import UpslopeError
from upslope.nn.approximators import Local
from upslope.nn.layers import Network, Tanh


class Weights(NamedTuple):
    theta: Array  # the actor
    w: Array  # the advantage
    v: Array  # the state value
    u: Array | None  # COPDAC-GQ's estimate of the TD error from φ


class CompatibleAgent(OnlineAgent):
    """All that COPDAC-Q and COPDAC-GQ share."""

    learning_rate: float = setting(0.01, checks.number(0), "Step size of the actor (α_θ)")
    critic_rate: float = by_task(checks.number(0), "Step size of the advantage (α_w): 0.03, or 0.3 for a network")
    natural: bool = setting(False, checks.flag, "Follow the natural gradient: θ += α_θ w")
    squash: bool = setting(False, checks.flag, "Network: end the actor in a sigmoid that spans the action range")
    horizon: int = setting(1, checks.whole(1, 100_000), "Steps collected before they are learnt from, one by one")

    def suited_to(self, task: Task) -> Self:
        agent = super().suited_to(task)
        return agent.filled(critic_rate=0.3 if agent.approximator == "network" else 0.03)

    def first_weights(self, task: Task, new: Callable[..., tuple[Any, Array]]) -> tuple[Functions, Weights]:
        if self.squash and self.approximator == "tiles":
            raise UpslopeError("squash needs approximator=network or approximator=linear.")
        (actor, theta), (value, v) = new("actor", task.actions.size, last=(Tanh(),) * self.squash), new("critic", 1)
        return Functions(actor, value), Weights(theta, np.zeros_like(theta), v, None)

    def explore(self, output: Array, normal: Array) -> Array:
        return output + self.noise * normal

    def compatible_step(self, functions: Functions, weights: Weights, step: Step) -> tuple[Weights, Array, Local]:
        """Equations 19 to 22. Also returns δ, and the actor at s."""
        theta, w, v, _ = weights
        mu, value, next_value = (
            functions.actor.at(theta, step.x),
            *(functions.critic.at(v, x) for x in (step.x, step.next_x)),
        )
        deviation, slope = step.action - mu.output, mu.along(w)  # φᵀw = deviation · slope, and slope = ∇a Q
        delta = step.reward + step.discount * next_value.output[0] - value.output[0] - deviation @ slope
        stepped = weights._replace(
            theta=theta + self.learning_rate * w
            if self.natural
            else mu.add(theta, self.learning_rate / mu.size * slope),
            w=mu.add(w, self.critic_rate / mu.size / self.deviation_size(len(deviation)) * delta * deviation),
            v=value.add(v, self.value_rate / value.size * delta[None]),
        )
        return stepped, delta, mu

    def estimates(self, functions: Functions, weights: Weights, action_size: int) -> dict[str, Network]:
        heads = {"action": functions.actor.layers(weights.theta), "value": functions.critic.layers(weights.v)}
        # For a linear actor, Gᵀw is the actor's own layer with w for its weights.
        return heads | ({"advantage": functions.actor.layers(weights.w)} if functions.actor.linear else {})


class COPDACQ(CompatibleAgent):
    """The compatible critic, learnt by Q-learning."""

    name: ClassVar[str] = "copdac-q"

    def init_weights(self, task: Task, new: Callable[..., tuple[Any, Array]]) -> tuple[Functions, Weights]:
        return self.first_weights(task, new)

    def update(
        self, functions: Functions, weights: Weights, memory: Tree, step: Step, key: Array
    ) -> tuple[Weights, Tree, Array]:
        stepped, delta, _ = self.compatible_step(functions, weights, step)
        return stepped, memory, delta


class COPDACGQ(CompatibleAgent):
    """The compatible critic, learnt by gradient Q-learning: equations 23 to 27.

    The paper also corrects w, by γ φ(s′, μ(s′)) φᵀu. That term is identically zero, because φ vanishes at a = μ.
    """

    name: ClassVar[str] = "copdac-gq"

    correction_rate: float = setting(0.003, checks.number(0), "Step size of the gradient correction (α_u)")

    def init_weights(self, task: Task, new: Callable[..., tuple[Any, Array]]) -> tuple[Functions, Weights]:
        functions, weights = self.first_weights(task, new)
        return functions, weights._replace(u=np.zeros_like(weights.w))

    def update(
        self, functions: Functions, weights: Weights, memory: Tree, step: Step, key: Array
    ) -> tuple[Weights, Tree, Array]:
        stepped, delta, mu = self.compatible_step(functions, weights, step)
        value, next_value = (functions.critic.at(weights.v, x) for x in (step.x, step.next_x))
        deviation = step.action - mu.output
        expected_delta = deviation @ mu.along(weights.u)  # φᵀu
        v = next_value.add(stepped.v, -self.value_rate / value.size * step.discount * expected_delta[None])
        u = mu.add(
            weights.u,
            self.correction_rate / mu.size / self.deviation_size(len(deviation)) * (delta - expected_delta) * deviation,
        )
        return stepped._replace(v=v, u=u), memory, delta
