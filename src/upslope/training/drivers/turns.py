"""For an agent that learns at every step: its update and its next action in one compiled call.

Two calls, or one and a copy of the weights for NumPy to act on, would take longer.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent
from upslope.common.arrays import Array, NumpyArray, Tree
from upslope.compiling import programs
from upslope.compiling.packing import Packed
from upslope.training.drivers.rollout_table import TableFormat
from upslope.training.drivers.state import update_step

type Kinds = tuple[tuple[tuple[int, ...], Any], ...]
"""The shape and type of each part of a message."""


@functools.lru_cache(maxsize=64)
def _compiled_turn(table_format: TableFormat, kinds: Kinds, small: bool) -> Any:
    @programs.jit(small=small, donate_argnames="learner")
    def turn(fixed: Packed, learner: Packed, message: Array) -> tuple[Packed, Array]:
        agent, keys, move_cost = fixed.unpacked()
        ends = np.cumsum([math.prod(shape) * dtype.itemsize for shape, dtype in kinds])
        pieces = zip(jnp.split(message, ends[:-1]), kinds, strict=True)
        (is_due, step), table, noise_state, obs, noise = (x.view(dtype).reshape(shape) for x, (shape, dtype) in pieces)

        def learn(_: Array, before: Tree) -> Tree:
            return update_step(agent, before, table_format.rollout(table), table_format.steps(table), keys, move_cost)

        after = jax.lax.fori_loop(0, is_due, learn, learner.unpacked())
        chosen = agent.act(agent.behaviour(after.agent), noise_state, obs, noise, step)
        return Packed.of(after), jnp.concatenate(chosen, -1)

    return turn


class Turns:
    """A step waits here until the next action is wanted, since only then is the next observation certain."""

    def __init__(self, fixed: tuple[Agent, Array, Tree], table_format: TableFormat, small: bool) -> None:
        self._fixed = jax.device_put(Packed.on_host(fixed))
        self._compile = functools.partial(_compiled_turn, table_format, small=small)
        self._turn: Any = None
        self._table: NumpyArray = np.zeros(0, np.int32)
        self.is_due = False

    def leave(self, table: NumpyArray, is_due: bool = True) -> None:
        self._table, self.is_due = table, is_due

    def take(
        self, learner: Packed, noise_state: NumpyArray, obs: NumpyArray, noise: NumpyArray, step: int
    ) -> tuple[Packed, NumpyArray, NumpyArray]:
        """Learn from any step that is waiting, and act. Returns the learner, the output and the state of the noise."""
        parts = np.array((self.is_due, step), np.int32), self._table, noise_state, obs, noise
        if self._turn is None:
            self._turn = self._compile(tuple((part.shape, part.dtype) for part in parts))
        message = np.frombuffer(b"".join([part.tobytes() for part in parts]), np.uint8)
        learner, chosen = self._turn(self._fixed, learner, message)
        chosen, size, self.is_due = np.array(chosen), noise_state.shape[-1], False
        return learner, chosen[..., :-size], chosen[..., -size:]
