"""What DDPG, TD3 and SAC share beyond replay: an actor with bounded actions, and critics that take its action."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from upslope.agents.base import Task
from upslope.agents.off_policy.base import ReplayAgent, State
from upslope.agents.settings import setting
from upslope.common import checks
from upslope.common.arrays import Array, Tree, library
from upslope.errors import UpslopeError
from upslope.nn import networks as nn
from upslope.nn.distributions import ornstein_uhlenbeck, uniform_and_normal
from upslope.nn.layers import Heads, Network, forward
from upslope.nn.train_state import TrainState
from upslope.spaces.actions import Actions


def q_outputs(
    critics: Sequence[Network], obs: Float[Array, "batch features"], action: Float[Array, "batch action"]
) -> list[Float[Array, " batch"]]:
    """Each critic's output for Q(s, a). A `ValueScale` says what value it stands for."""
    x = jnp.concatenate([obs, action], -1)
    return [forward(critic, x)[:, 0] for critic in critics]


def minimum(q1: Array, q2: Array) -> Array:
    """Its gradient is cheaper than that of `jnp.minimum`."""
    return jnp.where(q1 < q2, q1, q2)


class ReplayActorCritic(ReplayAgent):
    normals_per_sample: ClassVar[int] = 2

    noise_correlation: float = setting(0.0, checks.fraction, "Of exploration from step to step; 0 is plain Gaussian")
    actor: nn.Factory | None = setting(None, nn.check_factory, "Builds your own actor module")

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

    def acting(self, networks: Tree) -> TrainState:
        return networks.actor

    def draw_noise(self, key: jax.Array, num_envs: int, actions: Actions, step: Array) -> Array:
        # Warm-up uses the uniform number and exploration the normal one, so they can share their bits.
        return jnp.stack(uniform_and_normal(jax.random.bits(key, (num_envs, actions.size), jnp.uint32)), 1)

    def act(
        self, behaviour: Network, noise_state: Array, obs: Array, noise: Array, step: int | Array
    ) -> tuple[Array, Array]:
        uniform, normal = noise[..., 0, :], noise[..., 1, :]
        noise_state = ornstein_uhlenbeck(noise_state, normal, self.noise_correlation)
        action = self.explore(forward(behaviour, obs), noise_state)
        return library(obs).where(step < self.warmup, uniform, action), noise_state

    def heads(self, state: State, action_size: int) -> Heads:
        assert state.average_critics is not None
        action = self.greedy(state.average.network, action_size)
        q = (*state.average_critics.network[0], *self.in_reward_units(state))
        return Heads(state.units.features(self.normalise), action, q, offset=state.units.scale.offset)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {**super().diagnostics(state), "actor_loss": state.networks.actor.loss}
