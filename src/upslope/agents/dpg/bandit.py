"""The two batch learners of Silver et al., "Deterministic Policy Gradient Algorithms" (ICML 2014), section 5.1.

They look for one best action, whatever the observation, and take no account of later rewards. Each draws a batch
of actions, fits its compatible critic by least squares, and takes one step.
"""

import dataclasses
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.agents.settings import setting
from upslope.common import checks
from upslope.common.arrays import Array, library, row
from upslope.data.transition import Transition
from upslope.nn.layers import Dense, Heads, Network
from upslope.storage.names import stored_as


@stored_as("theta", "log_std", "ignore")
class State(NamedTuple):
    theta: Array  # the mean action
    log_std: Array
    ignore: Array  # zeros [observation, action]: the policy is a layer that pays no heed to its input


def regress(features: Array, rollout: Transition) -> tuple[Array, Array]:
    """The weights and bias that fit the rewards by least squares; the shortest such, where samples are too few."""
    real = rollout.real.reshape(-1, 1)
    fit = jnp.linalg.lstsq(jnp.concatenate([features * real, real], 1), rollout.reward.ravel())[0]
    return fit[:-1], fit[-1]


class BanditAgent(Agent):
    overlap: ClassVar[bool] = False

    horizon: int = setting(0, checks.whole(0, 100_000), "Actions in a batch; 0 means twice the action's size")

    def suited_to(self, task: Task) -> Self:
        return dataclasses.replace(self, horizon=self.horizon or 2 * task.actions.size)

    def first_state(self, task: Task, std: float) -> State:
        theta = np.zeros(task.actions.size, np.float32)
        return State(theta, theta + np.float32(np.log(std)), np.zeros((task.layout.size, len(theta)), np.float32))

    def behaviour(self, state: State) -> tuple[Array, Array]:
        return state.theta, library(state.log_std).exp(state.log_std)

    def act(
        self, behaviour: Network, noise_state: Array, obs: Array, noise: Array, step: int | Array
    ) -> tuple[Array, Array]:
        return row(behaviour[0], noise) + row(behaviour[1], noise) * noise, noise_state

    def heads(self, state: State, action_size: int) -> Heads:
        return Heads((), (Dense(state.ignore, state.theta),))

    def diagnostics(self, state: State) -> dict[str, Array]:
        noise = self.behaviour(state)[1]
        return {"noise": library(noise).mean(noise)}


class COPDACB(BanditAgent):
    """Deterministic: Q(a) = (a − θ)ᵀw + b, so ∇a Q = w."""

    name: ClassVar[str] = "copdac-b"
    off_policy: ClassVar[bool] = True

    learning_rate: float = setting(0.05, checks.number(0), "Step size of the action (α)")
    noise: float = setting(0.1, checks.positive, "The fixed deviation of exploration (σ)")

    def init(self, task: Task, rng: np.random.Generator) -> State:
        return self.first_state(task, self.noise)

    def learn(self, state: State, rollout: Transition, step: Array, key: jax.Array) -> State:
        w, _ = regress(rollout.action.reshape(-1, len(state.theta)) - state.theta[None], rollout)
        return state._replace(theta=state.theta + self.learning_rate * w)


class SACB(BanditAgent):
    """Stochastic: Q(a) = ∇ log π(a)ᵀw + b, and the mean and log deviation follow the batch's ∇ log π · Q."""

    name: ClassVar[str] = "sac-b"

    learning_rate: float = setting(0.05, checks.number(0), "Step size of the mean (α)")
    noise_rate: float = setting(0.003, checks.number(0), "Step size of the log deviation (α_y)")
    noise: float = setting(2.0, checks.positive, "The first deviation (σ₀)")
    baseline: bool = setting(False, checks.flag, "Leave b out of Q, which amounts to subtracting a baseline")

    def init(self, task: Task, rng: np.random.Generator) -> State:
        return self.first_state(task, self.noise)

    def learn(self, state: State, rollout: Transition, step: Array, key: jax.Array) -> State:
        std = jnp.exp(state.log_std)[None]
        z = (rollout.action.reshape(-1, len(state.theta)) - state.theta[None]) / std
        scores = jnp.concatenate([z / std, z**2 - 1], 1) * rollout.real.reshape(-1, 1)
        w, bias = regress(scores, rollout)
        q = scores @ w + (0 if self.baseline else bias)
        of_mean, of_log_std = jnp.split(scores.T @ q / len(q), 2)
        return state._replace(
            theta=state.theta + self.learning_rate * of_mean, log_std=state.log_std + self.noise_rate * of_log_std
        )
