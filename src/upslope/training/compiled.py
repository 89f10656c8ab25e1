"""The driver for compiled environments: acting, stepping and learning in one program."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.envs import batch
from upslope.envs.base import Env
from upslope.errors import EnvError, diverged
from upslope.parts.arrays import Array, Tree
from upslope.parts.spaces import Actions
from upslope.parts.transition import Transition
from upslope.training import compiling, streams
from upslope.training.state import Learning, RunState, digest, on_device, on_host
from upslope.training.streams import Purpose

FIELDS = ("action", "reward", "observation")
NO_FAULT = np.iinfo(np.uint32).max


class Setup(NamedTuple):
    """What stays fixed while a run advances."""

    agent: Agent
    env: compiling.Frozen
    actions: Actions
    keys: Array


def _env_keys(setup: Setup, purpose: Purpose, tick: Array, count: int) -> Array:
    return jax.vmap(lambda i: streams.key(setup.keys, purpose, tick * count + i))(jnp.arange(count, dtype=jnp.int32))


def first_row(setup: Setup, count: int) -> batch.Row:
    return batch.reset(setup.env.thaw(), _env_keys(setup, Purpose.RESETS, jnp.int32(0), count))


def _collect(setup: Setup, state: RunState, behaviour: Tree, tick: Array) -> tuple[RunState, Transition]:
    agent, env, count = setup.agent, setup.env.thaw(), len(state.memory)
    draws = agent.randomness(streams.key(setup.keys, Purpose.ACTING, tick), state.memory.shape)
    action, memory = agent.act(behaviour, state.memory, state.row.obs, draws, tick * count)
    row, step = batch.step(env, setup.actions, state.row, action, _env_keys(setup, Purpose.DYNAMICS, tick, count))
    ended = step.terminated | step.truncated
    row = batch.restart(env, row, ended, _env_keys(setup, Purpose.RESETS, tick + 1, count))
    return state._replace(memory=jnp.where(ended[:, None], 0, memory), row=row), step


def _note_faults(faults: Array, step: Transition, tick: Array) -> Array:
    """The first tick at which each of FIELDS was not finite, by environment."""
    fine = [jnp.isfinite(step.action).all(-1), jnp.isfinite(step.reward), jnp.isfinite(step.next_obs).all(-1)]
    return jnp.where(jnp.stack(fine), faults, jnp.minimum(faults, tick.astype(jnp.uint32)))


def advance(setup: Setup, state: RunState, start: Array, stop: Array) -> tuple[RunState, Array]:
    """Take every environment from tick `start` to tick `stop`. Any chunking gives the same bits."""
    agent, count = setup.agent, len(state.memory)

    def learn(state: RunState, tick: Array) -> RunState:
        behaviour = agent.behaviour(state.learning.agent) if agent.overlap else None
        learning = digest(agent, state.learning, state.rollout, tick * count, setup.keys)
        return state._replace(learning=learning, behaviour=behaviour)

    def run_rollout(index: Array, carry: tuple[RunState, Array]) -> tuple[RunState, Array]:
        state, faults = carry
        first, last = index * agent.horizon, (index + 1) * agent.horizon
        behaviour = state.behaviour if agent.overlap else agent.behaviour(state.learning.agent)

        def collect(tick: Array, carry: tuple[RunState, Array]) -> tuple[RunState, Array]:
            state, step = _collect(setup, carry[0], behaviour, tick)
            rollout = jax.tree.map(lambda rows, row: rows.at[tick - first].set(row), state.rollout, step)
            return state._replace(rollout=rollout), _note_faults(carry[1], step, tick)

        if agent.horizon == 1:  # nothing is ever partial, so an online agent's step is one straight line
            state, faults = collect(first, carry)
            return learn(state, last), faults
        acting = state._replace(learning=None, behaviour=None)  # type: ignore[arg-type]
        acting, faults = jax.lax.fori_loop(
            jnp.maximum(start, first), jnp.minimum(stop, last), collect, (acting, faults)
        )
        state = acting._replace(learning=state.learning, behaviour=state.behaviour)
        # A loop that runs once or not at all updates in place, where `lax.cond` would copy the replay buffer.
        return jax.lax.fori_loop(
            0, (last <= stop).astype(jnp.int32), lambda _, state: learn(state, last), state
        ), faults

    no_faults = jnp.full((len(FIELDS), count), NO_FAULT, jnp.uint32)
    return jax.lax.fori_loop(start // agent.horizon, -(-stop // agent.horizon), run_rollout, (state, no_faults))


_advance = compiling.jit(donate_argnames="state")(advance)
_first_row = compiling.jit(static_argnames="count")(first_row)


def set_up(agent: Agent, task: Task, env: Env, seed: int) -> Setup:
    actions, keys = jax.device_put((task.actions.in_float32(), streams.key_data(seed)))
    return Setup(compiling.with_array_rates(agent), compiling.Frozen.of(env), actions, keys)


def started(setup: Setup, state: RunState) -> RunState:
    return state._replace(row=_first_row(setup, len(state.memory)))


class CompiledDriver:
    def __init__(self, setup: Setup, state: RunState, steps: int) -> None:
        self.setup, self._state, self.steps = setup, on_device(state), steps
        self.sound = True  # False during a chunk, and once a fault has been learnt from

    @property
    def learning(self) -> Learning:
        return self._state.learning

    @learning.setter
    def learning(self, learning: Learning) -> None:
        self._state = self._state._replace(learning=learning)

    def state(self) -> RunState:
        return on_host(self._state)

    def records(self) -> list[dict[str, Any] | None] | None:
        return None  # the environments' states are part of `state()`

    def advance(self, until: int) -> None:
        count, self.sound = len(self._state.memory), False
        self._state, faults = _advance(self.setup, self._state, np.int32(self.steps // count), np.int32(until // count))
        self.steps, faults = until, np.asarray(faults)
        self.sound = bool(faults.min() == NO_FAULT)
        if not self.sound:
            tick = int(faults.min())
            field, index = np.argwhere(faults == tick)[0].tolist()
            if FIELDS[field] == "action":
                raise diverged(tick * count)
            raise EnvError(f"the {FIELDS[field]} is not finite.").at(index, count, tick + 1)
