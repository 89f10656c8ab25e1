"""A linear plant with a quadratic cost, whose values and policy gradients have closed forms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from gymnasium import spaces

from upslope.common import checks
from upslope.common.arrays import Array, NumpyArray
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing
from upslope.errors import UpslopeError


class Exact(NamedTuple):
    """The discounted, endless task under the policy u = Kx + σε. Rows of `x` and `u` are samples."""

    q_matrix: NumpyArray  # H, in Q(x, u) = −zᵀHz − constant, with z = (x, u)
    q_constant: float
    v_matrix: NumpyArray  # P, in V(x) = −xᵀPx − constant
    v_constant: float
    moment: NumpyArray  # Σ γᵗ E[xₜxₜᵀ]: the second moment of the unnormalised discounted state distribution
    objective: float  # J = E V(x₀)
    gradient: NumpyArray  # ∇K J

    def value(self, x: NumpyArray) -> NumpyArray:
        return -((x @ self.v_matrix) * x).sum(-1) - self.v_constant

    def q(self, x: NumpyArray, u: NumpyArray) -> NumpyArray:
        z = np.concatenate([x, u], -1)
        return -((z @ self.q_matrix) * z).sum(-1) - self.q_constant

    def action_gradient(self, x: NumpyArray, u: NumpyArray) -> NumpyArray:
        return -2 * np.concatenate([x, u], -1) @ self.q_matrix[:, x.shape[-1] :]


class LinearQuadratic(Env):
    """x′ = Ax + Bu + noise · ε, with the reward −|x|² − effort · |u|² and a standard normal start.

    A is `radius` times a fixed random rotation, so the plant is open-loop stable if `radius` is under 1.
    """

    a: Array
    b: Array
    noise: float
    effort: float
    max_episode_steps: int | None

    def __init__(
        self,
        states: int = 2,
        actions: int = 1,
        radius: float = 0.9,
        noise: float = 0.1,
        effort: float = 1.0,
        max_episode_steps: int | None = 100,
    ) -> None:
        states = checks.whole(1, 1_000)("states", states)
        actions = checks.whole(1, 1_000)("actions", actions)
        rng = np.random.default_rng([states, actions])
        self.a = checks.number(0)("radius", radius) * np.linalg.qr(rng.normal(size=(states, states))).Q
        b = rng.normal(size=(states, actions))
        self.b = 0.5 * b / np.linalg.norm(b, 2)
        self.noise = checks.number(0)("noise", noise)
        self.effort = checks.positive("effort", effort)
        self.max_episode_steps = max_episode_steps

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (self.b.shape[0],))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (self.b.shape[1],))

    def reset(self, key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (len(self.a),))

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> EnvStep:
        after = jnp.dot(self.a, state) + jnp.dot(self.b, action) + self.noise * jax.random.normal(key, state.shape)
        return after, -state @ state - self.effort * action @ action, False

    def render(self, state: NumpyArray) -> NumpyArray:
        def draw(axes: Any) -> None:
            axes.plot(0, 0, "+", color=drawing.GOAL, markersize=20)
            axes.plot(state[0], state[1] if len(state) > 1 else 0, "o", color=drawing.BODY, markersize=12)

        return drawing.picture(draw, (-4, 4), (-4, 4))

    def exact(self, gain: Array, discount: float, std: float = 0.0) -> Exact:
        states, actions = self.b.shape
        closed = np.sqrt(discount) * (self.a + self.b @ gain)
        if discount >= 1 or max(abs(np.linalg.eigvals(closed))) >= 1:
            raise UpslopeError("The discounted cost of this gain is infinite.")
        p = scipy.linalg.solve_discrete_lyapunov(closed.T, np.eye(states) + self.effort * gain.T @ gain)
        dynamics = np.hstack([self.a, self.b])
        h = np.diag([1.0] * states + [self.effort] * actions) + discount * dynamics.T @ p @ dynamics
        from_noise = discount * self.noise**2 * np.trace(p)
        from_policy = std**2 * np.trace(h[states:, states:])
        constant = (from_noise + from_policy) / (1 - discount)
        disturbance = self.noise**2 * np.eye(states) + std**2 * self.b @ self.b.T
        moment = scipy.linalg.solve_discrete_lyapunov(closed, np.eye(states) + discount / (1 - discount) * disturbance)
        gradient = -2 * (h[states:, :states] + h[states:, states:] @ gain) @ moment
        return Exact(h, constant - from_policy, p, constant, moment, -np.trace(p) - constant, gradient)

    def optimal_gain(self, discount: float) -> NumpyArray:
        a, b = np.sqrt(discount) * self.a, np.sqrt(discount) * self.b
        effort = self.effort * np.eye(self.b.shape[1])
        p = scipy.linalg.solve_discrete_are(a, b, np.eye(len(a)), effort)
        return -np.linalg.solve(effort + b.T @ p @ b, b.T @ p @ a)
