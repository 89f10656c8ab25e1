"""Deep Q-learning: Mnih et al., "Human-level control through deep reinforcement learning" (Nature 2015).

Its options are double Q-learning (van Hasselt et al. 2016), the dueling output (Wang et al. 2016), and prioritised
replay (Schaul et al. 2016). Departures: Adam; a squared error in place of the paper's clipped one; the dueling value
and advantages share their hidden layers; and by default, two-step returns and layer normalisation.

In the loss, `weight` is lower for unusual states. Each error is Q − y in the units of the critic's output
(`ValueScale`). With `normalise=false`, the weights are 1 and the errors are plain Q − y.
"""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Real

from upslope.agents.base import Task
from upslope.agents.off_policy.base import ReplayAgent, State
from upslope.agents.settings import by_task, linear_schedule, new_default, setting
from upslope.common import checks
from upslope.common.arrays import Array, Scalar
from upslope.data.replay import Batch, Replay
from upslope.nn.distributions import epsilon_greedy
from upslope.nn.layers import Dueling, Heads, Network, forward
from upslope.nn.params import Params
from upslope.nn.train_state import TrainState, periodically, soft_update
from upslope.spaces.actions import FORBIDDEN, Actions
from upslope.storage.names import stored_as

LEAST_ERROR = 1e-3  # added to each priority, so that every transition can still be drawn


def q_of(q: Float[Array, "batch options"], action: Real[Array, "batch 1"]) -> Float[Array, " batch"]:
    """Each row's value for its action."""
    return jnp.where(action == np.arange(q.shape[1])[None], q, 0).sum(1)


def greedy_action(
    q: Float[Array, "batch options"], action_mask: Bool[Array, "batch options"]
) -> Real[Array, "batch 1"]:
    """argmax Q(s, a), over the actions that the mask allows."""
    return jnp.where(action_mask, q, FORBIDDEN).argmax(1, keepdims=True)


def q_learning_target(
    reward: Float[Array, " batch"], discount: Float[Array, " batch"], next_q: Float[Array, " batch"]
) -> Float[Array, " batch"]:
    """y = r + γ Q′(s′, a′), for the greedy a′."""
    return reward + discount * next_q


def q_loss(error: Float[Array, " batch"], weight: Float[Array, " batch"]) -> Float[Array, ""]:
    """L = mean (Q(s, a) − y)²."""
    return (weight * error**2).mean()


def priority(error: Float[Array, " batch"], power: Scalar) -> Float[Array, " batch"]:
    """p = (|δ| + ε)^α: Schaul et al., equation 1."""
    return (jnp.abs(error) + LEAST_ERROR) ** power


def importance_weights(priorities: Float[Array, "... batch"], power: Scalar) -> Float[Array, "... batch"]:
    """(N P)^−β, over the largest in the batch: Schaul et al., section 3.4."""
    return (priorities.min(-1, keepdims=True) / priorities) ** power


@stored_as("critics", "target_critics", "priorities")
class Networks(NamedTuple):
    critics: TrainState  # the Q network
    target_critics: Params
    priorities: Array | None  # of the latest batch


class DQN(ReplayAgent):
    """Regresses Q(s, a) on r + γ max Q(s′, a′) under earlier, frozen weights."""

    name: ClassVar[str] = "dqn"
    takes: ClassVar[str] = "Discrete"
    usual_steps: ClassVar[int] = 100_000

    updates_per_step: float = new_default(ReplayAgent, "updates_per_step", 0.5)
    layer_norm: bool | str = new_default(ReplayAgent, "layer_norm", True)
    n_step: int = new_default(ReplayAgent, "n_step", 2)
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
        return super().suited_to(task).with_defaults(exploration_steps=task.steps // 10, correction_steps=task.steps)

    def init_networks(self, task: Task, rng: np.random.Generator) -> Networks:
        if self.dueling:
            network = (*self.new_network("critic", task, 0, 1 + task.actions.options, rng), Dueling())
        else:
            network = self.new_network("critic", task, 0, task.actions.options, rng)
        critic = TrainState.of(network)
        return Networks(critic, critic.params, np.zeros(self.batch_size, np.float32) if self.prioritised else None)

    def acting(self, networks: Networks) -> TrainState:
        return networks.critics

    def draw_noise(self, key: jax.Array, num_envs: int, actions: Actions, step: Array) -> Array:
        epsilon = linear_schedule(1, self.exploration, self.exploration_steps, step)
        return epsilon_greedy(key, (num_envs, actions.options), jnp.where(step < self.warmup, 1, epsilon))

    def act(
        self, behaviour: Network, noise_state: Array, obs: Array, noise: Array, step: int | Array
    ) -> tuple[Array, Array]:
        # ε-greedy: with chance ε the noise swamps Q, and otherwise it is zero. The driver takes the argmax.
        return forward(behaviour, obs) + noise, noise_state

    def update(self, networks: Networks, batch: Batch, normal: Array) -> Networks:
        next_q = forward(networks.target_critics.network, batch.next_obs)
        ranking = forward(networks.critics.network, batch.next_obs) if self.double else next_q
        next_action = greedy_action(ranking, batch.next_action_mask)
        target = q_learning_target(batch.reward, batch.discount, self.value_scale.value(q_of(next_q, next_action)))

        def loss(network: Network) -> tuple[Array, Array]:
            q = q_of(forward(network, batch.obs), batch.action)
            error = self.value_scale.error(q, target, batch.largest_error)
            return q_loss(error, batch.weight), error

        critic, error = networks.critics.minimise_with_aux(loss, self.learning_rate)

        def move(frozen: Params) -> Params:
            return soft_update(frozen, critic.params, self.target_rate)

        frozen = periodically(self.target_period, critic.updates, move, networks.target_critics)
        priorities = priority(error * (batch.weight > 0), self.priority_power) if self.prioritised else None
        return Networks(critic, frozen, priorities)

    def new_replay(self, task: Task, rows: int) -> Replay:
        replay = super().new_replay(task, rows)
        return replay.prioritised((self.buffer_size or rows) // task.num_envs) if self.prioritised else replay

    def sample_weights(self, batches: Batch, step: Array) -> Array:
        if batches.priority is None:
            return batches.weight
        power = linear_schedule(self.correction, 1, self.correction_steps, step)
        return batches.weight * importance_weights(batches.priority, power)

    def heads(self, state: State, action_size: int) -> Heads:
        values = (*state.average.network, *self.in_reward_units(state))
        return Heads(state.units.features(self.normalise), values, offset=state.units.scale.offset)
