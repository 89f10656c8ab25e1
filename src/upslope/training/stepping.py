"""The driver for Python environments.

Acting and stepping happen in NumPy on the caller's thread. Each full rollout goes to one compiled call,
which returns at once; for an overlapping agent it runs on another core while the next rollout is collected.
"""

import functools
from typing import Any

import jax
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.envs.batch import Row
from upslope.envs.host import LARGEST_REWARD, HostEnv
from upslope.errors import EnvError, diverged
from upslope.parts.arrays import Array, Tree, all_finite
from upslope.parts.transition import Transition
from upslope.training import compiling, streams
from upslope.training.state import Learning, RunState, copied, digest, on_device, on_host
from upslope.training.streams import Purpose

DRAWS_AT_ONCE = 4_096  # environment steps


@functools.lru_cache(maxsize=64)
def _learner(agent_layout: Any, learning_layout: Any, obs_size: int) -> Any:
    """The compiled learning step. A call's cost follows what crosses it, so it takes flat lists and one table."""

    @compiling.jit(donate_argnames="learning")
    def learn(rates: list[Array], keys: Array, learning: list[Array], table: Array) -> tuple[list[Array], Tree]:
        agent, (rollout, steps) = agent_layout.unflatten(rates), _columns(table, obs_size)
        learnt = digest(agent, learning_layout.unflatten(learning), _with_flags(rollout), steps[-1, 0], keys)
        return jax.tree.leaves(learnt), agent.behaviour(learnt.agent)

    return learn


def _columns(table: Array, obs_size: int) -> tuple[Transition, Array]:
    """A rollout and its step counts, as views of one table of 32-bit words."""
    floats = table.view(np.float32)
    obs, next_obs, action = floats[..., :obs_size], floats[..., obs_size : 2 * obs_size], floats[..., 2 * obs_size : -5]
    terminated, truncated, age, steps = (table[..., column] for column in range(-4, 0))
    return Transition(obs, action, floats[..., -5], next_obs, terminated, truncated, age), steps


def _with_flags(rollout: Transition) -> Transition:
    return rollout._replace(terminated=rollout.terminated != 0, truncated=rollout.truncated != 0)


@compiling.jit(static_argnames="shape")
def _draw(agent: Agent, ticks: Array, keys: Array, shape: tuple[int, int]) -> Array:
    return jax.vmap(lambda tick: agent.randomness(streams.key(keys, Purpose.ACTING, tick), shape))(ticks)


class SteppingDriver:
    sound = True  # every step is checked before it is kept

    def __init__(self, agent: Agent, task: Task, envs: list[Any], seed: int, state: RunState, steps: int) -> None:
        self.agent, self.seed, self.steps = agent, seed, steps
        self.envs = [HostEnv(env, task.observations, task.actions) for env in envs]
        self._layout: Any
        self._learning, self._layout = jax.tree.flatten(on_device(state.learning))
        self._rates, self._keys = compiling.with_array_rates(agent), jax.device_put(streams.key_data(seed))
        self._rate_leaves, agent_layout = jax.tree.flatten(self._rates)
        self._learn = _learner(agent_layout, self._layout, task.observations.size)
        self._latest = copied(agent.behaviour(state.learning.agent))
        self._behaviour = state.behaviour if agent.overlap else self._latest
        self._memory, (_, self._obs, self._age) = copied((state.memory, state.row))
        self._table = np.zeros((agent.horizon, len(envs), 2 * task.observations.size + task.actions.size + 5), np.int32)
        self._rollout, self._table_steps = _columns(self._table, task.observations.size)
        for column, stored in zip(self._rollout, state.rollout, strict=True):
            column[:] = stored
        self._draws, self._first_draw = np.empty(0), 0
        self._mid_step = False  # an exception came from inside an environment, whose state is now unknown

    @property
    def learning(self) -> Learning:
        return self._layout.unflatten(self._learning)

    @learning.setter
    def learning(self, learning: Learning) -> None:
        self._learning = jax.tree.leaves(learning)

    def begin(self, records: list[dict[str, Any] | None] | None) -> bool:
        """Bring the environments to where `records` left them, or else start episodes. True if all were restored."""
        restored = True
        for i, env in enumerate(self.envs):
            record = records[i] if records else None
            try:
                if record is None or not np.array_equal(env.replay(record), self._obs[i]):
                    self._restart(i, streams.integer(self.seed, Purpose.RESETS, i, self.steps))
                    restored = False
            except EnvError as error:
                raise self._located(error, i) from None
        return restored

    def adopt(self, records: list[dict[str, Any] | None] | None) -> None:
        """Carry on in environments that are still where `records` left them."""
        for env, record in zip(self.envs, records or [], strict=True):
            env.adopt(record)

    def records(self) -> list[dict[str, Any] | None] | None:
        return None if self._mid_step else [env.record() for env in self.envs]

    def state(self) -> RunState:
        behaviour = self._behaviour if self.agent.overlap else None
        acting = copied((behaviour, self._memory, Row(None, self._obs, self._age), _with_flags(self._rollout)))
        return RunState(on_host(self.learning), *acting)

    def advance(self, until: int) -> None:
        while self.steps < until:
            tick = self.steps // len(self.envs)
            cursor = tick % self.agent.horizon
            self._mid_step = True
            ended = self._step(tick, cursor)
            self.steps += len(self.envs)
            if cursor == self.agent.horizon - 1:
                self._hand_over()
            for i in ended:
                try:
                    self._restart(i)
                except EnvError as error:
                    raise self._located(error, i) from None
            self._mid_step = False

    def _step(self, tick: int, cursor: int) -> list[int]:
        """Fill one row of the rollout, and return the environments whose episodes ended."""
        action, memory = self.agent.act(self._behaviour, self._memory, self._obs, self._draws_at(tick), self.steps)
        if not all_finite(action):
            raise diverged(self.steps)  # before a NaN can reach a real actuator
        rollout, ended = self._rollout, []
        for i, env in enumerate(self.envs):
            try:
                next_obs, reward, terminated, truncated = env.step(action[i])
            except EnvError as error:
                raise self._located(error, i) from None
            rollout.next_obs[cursor, i] = next_obs
            rollout.reward[cursor, i] = max(-LARGEST_REWARD, min(reward, LARGEST_REWARD))
            rollout.terminated[cursor, i], rollout.truncated[cursor, i] = terminated, truncated
            if terminated or truncated:
                ended.append(i)
        rollout.obs[cursor], rollout.action[cursor], rollout.age[cursor] = self._obs, action, self._age
        self._obs[:], self._age, self._memory = rollout.next_obs[cursor], self._age + 1, memory
        return ended

    def _hand_over(self) -> None:
        self._table_steps[-1, 0], earlier = self.steps, self._latest
        # The call reads its arguments after it returns, so it gets a copy of the table.
        self._learning, self._latest = self._learn(self._rate_leaves, self._keys, self._learning, self._table.copy())
        self._behaviour = on_host(earlier if self.agent.overlap else self._latest)

    def _restart(self, i: int, seed: int | None = None) -> None:
        self._obs[i], self._age[i], self._memory[i] = self.envs[i].reset(seed), 0, 0

    def _draws_at(self, tick: int) -> Array:
        if tick - self._first_draw >= len(self._draws):
            ticks = tick + np.arange(max(1, DRAWS_AT_ONCE // len(self.envs)), dtype=np.int32)
            self._draws, self._first_draw = (
                np.asarray(_draw(self._rates, ticks, self._keys, self._memory.shape)),
                tick,
            )
        return self._draws[tick - self._first_draw]

    def _located(self, error: EnvError, i: int) -> EnvError:
        return error.at(i, len(self.envs), self.steps // len(self.envs) + 1)
