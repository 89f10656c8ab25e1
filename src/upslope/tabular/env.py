"""An MDP as a compiled environment."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy.sparse import csgraph

from upslope.common.arrays import Array
from upslope.envs.base import Env
from upslope.errors import UpslopeError
from upslope.tabular import graph
from upslope.tabular.mdp import MDP
from upslope.tabular.tables import per_entry

SHORTEST, LONGEST = 100, 1000  # the default time limit is five times 1/(1 − γ), within these


class TabularEnv(Env):
    """The state is its index. A step pays the action's expected reward; one that is not available ends the episode."""

    first_entries: Array  # where each row of the transitions begins in the next two
    successors: Array
    thresholds: Array  # the running total of each row's probabilities
    rewards: Array
    available: Array
    terminal: Array
    start_thresholds: Array
    bisections: int  # enough to search the longest row
    discount: float
    max_episode_steps: int | None

    def __init__(self, mdp: MDP, max_episode_steps: int | None = None) -> None:
        moves = mdp.transitions
        if moves.nnz >= 2**31 or abs(mdp.rewards).max() > np.finfo(np.float32).max:
            raise UpslopeError("To be an environment, an MDP needs under 2³¹ transitions and rewards that fit float32.")
        running = np.concatenate([[0], moves.data.cumsum()])
        thresholds = running[1:] - per_entry(moves, running[moves.indptr[:-1]])
        thresholds[moves.indptr[1:][mdp.ending.ravel() == 0] - 1] = 1  # rounding must not end an episode
        self.first_entries = jnp.asarray(moves.indptr, jnp.int32)
        # One spare entry, for a search that runs off the last row.
        self.successors = jnp.asarray(np.pad(moves.indices, (0, 1)).astype(np.int32))
        self.thresholds = jnp.asarray(np.pad(thresholds, (0, 1)).astype(np.float32))
        self.rewards = jnp.asarray(mdp.rewards.astype(np.float32))
        self.available, self.terminal = jnp.asarray(mdp.offered), jnp.asarray(mdp.terminal)
        self.start_thresholds = jnp.asarray((mdp.start.cumsum() / mdp.start.cumsum()[-1]).astype(np.float32))
        self.bisections = int(np.diff(moves.indptr).max()).bit_length()
        self.discount = mdp.discount
        if max_episode_steps is None:
            max_episode_steps = mdp.time_limit or _usual_limit(mdp)
        self.max_episode_steps = max_episode_steps

    @property
    def observation_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.rewards.shape[0])

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.rewards.shape[1])

    def reset(self, key: Array) -> Array:
        return jnp.searchsorted(self.start_thresholds, jax.random.uniform(key, dtype=jnp.float32), side="right")

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        row, draw = state * self.rewards.shape[1] + action, jax.random.uniform(key, dtype=jnp.float32)
        low, end = self.first_entries[row], self.first_entries[row + 1]
        high = end
        for _ in range(self.bisections):  # for the first entry whose threshold is above the draw
            middle = low + (high - low) // 2
            later = (middle < high) & (self.thresholds[middle] <= draw)
            low, high = jnp.where(later, middle + 1, low), jnp.where(later, high, middle)
        successor = jnp.where(low < end, self.successors[low], state)
        return successor, self.rewards[state, action], (low == end) | self.terminal[successor]

    def action_mask(self, state: Array) -> Array:
        return self.available[state]


def _usual_limit(mdp: MDP) -> int:
    """Never so short that a state is out of reach."""
    links = graph.links(mdp.transitions, np.arange(mdp.num_states).repeat(mdp.num_actions))
    steps = csgraph.dijkstra(links, indices=np.flatnonzero(mdp.start), unweighted=True, min_only=True)
    farthest = int(steps[np.isfinite(steps)].max())
    return max(SHORTEST, math.floor(5 / max(1 - mdp.discount, 5 / LONGEST) + 0.5), 2 * farthest)
