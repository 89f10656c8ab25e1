"""An MDP as a compiled environment."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy.sparse import csgraph

from upslope.common.arrays import NumpyArray
from upslope.envs.base import Env
from upslope.errors import UpslopeError
from upslope.tabular import graph
from upslope.tabular.tables import Sparse, per_entry

SHORTEST, LONGEST = 100, 1000  # the default time limit is five times 1/(1 − γ), within these


class TabularEnv(Env):
    """The state is its index. A step pays the action's expected reward; one that is not available ends the episode."""

    first_entries: jax.Array  # where each row of the transitions begins in the next two
    successors: jax.Array
    thresholds: jax.Array  # the running total of each row's probabilities
    rewards: jax.Array
    available: jax.Array
    terminal: jax.Array
    start_thresholds: jax.Array
    bisections: int  # enough to search the longest row
    discount: float
    max_episode_steps: int | None

    def __init__(
        self,
        transitions: Sparse,
        rewards: NumpyArray,
        discount: float,
        *,
        start: NumpyArray,
        terminal: NumpyArray,
        available: NumpyArray,
        ending: NumpyArray,
        max_episode_steps: int,
    ) -> None:
        """From the tables that `MDP` has checked."""
        if transitions.nnz >= 2**31 or abs(rewards).max() > np.finfo(np.float32).max:
            raise UpslopeError("To be an environment, an MDP needs under 2³¹ transitions and rewards that fit float32.")
        running = np.concatenate([[0], transitions.data.cumsum()])
        thresholds = running[1:] - per_entry(transitions, running[transitions.indptr[:-1]])
        thresholds[transitions.indptr[1:][ending.ravel() == 0] - 1] = 1  # rounding must not end an episode
        self.first_entries = jnp.asarray(transitions.indptr, jnp.int32)
        # One spare entry, for a search that runs off the last row.
        self.successors = jnp.asarray(np.pad(transitions.indices, (0, 1)).astype(np.int32))
        self.thresholds = jnp.asarray(np.pad(thresholds, (0, 1)).astype(np.float32))
        self.rewards = jnp.asarray(rewards.astype(np.float32))
        self.available = jnp.asarray(available)
        self.terminal = jnp.asarray(terminal)
        self.start_thresholds = jnp.asarray((start.cumsum() / start.cumsum()[-1]).astype(np.float32))
        self.bisections = int(np.diff(transitions.indptr).max()).bit_length()
        self.discount = discount
        self.max_episode_steps = max_episode_steps

    @property
    def observation_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.rewards.shape[0])

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.rewards.shape[1])

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.searchsorted(self.start_thresholds, jax.random.uniform(key, dtype=jnp.float32), side="right")

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        row = state * self.rewards.shape[1] + action
        draw = jax.random.uniform(key, dtype=jnp.float32)
        low, end = self.first_entries[row], self.first_entries[row + 1]
        high = end
        for _ in range(self.bisections):  # for the first entry whose threshold is above the draw
            middle = low + (high - low) // 2
            later = (middle < high) & (self.thresholds[middle] <= draw)
            low, high = jnp.where(later, middle + 1, low), jnp.where(later, high, middle)
        successor = jnp.where(low < end, self.successors[low], state)
        return successor, self.rewards[state, action], (low == end) | self.terminal[successor]

    def action_mask(self, state: jax.Array) -> jax.Array:
        return self.available[state]


def usual_time_limit(transitions: Sparse, start: NumpyArray, discount: float) -> int:
    """Never so short that a state is out of reach."""
    states = len(start)
    links = graph.links(transitions, np.arange(states).repeat(transitions.shape[0] // states))
    steps = csgraph.dijkstra(links, indices=np.flatnonzero(start), unweighted=True, min_only=True)
    farthest = int(steps[np.isfinite(steps)].max())
    return max(SHORTEST, math.floor(5 / max(1 - discount, 5 / LONGEST) + 0.5), 2 * farthest)
