"""Deep Q-learning: Mnih et al., "Human-level control through deep reinforcement learning" (Nature 2015).

Its options are double Q-learning (van Hasselt et al. 2016), the dueling output (Wang et al. 2016), and prioritised
replay (Schaul et al. 2016). Departures: Adam; a squared error, as in the lecture; and the dueling value and
advantages share their hidden layers.
"""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task, by_task, changed, remaining, setting
from upslope.agents.off_policy.base import ReplayAgent, State
from upslope.common import checks
from upslope.common.arrays import Array, Tree
from upslope.data.replay import Batch, Replay
from upslope.nn.distributions import epsilon_greedy
from upslope.nn.layers import Dueling, Heads, Network, forward
from upslope.nn.train_state import TrainState
from upslope.spaces.actions import FORBIDDEN, Actions

LEAST_ERROR = 1e-3  # added to each priority, so that every transition can still be drawn


class Nets(NamedTuple):
    critics: TrainState
    target_critics: Tree
    priorities: Array  # of the latest batch
    critic_loss: Array = np.float32(0)


def taken(values: Array, action: Array) -> Array:
    """Each row's value for its action."""
    return jnp.where(action == np.arange(values.shape[1])[None], values, 0).sum(1)


class DQN(ReplayAgent):
    """Regresses Q(s, a) on r + γ max Q(s′, a′) under earlier, frozen weights."""

    name: ClassVar[str] = "dqn"
    takes: ClassVar[str] = "Discrete"
    usual_steps: ClassVar[int] = 100_000

    updates_per_step: float = changed(ReplayAgent, "updates_per_step", 0.5)
    layer_norm: bool | str = changed(ReplayAgent, "layer_norm", True)
    n_step: int = changed(ReplayAgent, "n_step", 2)
    target_period: int = setting(50, checks.whole(1), "Updates between moves of the target network")
    target_rate: float = setting(1.0, checks.fraction, "How far it then moves; 1 is a copy")
    exploration: float = setting(0.05, checks.fraction, "The final chance of a random action (ε)")
    exploration_steps: float = by_task(checks.number(0), "Steps over which ε falls from 1: a tenth of the budget")
    double: bool = setting(True, checks.flag, "Choose a′ with the current weights, and value it with the target's")
    dueling: bool = setting(True, checks.flag, "Learn Q as a value plus advantages")
    prioritised: bool = setting(False, checks.flag, "Replay the transitions with large errors more often")
    priority_power: float = setting(0.6, checks.fraction, "Prioritised: the power of the error (α)")
    correction: float = setting(0.4, checks.fraction, "Prioritised: the first power of the importance weights (β)")
    correction_steps: float = by_task(checks.number(0), "Prioritised: steps over which β rises to 1: the budget")

    def suited_to(self, task: Task) -> Self:
        return super().suited_to(task).filled(exploration_steps=task.steps // 10, correction_steps=task.steps)

    def new_replay(self, task: Task, rows: int) -> Replay:
        replay = super().new_replay(task, rows)
        return replay.prioritised((self.buffer_size or rows) // task.num_envs) if self.prioritised else replay

    def init_nets(self, task: Task, rng: np.random.Generator) -> Nets:
        network = self.new_network("critic", task, 0, task.actions.options + self.dueling, rng)
        critic = TrainState.of((*network, *[Dueling()] * self.dueling))
        return Nets(critic, critic.weights, np.zeros(self.batch_size, np.float32) if self.prioritised else None)

    def acting(self, nets: Nets) -> TrainState:
        return nets.critics

    def draw_noise(self, key: Array, num_envs: int, actions: Actions, step: Array) -> Array:
        epsilon = self.exploration + (1 - self.exploration) * remaining(step, self.exploration_steps)
        return epsilon_greedy(key, (num_envs, actions.options), jnp.where(step < self.warmup, 1, epsilon))

    def act(self, behaviour: Network, memory: Array, obs: Array, noise: Array, step: Array) -> tuple[Array, Array]:
        return forward(behaviour, obs) + noise, memory

    def weigh(self, batches: Batch, step: Array) -> Array:
        """Importance weights (N P)^−β, over the largest in the batch."""
        if not self.prioritised:
            return batches.weight
        power = 1 - (1 - self.correction) * remaining(step, self.correction_steps)
        return batches.weight * (batches.priority.min(1, keepdims=True) / batches.priority) ** power

    def target(self, nets: Nets, batch: Batch) -> Array:
        """y = r + γ Q′(s′, a′), where a′ is the allowed action with the highest Q′, or with `double` the highest Q."""
        frozen = forward(nets.critics.using(nets.target_critics), batch.next_obs)
        ranking = forward(nets.critics.network, batch.next_obs) if self.double else frozen
        best = jnp.where(batch.next_action_mask, ranking, FORBIDDEN).argmax(1, keepdims=True)
        return batch.reward + batch.bootstrap * self.scale.value(taken(frozen, best))

    def update(self, nets: Nets, batch: Batch, normal: Array) -> Nets:
        target = self.target(nets, batch)

        def loss(network: Network) -> tuple[Array, Array]:
            output = taken(forward(network, batch.obs), batch.action)
            squares = self.scale.squared_error(output, target, batch.largest_error)
            return (batch.weight * squares).mean(), squares

        (critic_loss, squares), gradient = jax.value_and_grad(loss, has_aux=True)(nets.critics.network)
        critic = nets.critics.descend(gradient, self.learning_rate)
        frozen = critic.every(self.target_period, lambda old: critic.pull(old, self.target_rate), nets.target_critics)
        priorities = (jnp.sqrt(squares) * (batch.weight > 0) + LEAST_ERROR) ** self.priority_power
        return Nets(critic, frozen, priorities if self.prioritised else None, critic_loss)

    def heads(self, state: State, action_size: int) -> Heads:
        values = (*state.nets.critics.using(state.average), *self.in_reward_units(state))
        return Heads(state.units.features(self.normalise), values, offset=state.units.scale.offset)
