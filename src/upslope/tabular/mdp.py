"""A finite Markov decision process, checked once and stored sparsely."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.tabular import tables
from upslope.tabular.grid import Grid
from upslope.tabular.tables import SUM_TOLERANCE, Sparse

if TYPE_CHECKING:
    from upslope.tabular.env import TabularEnv

EPSILON = float(np.finfo(np.float64).eps)
LARGEST_REWARD = 1e100  # so that no sum or square of values overflows


class MDP:
    """`transitions` is [S, A, S], or [S*A, S] with row s*A + a, dense or sparse. `rewards` [S, A] are expected rewards.

    Args:
        start: A state, or a probability for each. By default, any state that is not terminal.
        terminal: States, or a flag for each. They are worth 0, and their rows are ignored.
        available: Flags [S, A]. The rows of other actions are ignored.
        ending: The chance [S, A] that an action ends the episode. Its row then sums to the rest.
        states, actions: Labels, for messages and output.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        discount: float = 0.99,
        *,
        start: Any = None,
        terminal: Any = None,
        available: Any = None,
        ending: Any = None,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
    ) -> None:
        self.discount: float = checks.fraction("discount", discount)
        self.rewards = tables.numbers("rewards", rewards)
        if self.rewards.ndim != 2 or not self.rewards.size:
            raise UpslopeError(f"rewards must have shape [states, actions], not {self.rewards.shape}.")
        shape = self.rewards.shape
        self.num_states, self.num_actions = shape
        self.states = _labels("states", states, self.num_states)
        self.actions = _labels("actions", actions, self.num_actions)
        self.terminal = _terminal(terminal, self.num_states)
        self.start = _start(start, self.terminal)
        self.available = np.ones(shape, bool) if available is None else tables.flags("available", available, shape)
        if (stuck := ~self.available.any(1) & ~self.terminal).any():
            raise UpslopeError(
                f"State {self.states[int(stuck.argmax())]!r} has no available action, and is not terminal."
            )

        used = self.available & ~self.terminal[:, None]
        self.rewards[~used] = 0
        self._require(abs(self.rewards) <= LARGEST_REWARD, "the reward is {:g}. To forbid an action, use available.")
        self.ending = np.zeros(shape) if ending is None else tables.numbers("ending", ending, shape)
        self.ending[~used] = 1
        self._require(self.ending >= 0, "the chance of ending is {:g}.", self.ending)
        self.transitions = self._normalised(tables.transition_matrix(transitions, *shape), used)

        self.offered = self.available | self.terminal[:, None]  # a terminal state has an action value of 0 throughout
        self.payoffs = self.rewards if self.offered.all() else np.where(self.offered, self.rewards, -np.inf)
        self.can_end = bool(self.ending[self.offered].any())
        # One step's arithmetic is out by at most this fraction of the values, plus this amount.
        self.relative_rounding = (int(np.diff(self.transitions.indptr).max()) + 4) * EPSILON
        self.reward_rounding = float(np.finfo(np.float64).tiny)
        self.time_limit: int | None = None  # that of the environment it came from
        self.grid: Grid | None = None  # if it came from a grid world

    @classmethod
    def from_env(cls, env: Any, discount: float = 0.99, **env_args: Any) -> MDP:
        """The MDP of an environment that lists its transitions in `P`, as Gymnasium's toy-text ones do."""
        from upslope.tabular.readers import from_gymnasium

        found = from_gymnasium.read(env, env_args)
        mdp = cls(**found.arguments, discount=discount)
        mdp.time_limit, mdp.grid = found.time_limit, found.grid
        return mdp

    @classmethod
    def from_csv(cls, path: str | os.PathLike[str], discount: float = 0.99, start: Any = None) -> MDP:
        """A file with the columns state, action, next_state, probability and reward. `start` is a state's label."""
        from upslope.tabular.readers import from_csv

        return cls(**from_csv.read(path, start), discount=discount)

    def as_env(self, max_episode_steps: int | None = None) -> TabularEnv:
        """A compiled environment whose observations and actions are the indices of states and actions."""
        from upslope.tabular.env import TabularEnv, usual_time_limit

        if max_episode_steps is None:
            max_episode_steps = self.time_limit or usual_time_limit(self.transitions, self.start, self.discount)
        return TabularEnv(
            self.transitions,
            self.rewards,
            self.discount,
            start=self.start,
            terminal=self.terminal,
            available=self.offered,
            ending=self.ending,
            max_episode_steps=max_episode_steps,
        )

    def action_values(self, values: NumpyArray) -> NumpyArray:
        """r + γ E[values(s′)] as [S, A], and −∞ where an action is not available."""
        q = (self.transitions @ (self.discount * values)).reshape(self.rewards.shape)
        q += self.payoffs
        return q

    def rounding(self, *values: NumpyArray) -> float:
        """The most that rounding can move a one-step backup between these values."""
        largest = max(max(table.max(), -table.min()) for table in values)
        return float(self.relative_rounding * largest + self.reward_rounding)

    def __repr__(self) -> str:
        return f"MDP({self.num_states:,} states, {self.num_actions:,} actions, discount {self.discount})"

    def _normalised(self, matrix: Sparse, used: NumpyArray) -> Sparse:
        matrix.data[tables.per_entry(matrix, ~used.ravel())] = 0
        if not (matrix.data >= 0).all():
            lowest = matrix.min(axis=1).toarray().reshape(used.shape)
            self._require(lowest >= 0, "a probability is {:g}.", lowest)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        totals = (matrix @ np.ones(self.num_states)).reshape(used.shape) + self.ending
        self._require(abs(totals - 1) <= SUM_TOLERANCE, "the probabilities sum to {:.7g}, not 1.", totals)
        matrix.data /= tables.per_entry(matrix, totals.ravel())
        self.ending /= totals
        return matrix

    def _require(self, valid: NumpyArray, problem: str, shown: NumpyArray | None = None) -> None:
        if not valid.all():
            state, action = np.argwhere(~valid)[0].tolist()
            value = (self.rewards if shown is None else shown)[state, action]
            where = f"In state {self.states[state]!r}, action {self.actions[action]!r}"
            raise UpslopeError(f"{where}, {problem.format(value)}")


def _labels(name: str, labels: Sequence[Any] | None, count: int) -> Sequence[Any]:
    if labels is None:
        return range(count)
    if not len(labels) == len(set(map(str, labels))) == count:
        raise UpslopeError(f"{name} must list {count} different labels.")
    return list(labels)


def _terminal(terminal: Any, count: int) -> NumpyArray:
    if terminal is None:
        return np.zeros(count, bool)
    given = sorted(terminal) if isinstance(terminal, set | frozenset) else terminal
    table = tables.numbers("terminal", given)
    # More than two entries, each 0 or 1, can only be flags.
    if np.asarray(given).dtype == bool or (table.size == count > 2 and np.isin(table, (0, 1)).all()):
        return tables.flags("terminal", given, (count,))
    if table.size == count == 2:
        raise UpslopeError(f"terminal={given} could be states or flags. Write flags as True and False.")
    return np.isin(np.arange(count), tables.indices("terminal", given, count))


def _start(start: Any, terminal: NumpyArray) -> NumpyArray:
    if start is None:
        chances = np.ones(len(terminal)) if terminal.all() else (~terminal).astype(float)
    elif tables.numbers("start", start).ndim == 0:
        chances = np.zeros(len(terminal))
        chances[tables.indices("start", start, len(terminal))] = 1
    else:
        chances = tables.numbers("start", start, terminal.shape)
        if not ((chances >= 0).all() and abs(chances.sum() - 1) <= SUM_TOLERANCE):
            raise UpslopeError("start must be a state, or a probability for each state that together sum to 1.")
    return chances / chances.sum()
