"""Acting in NumPy and recording what follows, for environments that are not compiled. It knows none of them.

Each full rollout goes to one compiled call, which returns at once; for an overlapping agent it runs on another core
while the next rollout is collected. With one environment, values have no leading axis, which NumPy takes faster.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import threadpoolctl

from upslope.agents.base import Agent, Task
from upslope.common.arrays import Array, Tree, all_finite
from upslope.compiling import programs, streams
from upslope.compiling.streams import Purpose
from upslope.data.transition import GAP, Transition
from upslope.envs.adapters.python_env import Record
from upslope.envs.vector.compiled import EnvStates
from upslope.errors import diverged
from upslope.spaces.actions import Actions
from upslope.training.drivers.state import LearnerState, RunState, copied, on_device, on_host, update_step

DRAWS_AT_ONCE = 8_192  # numbers
FEWEST_THREADED = 200_000  # weights; BLAS keeps smaller products to one thread by itself

Columns = tuple[tuple[Any, tuple[int, ...]], ...]
"""The dtype and the shape, for one step, of each field of a Transition."""


def _words(dtype: Any, shape: tuple[int, ...]) -> int:
    size = shape[0] if shape else 1
    return -(-size // 4) if dtype == np.uint8 else size


def _views(table: Array, columns: Columns) -> Transition:
    """A rollout as views of one table of 32-bit words. Flags are whole words."""
    fields, first = [], 0
    for dtype, shape in columns:
        words = table[..., first : (first := first + _words(dtype, shape))]
        values = words if dtype == np.bool_ else words.view(dtype)
        fields.append(values[..., : shape[0]] if shape else values[..., 0])
    return Transition(*fields)


def _with_flags(rollout: Transition, columns: Columns) -> Transition:
    return Transition._make(x != 0 if dtype == np.bool_ else x for x, (dtype, _) in zip(rollout, columns, strict=True))


@functools.lru_cache(maxsize=64)
def _learner(agent_layout: Any, learning_layout: Any, columns: Columns, small: bool) -> Any:
    """The compiled learning step. A call's cost follows what crosses it, so it takes flat lists and one table."""

    @programs.jit(small=small, donate_argnames="learning")
    def learn(rates: list[Array], keys: Array, learning: list[Array], table: Array) -> tuple[list[Array], Tree]:
        agent, rollout = agent_layout.unflatten(rates), _with_flags(_views(table, columns), columns)
        learnt = update_step(agent, learning_layout.unflatten(learning), rollout, table[-1, 0, -1], keys)
        return jax.tree.leaves(learnt), agent.behaviour(learnt.agent)

    return learn


@programs.jit(static_argnames="count")
def _draw(agent: Agent, ticks: Array, keys: Array, count: int, actions: Actions) -> Array:
    def one(tick: Array) -> Array:
        return agent.draw_noise(streams.key(keys, Purpose.ACTING, tick), count, actions, tick * count)

    return jax.vmap(one)(ticks)


def _on_one_thread(act: Callable[..., Any]) -> Callable[..., Any]:
    """BLAS's idle threads spin on the cores that the learner needs, which halves the speed of training on images."""
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    return libraries.wrap(limits=1)(act)


class Collector:
    sound = True  # every step is checked before it is kept

    def __init__(self, agent: Agent, task: Task, seed: int, state: RunState, steps: int) -> None:
        self.agent, self.seed, self.steps = agent, seed, steps
        self.count, self.layout, self.actions = task.num_envs, task.layout, task.actions
        self._layout: Any
        self._learning, self._layout = jax.tree.flatten(on_device(state.learning))
        self._rates, self._keys = programs.with_array_rates(agent), jax.device_put(streams.key_data(seed))
        self._rate_leaves, agent_layout = jax.tree.flatten(self._rates)
        self._columns = tuple((x.dtype, x.shape[2:]) for x in state.rollout)
        self._latest = copied(agent.behaviour(state.learning.agent))
        self._behaviour = state.behaviour if agent.overlap else self._latest
        weights = programs.weights_in(self._latest)
        self._learn = _learner(agent_layout, self._layout, self._columns, weights <= programs.SMALL_NETWORK)
        self._act = _on_one_thread(agent.act) if weights >= FEWEST_THREADED and agent.overlap else agent.act
        acting = (state.memory, *state.row[1:])
        self._memory, self._obs, self._episode_step, self._action_mask = (
            np.array(x[0] if self.count == 1 else x) for x in acting
        )
        self._everything = np.ones_like(self._action_mask)
        # The last word is for the step count.
        self._table = np.zeros((agent.horizon, self.count, sum(_words(*c) for c in self._columns) + 1), np.int32)
        self._rollout = _views(self._table, self._columns)
        for column, stored in zip(self._rollout, state.rollout, strict=True):
            column[:] = stored
        self._written = steps // self.count % agent.horizon  # rows of the table
        self._waiting: list[tuple[Any, ...]] = []  # the steps since: filling the table one at a time is slow
        self._noise: list[Array] = []  # for the coming steps, the next one last

    @property
    def learning(self) -> LearnerState:
        return self._layout.unflatten(self._learning)

    @learning.setter
    def learning(self, learning: LearnerState) -> None:
        self._learning = jax.tree.leaves(learning)

    def state(self) -> RunState:
        self._write()
        memory, obs, episode_step, action_mask = self._by_environment()
        behaviour, rollout = self._behaviour if self.agent.overlap else None, _with_flags(self._rollout, self._columns)
        return RunState(
            on_host(self.learning),
            *copied((behaviour, memory, EnvStates(None, obs, episode_step, action_mask), rollout)),
        )

    def records(self) -> list[Record] | None:
        return None

    def frames(self) -> Array:
        """What each environment showed last."""
        return self.layout.newest(self._obs).reshape(self.count, -1)

    def start(self, openings: dict[int, tuple[Array, Array | None] | None]) -> None:
        """Begin episodes at these frames and masks. None marks the environment's next step as a gap."""
        self._memory, self._obs, self._episode_step = (
            np.array(self._memory),
            self._obs.copy(),
            np.array(self._episode_step),
        )
        if self._action_mask is not self._everything or any(one and one[1] is not None for one in openings.values()):
            self._action_mask = self._action_mask.copy()
        memory, obs, episode_step, action_mask = self._by_environment()
        for i, opening in openings.items():
            memory[i], episode_step[i] = 0, GAP if opening is None else 0
            if opening is not None:
                obs[i], action_mask[i] = self.layout.first(opening[0]), True if opening[1] is None else opening[1]

    def amend(self, frame: Array, action_mask: Array | None) -> None:
        """Replace what the one environment showed last."""
        self._obs = np.concatenate([self._obs[: -len(frame)], frame])
        self._action_mask = self._action_mask if action_mask is None else action_mask

    def choose(self) -> tuple[Array, Array]:
        """The actions to take now, and the memory that goes with them. Nothing changes until `keep`."""
        if not self._noise:
            self._draw_ahead()
        output, memory = self._act(self._behaviour, self._memory, self._obs, self._noise[-1], self.steps)
        if self.actions.reals and not all_finite(output):
            raise diverged(self.steps)  # before a NaN can reach a real actuator
        return self.actions.choose(output, None if self._action_mask is self._everything else self._action_mask), memory

    def keep(self, action: Array, memory: Array, outcome: tuple[Any, ...]) -> None:
        """Record a step of every environment, and learn if that completes a rollout."""
        frame, reward, terminated, truncated, action_mask = outcome
        obs, action_mask = self.layout.push(self._obs, frame), self._everything if action_mask is None else action_mask
        self._waiting.append(
            (self._obs, action, reward, obs, terminated, truncated, self._episode_step, self._action_mask, action_mask)
        )
        self._obs, self._action_mask, self._memory, self._episode_step = (
            obs,
            action_mask,
            memory,
            self._episode_step + 1,
        )
        self._noise.pop()
        self.steps += self.count
        if self._written + len(self._waiting) == len(self._table):
            self._hand_over()

    @property
    def about_to_learn(self) -> bool:
        return self._written + len(self._waiting) + 1 == len(self._table)

    def _by_environment(self) -> list[Array]:
        acting = (self._memory, self._obs, np.asarray(self._episode_step), self._action_mask)
        return [x[None] if self.count == 1 else x for x in acting]

    def _write(self) -> None:
        rows = slice(self._written, self._written + len(self._waiting))
        place = (rows, 0) if self.count == 1 else rows
        for column, values in zip(self._rollout, zip(*self._waiting, strict=True), strict=False):
            if column.size:
                column[place] = values
            if column is self._rollout.reward:
                self._rollout.remainder[place] = values - column[place].astype(np.float64)
        self._written, self._waiting = rows.stop, []

    def _hand_over(self) -> None:
        self._write()
        self._table[-1, 0, -1], self._written, earlier = self.steps, 0, self._latest
        # The call reads its arguments after it returns, so it gets a copy of the table.
        self._learning, self._latest = self._learn(self._rate_leaves, self._keys, self._learning, self._table.copy())
        self._behaviour = on_host(earlier if self.agent.overlap else self._latest)

    def _draw_ahead(self) -> None:
        ahead = np.arange(max(1, DRAWS_AT_ONCE // (self.count * self.actions.outputs)), dtype=np.int32)
        noise = np.asarray(_draw(self._rates, self.steps // self.count + ahead, self._keys, self.count, self.actions))
        self._noise = list(noise[::-1, 0] if self.count == 1 else noise[::-1])
