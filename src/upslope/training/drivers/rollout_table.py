"""A rollout as one table of 32-bit words. A compiled call's cost follows the number of arrays that cross it."""

from typing import Any, NamedTuple

import jax
import numpy as np

from upslope.common.arrays import Array, NumpyArray, ceil_div
from upslope.data.transition import REWARD_REMAINDER, Transition


class Column(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]  # for one step: a vector's, or a scalar's

    @property
    def words(self) -> int:
        size = self.shape[0] if self.shape else 1
        return ceil_div(size, 4) if self.dtype == np.uint8 else size


class TableFormat(NamedTuple):
    """The table is [horizon, environments, words]. Flags are whole words, and one last word is for the step count."""

    structure: Any
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, rollout: Transition) -> TableFormat:
        arrays, structure = jax.tree.flatten(rollout)
        return cls(structure, tuple(Column(array.dtype, array.shape[2:]) for array in arrays))

    def views(self, table: Array) -> list[Array]:
        views, first = [], 0
        for column in self.columns:
            words = table[..., first : first + column.words]
            values = words if column.dtype == np.bool_ else words.view(column.dtype)
            views.append(values[..., : column.shape[0]] if column.shape else values[..., 0])
            first += column.words
        return views

    def rollout(self, table: Array) -> Transition:
        pairs = zip(self.views(table), self.columns, strict=True)
        return self.structure.unflatten([view != 0 if column.dtype == np.bool_ else view for view, column in pairs])

    def steps(self, table: Array) -> Array:
        return table[-1, 0, -1]


class RolloutTable:
    """Steps wait in a list, and are written together: filling the table one at a time is slow."""

    def __init__(self, rollout: Transition, filled: int) -> None:
        self.format = TableFormat.of(rollout)
        self._horizon: int = rollout.reward.shape[0]
        self._num_envs: int = rollout.reward.shape[1]
        words = sum(column.words for column in self.format.columns) + 1
        self._table = np.zeros((self._horizon, self._num_envs, words), np.int32)
        views: list[Any] = self.format.views(self._table)
        for view, stored in zip(views, jax.tree.leaves(rollout), strict=True):
            view[:] = stored
        self._views = self.format.structure.unflatten(views)
        self._waiting: list[tuple[Any, ...]] = []
        self.room = self._horizon - filled  # steps until it is full

    def append(self, step: tuple[Any, ...]) -> None:
        """`step` has a Transition's fields but for its extras. With one environment, they have no leading axis."""
        self._waiting.append(step)
        self.room -= 1

    def rollout(self) -> Transition:
        """Views of the table as it stands."""
        self._write()
        return self.format.rollout(self._table)

    def take(self, steps: int) -> NumpyArray:
        """A copy of the full table, which then begins again."""
        self._write()
        self._table[-1, 0, -1] = steps
        self.room = self._horizon
        return self._table.copy()

    def blank(self) -> NumpyArray:
        return np.zeros_like(self._table)

    def discard(self) -> None:
        self._waiting, self.room = [], self._horizon

    def _write(self) -> None:
        if not self._waiting:
            return
        end = self._horizon - self.room
        rows = slice(end - len(self._waiting), end)
        place = (rows, 0) if self._num_envs == 1 else rows
        for view, values in zip(self._views, zip(*self._waiting, strict=True), strict=False):
            if view.size:
                view[place] = values
            if view is self._views.reward:
                self._views.extras[REWARD_REMAINDER][place] = values - view[place].astype(np.float64)
        self._waiting = []
