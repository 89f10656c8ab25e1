"""What DDPG, TD3 and SAC share beyond replay: an actor with bounded actions, and critics that take its action."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task, setting
from upslope.agents.off_policy.base import ReplayAgent, State
from upslope.common import checks
from upslope.common.arrays import Array, Tree, library
from upslope.data.replay import Batch
from upslope.errors import UpslopeError
from upslope.nn import networks, value_scale
from upslope.nn.distributions import correlated, uniform_and_normal
from upslope.nn.layers import Heads, Network, forward
from upslope.nn.train_state import TrainState
from upslope.spaces.actions import Actions


class ReplayActorCritic(ReplayAgent):
    normals_per_sample: ClassVar[int] = 2

    noise_correlation: float = setting(0.0, checks.fraction, "Of exploration from step to step; 0 is plain Gaussian")
    actor: networks.Factory | None = setting(None, networks.factory, "Builds your own actor module")

    @abc.abstractmethod
    def explore(self, output: Array, normal: Array) -> Array:
        """An action from the actor's output and standard normal noise."""

    def greedy(self, actor: Network, action_size: int) -> Network:
        """The network from features to the action to deploy."""
        return actor

    def new_actor(self, task: Task, rng: np.random.Generator, outputs: int) -> Network:
        if unbounded := task.actions.unbounded():
            raise UpslopeError(
                f"{self.name} needs limits on every action, but action dimension {unbounded[0]} has none. "
                f"Give the action space a finite low and high, or use ppo."
            )
        return self.new_network("actor", task, 0, outputs, rng)

    def new_critics(self, task: Task, rng: np.random.Generator, count: int) -> TrainState:
        return TrainState.of([self.new_network("critic", task, task.actions.size, 1, rng) for _ in range(count)])

    def fit_critics(self, learner: TrainState, batch: Batch, target: Array) -> tuple[TrainState, Array]:
        """One step of regressing every critic's Q(s, a) on `target`."""

        def loss(members: list[Network]) -> Array:
            outputs = value_scale.outputs(members, batch.obs, batch.action)
            squares = sum(self.scale.squared_error(z, target, batch.largest_error) for z in outputs)
            return (batch.weight * squares).mean()

        return learner.minimise(loss, self.learning_rate)

    def acting(self, nets: Tree) -> TrainState:
        return nets.actor

    def draw_noise(self, key: Array, num_envs: int, actions: Actions, step: Array) -> Array:
        # Warm-up uses the uniform number and exploration the normal one, so they can share their bits.
        return jnp.stack(uniform_and_normal(jax.random.bits(key, (num_envs, actions.size), jnp.uint32)), 1)

    def act(self, behaviour: Network, memory: Array, obs: Array, noise: Array, step: Array) -> tuple[Array, Array]:
        memory = correlated(memory, noise[..., 1, :], self.noise_correlation)
        action = self.explore(forward(behaviour, obs), memory)
        return library(obs).where(step < self.warmup, noise[..., 0, :], action), memory

    def heads(self, state: State, action_size: int) -> Heads:
        action = self.greedy(state.nets.actor.using(state.average), action_size)
        q = (*state.nets.critics.using(state.average_critics)[0], *self.in_reward_units(state))
        return Heads(state.units.features(self.normalise), action, q, offset=state.units.scale.offset)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {**super().diagnostics(state), "actor_loss": state.nets.actor_loss}
