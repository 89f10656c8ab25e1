"""Compatible off-policy deterministic actor-critics: Silver et al., "Deterministic Policy Gradient Algorithms"
(ICML 2014), section 4.3.

The critic is Q(s, a) = φᵀw + V(s), with the features φ = G (a − μ(s)) and G = ∇θ μ(s). So ∇a Q = Gᵀw, which
is what theorem 3 asks of it. Actions come from N(μ(s), σ²), and are learnt from as drawn, not as capped.
"""

from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from upslope.agents.base import Task
from upslope.agents.dpg.base import Functions, NewFunction, OnlineAgent, Step
from upslope.agents.settings import by_task, setting
from upslope.common import checks
from upslope.common.arrays import Array, Tree
from upslope.errors import UpslopeError
from upslope.nn.approximators import Linearisation
from upslope.nn.layers import Network, Tanh
from upslope.storage.names import stored_as


def compatible_q(
    value: Float[Array, ""], deviation: Float[Array, " action"], slope: Float[Array, " action"]
) -> Float[Array, ""]:
    """Q(s, a) = (a − μ(s))ᵀ Gᵀw + V(s), from the deviation a − μ(s) and the slope Gᵀw."""
    return deviation @ slope + value


def td_error(
    reward: Float[Array, ""], discount: Float[Array, ""], next_value: Float[Array, ""], q: Float[Array, ""]
) -> Float[Array, ""]:
    """δ = r + γ Q(s′, μ(s′)) − Q(s, a): equation 19. At the actor's own action, Q is V."""
    return reward + discount * next_value - q


@stored_as("theta", "w", "v", "u")
class Weights(NamedTuple):
    theta: Array  # the actor
    w: Array  # the advantage
    v: Array  # the state value
    u: Array | None  # COPDAC-GQ's estimate of the TD error from φ


class CompatibleAgent(OnlineAgent):
    """All that COPDAC-Q and COPDAC-GQ share."""

    off_policy: ClassVar[bool] = True
    learning_rate: float = setting(0.01, checks.number(0), "Step size of the actor (α_θ)")
    critic_rate: float = by_task(checks.number(0), "Step size of the advantage (α_w): 0.03, or 0.3 for a network")
    natural: bool = setting(False, checks.flag, "Follow the natural gradient: θ += α_θ w")
    squash: bool = setting(False, checks.flag, "Network: end the actor in a sigmoid that spans the action range")
    horizon: int = setting(1, checks.whole(1, 100_000), "Steps collected before they are learnt from, one by one")

    def suited_to(self, task: Task) -> Self:
        agent = super().suited_to(task)
        return agent.with_defaults(critic_rate=0.3 if agent.approximator == "network" else 0.03)

    def first_weights(self, task: Task, new: NewFunction) -> tuple[Functions, Weights]:
        if self.squash and self.approximator == "tiles":
            raise UpslopeError("squash needs approximator=network or approximator=linear.")
        actor, theta = new("actor", task.actions.size, last=(Tanh(),) if self.squash else ())
        value, v = new("critic", 1)
        return Functions(actor, value), Weights(theta, np.zeros_like(theta), v, None)

    def explore(self, output: Array, normal: Array) -> Array:
        return output + self.noise * normal

    def q_learning_step(
        self, functions: Functions, weights: Weights, step: Step
    ) -> tuple[Weights, Array, Linearisation]:
        """Equations 19 to 22. Also returns δ, and the actor at s."""
        theta, w, v, u = weights
        mu = functions.actor.at(theta, step.x)
        value, next_value = functions.critic.at(v, step.x), functions.critic.at(v, step.next_x)
        alpha_theta, alpha_v = self.learning_rate / mu.step_divisor, self.value_rate / value.step_divisor
        alpha_w = self.critic_rate / mu.step_divisor / self.deviation_size(len(step.action))

        deviation = step.action - mu.output
        slope = mu.jvp(w)  # ∇a Q = Gᵀw
        q = compatible_q(value.output[0], deviation, slope)
        delta = td_error(step.reward, step.discount, next_value.output[0], q)

        # θ += α_θ G Gᵀw, or for the natural gradient α_θ w
        theta = theta + self.learning_rate * w if self.natural else mu.add_gradient(theta, alpha_theta * slope)
        w = mu.add_gradient(w, alpha_w * delta * deviation)  # w += α_w δ φ
        v = value.add_gradient(v, alpha_v * delta[None])  # v += α_v δ ∇V(s)
        return Weights(theta, w, v, u), delta, mu

    def estimates(self, functions: Functions, weights: Weights, action_size: int) -> dict[str, Network]:
        heads = {"action": functions.actor.layers(weights.theta), "value": functions.critic.layers(weights.v)}
        if functions.actor.linear:  # Gᵀw is then the actor's own layer, with w for its weights
            heads["advantage"] = functions.actor.layers(weights.w)
        return heads


class COPDACQ(CompatibleAgent):
    """The compatible critic, learnt by Q-learning."""

    name: ClassVar[str] = "copdac-q"

    def init_weights(self, task: Task, new: NewFunction) -> tuple[Functions, Weights]:
        return self.first_weights(task, new)

    def update(
        self, functions: Functions, weights: Weights, carry: Tree, step: Step, key: jax.Array
    ) -> tuple[Weights, Tree, Array]:
        stepped, delta, _ = self.q_learning_step(functions, weights, step)
        return stepped, carry, delta


class COPDACGQ(CompatibleAgent):
    """The compatible critic, learnt by gradient Q-learning: equations 23 to 27.

    The paper also corrects w, by γ φ(s′, μ(s′)) φᵀu. That term is identically zero, because φ vanishes at a = μ.
    """

    name: ClassVar[str] = "copdac-gq"

    correction_rate: float = setting(0.003, checks.number(0), "Step size of the gradient correction (α_u)")

    def init_weights(self, task: Task, new: NewFunction) -> tuple[Functions, Weights]:
        functions, weights = self.first_weights(task, new)
        return functions, weights._replace(u=np.zeros_like(weights.w))

    def update(
        self, functions: Functions, weights: Weights, carry: Tree, step: Step, key: jax.Array
    ) -> tuple[Weights, Tree, Array]:
        assert weights.u is not None
        stepped, delta, mu = self.q_learning_step(functions, weights, step)
        value, next_value = functions.critic.at(weights.v, step.x), functions.critic.at(weights.v, step.next_x)
        alpha_v = self.value_rate / value.step_divisor
        alpha_u = self.correction_rate / mu.step_divisor / self.deviation_size(len(step.action))

        deviation = step.action - mu.output
        expected_delta = deviation @ mu.jvp(weights.u)  # φᵀu

        # v −= α_v γ (φᵀu) ∇V(s′)
        v = next_value.add_gradient(stepped.v, -alpha_v * step.discount * expected_delta[None])
        u = mu.add_gradient(weights.u, alpha_u * (delta - expected_delta) * deviation)  # u += α_u (δ − φᵀu) φ
        return stepped._replace(v=v, u=u), carry, delta
