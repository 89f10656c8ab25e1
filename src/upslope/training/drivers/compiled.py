"""The driver for compiled environments: acting, stepping and learning in one program."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.common.arrays import Array, Tree
from upslope.compiling import programs, streams
from upslope.compiling.streams import Purpose
from upslope.data.transition import Transition
from upslope.envs.adapters.python_env import EMPTY_MASK, Record
from upslope.envs.base import Env
from upslope.envs.vector.compiled import CompiledVectorEnv, EnvStates
from upslope.errors import EnvError, diverged
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations
from upslope.training.drivers.state import LearnerState, RunState, on_device, on_host, update_step

FIELDS = ("first observation", "action mask", "action", "reward", "observation")
NO_FAULT = np.iinfo(np.uint32).max


class Setup(NamedTuple):
    """What stays fixed while a run advances."""

    agent: Agent
    env: programs.Frozen
    observations: Observations
    actions: Actions
    keys: Array

    @property
    def batched(self) -> CompiledVectorEnv:
        return self.env.batched(self.observations, self.actions)


def _env_keys(setup: Setup, purpose: Purpose, tick: Array, count: int) -> Array:
    return jax.vmap(lambda i: streams.key(setup.keys, purpose, tick * count + i))(jnp.arange(count, dtype=jnp.int32))


def first_row(setup: Setup, count: int) -> EnvStates:
    return setup.batched.reset(_env_keys(setup, Purpose.RESETS, jnp.int32(0), count))


def _collect(setup: Setup, state: RunState, behaviour: Tree, tick: Array) -> tuple[RunState, Transition]:
    agent, envs, count = setup.agent, setup.batched, len(state.memory)
    noise = agent.draw_noise(streams.key(setup.keys, Purpose.ACTING, tick), count, setup.actions, tick * count)
    output, memory = agent.act(behaviour, state.memory, state.row.obs, noise, tick * count)
    row, step = envs.step(state.row, output, _env_keys(setup, Purpose.DYNAMICS, tick, count))
    ended = step.terminated | step.truncated
    row = envs.restart(row, ended, _env_keys(setup, Purpose.RESETS, tick + 1, count))
    return state._replace(memory=jnp.where(ended[:, None], 0, memory), row=row), step


def _faults(step: Transition, actions: Actions, tick: Array) -> Array:
    """For each of FIELDS and each environment, this tick if it is not finite, or is a mask that allows nothing."""
    first, *rest = (jnp.isfinite(x).all(-1) for x in (step.obs, step.action, step.reward[:, None], step.next_obs))
    places, exists = actions.grid
    free = (step.action_mask[:, places] & exists[None]).any(-1).all(-1)
    return jnp.where(jnp.stack([first, free, *rest]), np.uint32(NO_FAULT), tick.astype(jnp.uint32))


def advance(setup: Setup, state: RunState, start: Array, stop: Array, halts: bool = False) -> tuple[RunState, Array]:
    """Take every environment from tick `start` to tick `stop`. Any chunking gives the same bits.

    Also returns the first tick of each fault. With `halts`, the state is that of just before the earliest.
    """
    agent, count = setup.agent, len(state.memory)

    def sound(faults: Array) -> Array:
        return faults.min() == np.uint32(NO_FAULT) if halts else True

    def loop(
        first: Array, last: Array, body: Callable[..., tuple[RunState, Array]], *carry: Tree
    ) -> tuple[Tree, Array]:
        return jax.lax.while_loop(
            lambda c: (c[0] < last) & sound(c[2]), lambda c: (c[0] + 1, *body(*c)), (first, *carry)
        )[1:]

    def learn(state: RunState, tick: Array) -> RunState:
        behaviour = agent.behaviour(state.learning.agent) if agent.overlap else None
        learning = update_step(agent, state.learning, state.rollout, tick * count, setup.keys)
        return state._replace(learning=learning, behaviour=behaviour)

    def run_rollout(index: Array, state: RunState, faults: Array) -> tuple[RunState, Array]:
        first, last = index * agent.horizon, (index + 1) * agent.horizon
        behaviour = state.behaviour if agent.overlap else agent.behaviour(state.learning.agent)

        def collect(tick: Array, before: RunState, faults: Array) -> tuple[RunState, Array]:
            after, step = _collect(setup, before, behaviour, tick)
            faults = jnp.minimum(faults, _faults(step, setup.actions, tick))
            if halts:
                kept = jax.tree.map(lambda *both: jnp.where(sound(faults), *both), after[2:4], before[2:4])
                after = after._replace(memory=kept[0], row=kept[1])
            rollout = jax.tree.map(lambda rows, row: rows.at[tick - first].set(row), after.rollout, step)
            return after._replace(rollout=rollout), faults

        if agent.horizon == 1:  # nothing is ever partial
            state, faults = collect(first, state, faults)
            if not halts:
                return learn(state, last), faults
        else:
            acting = state._replace(learning=None, behaviour=None)  # type: ignore[arg-type]
            acting, faults = loop(jnp.maximum(start, first), jnp.minimum(stop, last), collect, acting, faults)
            state = acting._replace(learning=state.learning, behaviour=state.behaviour)
        # A loop that runs once or not at all updates in place, where `lax.cond` would copy the replay buffer.
        due = ((last <= stop) & sound(faults)).astype(jnp.int32)
        return jax.lax.fori_loop(0, due, lambda _, state: learn(state, last), state), faults

    no_faults = jnp.full((len(FIELDS), count), NO_FAULT, jnp.uint32)
    return loop(start // agent.horizon, -(-stop // agent.horizon), run_rollout, state, no_faults)


def _advance_until_fault(setup: Setup, state: RunState, start: Array, stop: Array) -> tuple[RunState, Array]:
    return advance(setup, state, start, stop, halts=True)


@functools.cache
def _program(small: bool) -> programs.Jitted:
    return programs.jit(small=small, donate_argnames="state")(_advance_until_fault)


_first_row = programs.jit(static_argnames="count")(first_row)


def set_up(agent: Agent, task: Task, env: Env, seed: int) -> Setup:
    keys = jax.device_put(streams.key_data(seed))
    return Setup(programs.with_array_rates(agent), programs.Frozen.of(env), task.observations, task.actions, keys)


def started(setup: Setup, state: RunState) -> RunState:
    return state._replace(row=_first_row(setup, len(state.memory)))


class CompiledDriver:
    def __init__(self, setup: Setup, state: RunState, steps: int) -> None:
        self.setup, self._state, self.steps = setup, on_device(state), steps
        weights = programs.weights_in(setup.agent.behaviour(state.learning.agent))
        self.program = _program(weights <= programs.SMALL_NETWORK)
        self.sound = True  # False during a chunk, whose call has consumed the state

    @property
    def learning(self) -> LearnerState:
        return self._state.learning

    @learning.setter
    def learning(self, learning: LearnerState) -> None:
        self._state = self._state._replace(learning=learning)

    def state(self) -> RunState:
        return on_host(self._state)

    def records(self) -> list[Record] | None:
        return None  # the environments' states are part of `state()`

    def advance(self, until: int) -> None:
        count, self.sound = len(self._state.memory), False
        ticks = np.int32(self.steps // count), np.int32(until // count)
        self._state, faults = self.program(self.setup, self._state, *ticks)
        faults = np.asarray(faults)
        tick = int(faults.min())
        self.steps, self.sound = min(until, tick * count), True
        if tick != NO_FAULT:
            field, index = np.argwhere(faults == tick)[0].tolist()
            if FIELDS[field] == "action":
                raise diverged(self.steps)
            error = EnvError(EMPTY_MASK if FIELDS[field] == "action mask" else f"the {FIELDS[field]} is not finite.")
            error.index = index
            raise error.at(count, tick + 1)
