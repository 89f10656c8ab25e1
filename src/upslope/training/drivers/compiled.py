"""The driver for compiled environments: acting, stepping and learning in one program.

Time is counted in ticks. In one tick, every environment takes one step.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, ModelAgent, Task
from upslope.common.arrays import Array, Tree
from upslope.compiling import programs, streams
from upslope.envs.adapters.python_env import EMPTY_MASK, Record
from upslope.envs.base import Env
from upslope.errors import EnvError, diverged
from upslope.training.drivers import differentiated
from upslope.training.drivers.moves import MoveCost
from upslope.training.drivers.state import LearnerState, RunState, draw_noise, on_device, on_host, update_step
from upslope.training.drivers.ticks import FIELDS, NO_FAULT, Acting, Setup, faults_in, reset, take_step

FEWEST_DRAWS = 256  # random numbers at once, for an agent that learns at every tick


def advance(setup: Setup, state: RunState, start: Array, stop: Array, halts: bool = False) -> tuple[RunState, Array]:
    """Take every environment from tick `start` to tick `stop`. Any chunking gives the same bits.

    Also returns the first tick of each fault. With `halts`, the state is that of just before the earliest.
    """
    agent, count = setup.agent, len(state.noise_state)

    def may_go_on(faults: Array) -> Array | bool:
        return faults.min() == NO_FAULT if halts else True

    def loop(first: Array, last: Array, body: Callable[..., Tree], carry: Tree, faults: Array) -> tuple[Tree, Array]:
        """Apply `body(index, carry, faults)` for each index from `first` up to `last`, or until a halt."""

        def is_unfinished(now: tuple[Array, Tree, Array]) -> Array:
            index, _, faults = now
            return (index < last) & may_go_on(faults)

        def run_once(now: tuple[Array, Tree, Array]) -> tuple[Array, Tree, Array]:
            index, carry, faults = now
            carry, faults = body(index, carry, faults)
            return index + 1, carry, faults

        _, carry, faults = jax.lax.while_loop(is_unfinished, run_once, (first, carry, faults))
        return carry, faults

    def learn(state: RunState, tick: Array) -> RunState:
        behaviour = agent.behaviour(state.learner.agent) if agent.overlap else None
        learner = update_step(agent, state.learner, state.rollout, tick * count, setup.keys, setup.move_cost)
        return state._replace(learner=learner, behaviour=behaviour)

    def run_rollout(noise: Array, index: Array, state: RunState, faults: Array) -> tuple[RunState, Array]:
        first, last = index * agent.horizon, (index + 1) * agent.horizon
        behaviour = state.behaviour if agent.overlap else agent.behaviour(state.learner.agent)

        def collect(tick: Array, before: Acting, faults: Array) -> tuple[Acting, Array]:
            noise_state, envs, step = take_step(setup, before, behaviour, noise[tick % len(noise)], tick)
            faults = jnp.minimum(faults, faults_in(step, setup.actions, tick))
            if halts:
                noise_state, envs = jax.tree.map(
                    lambda new, old: jnp.where(may_go_on(faults), new, old),
                    (noise_state, envs),
                    (before.noise_state, before.envs),
                )
            rollout = jax.tree.map(lambda rows, row: rows.at[tick - first].set(row), before.rollout, step)
            return Acting(noise_state, envs, rollout), faults

        acting = Acting(state.noise_state, state.envs, state.rollout)
        if agent.horizon == 1:  # nothing is ever partial
            acting, faults = collect(first, acting, faults)
        else:
            acting, faults = loop(jnp.maximum(start, first), jnp.minimum(stop, last), collect, acting, faults)
        state = RunState(state.learner, state.behaviour, *acting)
        if agent.horizon == 1 and not halts:
            return learn(state, last), faults
        # A loop that runs once or not at all updates in place, where `lax.cond` would copy the replay buffer.
        due = ((last <= stop) & may_go_on(faults)).astype(jnp.int32)
        return jax.lax.fori_loop(0, due, lambda _, state: learn(state, last), state), faults

    no_faults = jnp.full((len(FIELDS), count), NO_FAULT, jnp.uint32)
    if isinstance(agent, ModelAgent):  # nothing outside can see the environments, so a rollout waits until it is whole
        whole_rollout = functools.partial(differentiated.run_rollout, setup)
        return loop(start // agent.horizon, stop // agent.horizon, whole_rollout, state, no_faults)

    # Noise is drawn for a block of rollouts at once, which takes a fraction of the time of a draw at each tick.
    block = max(1, FEWEST_DRAWS // (count * setup.actions.outputs)) if agent.horizon == 1 else 1
    span = block * agent.horizon

    def run_block(index: Array, state: RunState, faults: Array) -> tuple[RunState, Array]:
        ticks = index * span + jnp.arange(span, dtype=jnp.int32)
        rollout = functools.partial(run_rollout, draw_noise(agent, ticks, setup.keys, count, setup.actions))
        if block == 1:
            return rollout(index, state, faults)
        return loop(jnp.maximum(start, ticks[0]), jnp.minimum(stop, ticks[-1] + 1), rollout, state, faults)

    return loop(start // span, (stop + span - 1) // span, run_block, state, no_faults)


def _advance_until_fault(setup: Setup, state: RunState, start: Array, stop: Array) -> tuple[RunState, Array]:
    return advance(setup, state, start, stop, halts=True)


@functools.cache
def _program(small: bool) -> programs.Jitted:
    return programs.jit(small=small, donate_argnames="state")(_advance_until_fault)


def set_up(agent: Agent, task: Task, env: Env, seed: int, move_cost: MoveCost | None = None) -> Setup:
    arrays = jax.device_put((streams.key_data(seed), task.actuation, move_cost))
    return Setup(programs.with_array_rates(agent), programs.Frozen.of(env), task.observations, task.actions, *arrays)


def started(setup: Setup, state: RunState) -> RunState:
    return state._replace(envs=reset(setup, len(state.noise_state)))


class CompiledDriver:
    def __init__(self, setup: Setup, state: RunState, steps: int) -> None:
        self.setup, self._state, self.steps = setup, on_device(state), steps
        weights = programs.weights_in(setup.agent.behaviour(state.learner.agent))
        self.program = _program(weights <= programs.SMALL_NETWORK)
        self.sound = True  # False during a chunk, whose call has consumed the state

    @property
    def learner(self) -> LearnerState:
        return self._state.learner

    @learner.setter
    def learner(self, learner: LearnerState) -> None:
        self._state = self._state._replace(learner=learner)

    def state(self) -> RunState:
        return on_host(self._state)

    def records(self) -> list[Record] | None:
        return None  # the environments' states are part of `state()`

    def advance(self, until: int) -> None:
        count = len(self._state.noise_state)
        start, stop = np.int32(self.steps // count), np.int32(until // count)
        self.sound = False
        self._state, faults = self.program(self.setup, self._state, start, stop)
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
