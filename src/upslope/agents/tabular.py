"""Q-learning (Watkins 1989) and Sarsa (Rummery and Niranjan 1994), as in Sutton and Barto's sections 6.4 and 6.5.

Discrete observations get a row of the table each. Bounded continuous ones are tile coded.
"""

import abc
import math
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.agents.settings import by_task, linear_schedule, setting
from upslope.common import checks
from upslope.common.arrays import Array, Tree, scalar
from upslope.data.returns import for_each_step
from upslope.data.transition import Transition
from upslope.data.units.rewards import Rewards, RewardScale
from upslope.errors import UpslopeError
from upslope.nn.approximators import tile_coding
from upslope.nn.distributions import epsilon_greedy
from upslope.nn.layers import Heads, Index, Lookup, Network, Sizes, Tiles, forward
from upslope.spaces.actions import FORBIDDEN, Actions
from upslope.storage.names import stored_as

LARGEST_TABLE = 2**27  # entries
TILINGS, TILES, TILE_ROWS = 8, 8, 2**17
SETTLING_STEPS = 1_000  # after which the offset is left alone: moving it would move every value


@stored_as("coding", "q", "visits", "waiting", "td_error", "rewards", "scale")
class State(NamedTuple):
    coding: Network  # from an observation to its rows
    q: Array  # [rows, actions], less the offset in `scale`
    visits: Array
    waiting: Tree  # for Sarsa, each environment's last step, which needs the next action
    td_error: Array
    rewards: Rewards
    scale: RewardScale


class TableAgent(Agent):
    takes: ClassVar[str] = "Discrete"
    overlap: ClassVar[bool] = False
    usual_steps: ClassVar[int] = 300_000

    discount: float = setting(0.99, checks.fraction, "Weight of the next step's value (γ)")
    learning_rate: float = setting(1.0, checks.number(0), "The step size at an entry's first visit (α)")
    halving_visits: float = setting(30.0, checks.positive, "After n visits the step is α·h/(h + n), for this h")
    exploration: float = setting(0.1, checks.fraction, "The final chance of a random action (ε)")
    exploration_steps: float = by_task(checks.number(0), "Steps over which ε falls from 1: half the budget")
    horizon: int = setting(32, checks.whole(1, 100_000), "Steps collected before they are learnt from, one by one")
    normalise: bool = setting(True, checks.flag, "Start the table from the level of the rewards, and not from zero")

    @abc.abstractmethod
    def take(self, state: State, step: Transition, env: int | Array, noise: Array) -> State:
        """Learn from one step, whose observations have become rows. `noise` is for an ε-greedy choice."""

    def move(self, state: State, step: Transition, next_value: Array, counts: bool | Array = True) -> State:
        """Q(s, a) += α (r + γ next_value − Q(s, a))."""
        entries = (step.obs, step.action[0].astype(np.int32))
        target = step.reward + jnp.where(step.terminated, 0, self.discount * next_value)
        error = jnp.where(counts, target - Lookup(state.q)(step.obs)[entries[1]], 0)
        rate = self.learning_rate * self.halving_visits / (self.halving_visits + state.visits[entries])
        q = jnp.asarray(state.q).at[entries].add(rate * error * len(step.obs) ** -0.5)
        return state._replace(q=q, visits=jnp.asarray(state.visits).at[entries].add(counts), td_error=error)

    def suited_to(self, task: Task) -> Self:
        return self.with_defaults(exploration_steps=task.steps // 2)

    def init(self, task: Task, rng: np.random.Generator) -> State:
        layout, (low, high) = task.layout, task.observations.limits()
        if len(layout.categories) == layout.frame_size:
            coding: Index | Tiles = Index(Sizes(layout.categories * layout.history))
            rows = math.prod(layout.categories) ** layout.history
        elif not layout.images and np.isfinite(np.stack([low, high])).all():
            coding = tile_coding(low, high, TILINGS, TILES, TILE_ROWS, rng)
            rows = coding.rows
        else:
            raise UpslopeError(f"{self.name} needs discrete or bounded observations, and no images or memory. Use dqn.")
        if rows * task.actions.options > LARGEST_TABLE:
            raise UpslopeError(f"{self.name} can hold {LARGEST_TABLE:,} action values, and this needs more. Use dqn.")
        nothing = jax.tree.map(lambda x: x[0], task.zeros(1))._replace(terminated=np.ones(task.num_envs, bool))
        waiting = nothing._replace(
            obs=coding(nothing.obs), next_obs=coding(nothing.obs), episode_step=nothing.episode_step - 1
        )
        shape = (rows, task.actions.options)
        q, visits = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
        return State((coding,), q, visits, waiting, scalar(0), Rewards(), RewardScale())

    def behaviour(self, state: State) -> Network:
        return (*state.coding, Lookup(state.q))

    def draw_noise(self, key: jax.Array, num_envs: int, actions: Actions, step: Array) -> Array:
        return epsilon_greedy(key, (num_envs, actions.options), self._epsilon(step))

    def _epsilon(self, step: Array) -> Array:
        return linear_schedule(1, self.exploration, self.exploration_steps, step)

    def act(
        self, behaviour: Network, noise_state: Array, obs: Array, noise: Array, step: int | Array
    ) -> tuple[Array, Array]:
        return forward(behaviour, obs) + noise, noise_state

    def learn(self, state: State, rollout: Transition, step: Array, key: jax.Array) -> State:
        if self.normalise:
            state, rollout = self._adapted(state, rollout)
        steps = rollout._replace(
            obs=forward(state.coding, rollout.obs),
            reward=state.scale.centred(rollout.reward, rollout.terminated),
            next_obs=forward(state.coding, rollout.next_obs),
        )
        noise = epsilon_greedy(key, (rollout.episode_step.size, state.q.shape[1]), self._epsilon(step))
        noise = noise.reshape(rollout.action_mask.shape)

        def take(row: int | Array, env: int | Array, state: State) -> State:
            one = jax.tree.map(lambda x: x[row, env], steps)
            return self.take(state, one, env, noise[row, env])

        return for_each_step(rollout, take, state)

    def _adapted(self, state: State, rollout: Transition) -> tuple[State, Transition]:
        rewards, rollout = state.rewards.measure(rollout)
        settling = rewards.moments.weight < SETTLING_STEPS
        rewards = rewards._replace(best=jnp.where(settling, rewards.best, state.rewards.best))
        rewards = rewards.include(rollout.reward, rollout.real & settling)
        return state._replace(rewards=rewards, scale=rewards.scale(self.discount)), rollout

    def heads(self, state: State, action_size: int) -> Heads:
        return Heads(state.coding, (Lookup(state.q),), offset=state.scale.offset)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"td_error": state.td_error}


class QLearning(TableAgent):
    """Off-policy: the next value is that of the best allowed action."""

    name: ClassVar[str] = "q-learning"
    off_policy: ClassVar[bool] = True

    def take(self, state: State, step: Transition, env: int | Array, noise: Array) -> State:
        return self.move(state, step, jnp.where(step.next_action_mask, Lookup(state.q)(step.next_obs), FORBIDDEN).max())


class Sarsa(TableAgent):
    """On-policy: the next value is that of the action taken next, so it learns one step late."""

    name: ClassVar[str] = "sarsa"

    def take(self, state: State, step: Transition, env: int | Array, noise: Array) -> State:
        previous = jax.tree.map(lambda x: x[env], state.waiting)
        values = Lookup(state.q)(previous.next_obs)
        # If an episode ended in between, nothing was done in its last state: draw what would have been.
        drawn = jnp.where(previous.next_action_mask, values + noise, FORBIDDEN).argmax()
        next_action = jnp.where(step.episode_step == 0, drawn, step.action[0].astype(np.int32))
        waiting = jax.tree.map(lambda every, new: every.at[env].set(new), state.waiting, step)
        return self.move(state, previous, values[next_action], counts=previous.real)._replace(waiting=waiting)
