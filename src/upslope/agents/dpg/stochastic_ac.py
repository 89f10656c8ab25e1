"""The stochastic actor-critics that Silver et al. 2014 compare with.

On-policy: Degris, Pilarski and Sutton, "Model-free reinforcement learning with continuous action in practice"
(ACC 2012), which the paper calls SAC. Off-policy: Degris, White and Sutton, "Off-policy actor-critic" (ICML 2012).

The policy is N(μ(s), σ(s)²) with σ(s) = noise · exp(y(s)). One approximator gives μ, then y.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task, setting
from upslope.agents.dpg.base import Functions, OnlineAgent, Step
from upslope.common import checks
from upslope.common.arrays import Array, clip, library
from upslope.errors import UpslopeError
from upslope.nn.approximators import Local
from upslope.nn.distributions import LOG_STD_LIMITS, gaussian_log_density
from upslope.nn.layers import Network
from upslope.nn.networks import select


class Weights(NamedTuple):
    theta: Array
    v: Array
    helper: Array  # the compatible critic's w, OffPAC's h, or None


class Traces(NamedTuple):
    """Eligibility traces. They are None at λ = 0, which keeps a tile-coded update sparse."""

    actor: Array | None
    value: Array | None


class GaussianAgent(OnlineAgent):
    """All that the on-policy and the off-policy forms share."""

    horizon: ClassVar[int] = 1

    learning_rate: float = setting(0.01, checks.number(0), "Step size of the actor (α)")
    trace_decay: float = setting(0.0, checks.fraction, "Decay of the eligibility traces (λ)", static=True)
    learn_noise: bool = setting(True, checks.flag, "Learn the policy's deviation as well as its mean")
    scale_scores: bool = setting(True, checks.flag, "Multiply scores by σ², so steps do not grow as σ shrinks")

    def first_weights(self, task: Task, new: Callable[..., tuple[Any, Array]]) -> tuple[Functions, Weights]:
        (actor, theta), (value, v) = new("actor", task.actions.size * (1 + self.learn_noise)), new("critic", 1)
        return Functions(actor, value), Weights(theta, v, None)

    def init_memory(self, weights: Weights, blank: Step) -> Traces:
        return (
            Traces(np.zeros_like(weights.theta), np.zeros_like(weights.v)) if self.trace_decay else Traces(None, None)
        )

    def gaussian(self, output: Array) -> tuple[Array, Array]:
        """The policy's mean and deviation."""
        xp, size = library(output), output.shape[-1] // 2
        if not self.learn_noise:
            return output, self.noise * xp.ones_like(output)
        return output[..., :size], self.noise * xp.exp(clip(output[..., size:], *LOG_STD_LIMITS))

    def look(self, functions: Functions, weights: Weights, step: Step) -> tuple[Local, Local, Local, Array]:
        """The actor at s, the value at s and at s′, and δ = r + γV(s′) − V(s)."""
        value, next_value = (functions.critic.at(weights.v, x) for x in (step.x, step.next_x))
        delta = step.reward + step.discount * next_value.output[0] - value.output[0]
        return functions.actor.at(weights.theta, step.x), value, next_value, delta

    def score(self, output: Array, action: Array) -> Array:
        """The c for which ∇θ log π(a|s) = G c."""
        mean, std = self.gaussian(output)
        z, scale = (action - mean) / std, std**2 if self.scale_scores else 1
        return jnp.concatenate([scale * z / std, scale * (z**2 - 1)][: 1 + self.learn_noise])

    def eligibility(
        self, trace: Array | None, local: Local, c: Array, step: Step, ratio: Array = 1.0
    ) -> tuple[Array | None, Local]:
        """e ← ρ (G c + γλe). Returns the trace to keep, and e as a function with one output, whose Jacobian is e."""
        if trace is None:
            return None, local._replace(
                along=lambda direction: ratio * c @ local.along(direction),
                add=lambda into, amount: local.add(into, amount * ratio * c),
            )
        e = ratio * local.add(jnp.where(step.first, 0, self.discount * self.trace_decay) * trace, c)
        return e, local._replace(
            along=lambda direction: jnp.vdot(direction, e), add=lambda into, amount: into + amount * e
        )

    def estimates(self, functions: Functions, weights: Weights, action_size: int) -> dict[str, Network]:
        mean = (select(2 * action_size, 0, action_size),) * self.learn_noise
        return {"action": (*functions.actor.layers(weights.theta), *mean), "value": functions.critic.layers(weights.v)}


class StochasticAC(GaussianAgent):
    """On-policy. The actor follows the TD error, or the compatible critic A(s, a) = ∇θ log πᵀ w."""

    name: ClassVar[str] = "stochastic-ac"

    compatible: bool = setting(False, checks.flag, "Follow the compatible critic, not the TD error")
    natural: bool = setting(False, checks.flag, "With the compatible critic, follow the natural gradient w")
    critic_rate: float = setting(0.03, checks.number(0), "Step size of the compatible critic (α_w)")

    def init_weights(self, task: Task, new: Callable[..., tuple[Any, Array]]) -> tuple[Functions, Weights]:
        if self.natural and not self.compatible:
            raise UpslopeError("natural=true follows the compatible critic's weights, so it needs compatible=true.")
        functions, weights = self.first_weights(task, new)
        return functions, weights._replace(helper=np.zeros_like(weights.theta) if self.compatible else None)

    def explore(self, output: Array, normal: Array) -> Array:
        mean, std = self.gaussian(output)
        return mean + std * normal

    def update(
        self, functions: Functions, weights: Weights, memory: Traces, step: Step, key: Array
    ) -> tuple[Weights, Traces, Array]:
        theta, v, w = weights
        pi, value, _, delta = self.look(functions, weights, step)
        score = self.score(pi.output, step.action)
        actor_trace, e_pi = self.eligibility(memory.actor, pi, score, step)
        value_trace, e_v = self.eligibility(memory.value, value, jnp.ones_like(value.output), step)
        v = e_v.add(v, self.value_rate / value.size * delta)
        if self.compatible:
            advantage = score @ pi.along(w)
            theta = (
                theta + self.learning_rate * w
                if self.natural
                else pi.add(theta, self.learning_rate / pi.size * advantage * score)
            )
            rate = self.critic_rate / pi.size
            w = pi.add(e_pi.add(w, rate * delta), -rate * advantage * score)
        else:
            theta = e_pi.add(theta, self.learning_rate / pi.size * delta)
        return Weights(theta, v, w), Traces(actor_trace, value_trace), delta


class OffPAC(GaussianAgent):
    """Off-policy: actions come from β = N(μ(s), noise²), and count by ρ = π/β. The critic is GTD(λ).

    With trace_decay=0, correction_rate=0 and scale_scores=false it is the paper's OffPAC-TD.
    """

    name: ClassVar[str] = "offpac"

    # ρ multiplies every step, so these are smaller than the on-policy agent's.
    learning_rate: float = setting(0.002, checks.number(0), "Step size of the actor (α)")
    value_rate: float = setting(0.15, checks.number(0), "Step size of the state values (α_v)")
    correction_rate: float = setting(0.0, checks.number(0), "Step size of GTD's correction (α_h)")

    def init_weights(self, task: Task, new: Callable[..., tuple[Any, Array]]) -> tuple[Functions, Weights]:
        functions, weights = self.first_weights(task, new)
        return functions, weights._replace(helper=np.zeros_like(weights.v))

    def explore(self, output: Array, normal: Array) -> Array:
        return self.gaussian(output)[0] + self.noise * normal

    def ratio(self, output: Array, action: Array) -> Array:
        mean, std = self.gaussian(output)
        log_pi, log_beta = (gaussian_log_density((action - mean) / s, jnp.log(s)) for s in (std, self.noise))
        return jnp.exp(log_pi - log_beta)

    def update(
        self, functions: Functions, weights: Weights, memory: Traces, step: Step, key: Array
    ) -> tuple[Weights, Traces, Array]:
        theta, v, h = weights
        pi, value, next_value, delta = self.look(functions, weights, step)
        rho = self.ratio(pi.output, step.action)
        actor_trace, e_pi = self.eligibility(memory.actor, pi, self.score(pi.output, step.action), step, rho)
        value_trace, e_v = self.eligibility(memory.value, value, jnp.ones_like(value.output), step, rho)
        alpha_v, alpha_h = self.value_rate / value.size, self.correction_rate / value.size
        correction = step.discount * (1 - self.trace_decay) * e_v.along(h)
        stepped = Weights(
            theta=e_pi.add(theta, self.learning_rate / pi.size * delta),
            v=next_value.add(e_v.add(v, alpha_v * delta), -alpha_v * correction[None]),
            helper=value.add(e_v.add(h, alpha_h * delta), -alpha_h * value.along(h)),
        )
        return stepped, Traces(actor_trace, value_trace), delta
