"""Gauss-Seidel sweeps in order of distance from the best rewards, which carry news many steps in each sweep."""

import itertools

import numpy as np
from scipy import sparse

from upslope.common.arrays import NumpyArray
from upslope.tabular import graph
from upslope.tabular.solvers.bellman import Backup
from upslope.tabular.tables import per_entry

BLOCKS = 16  # states whose distances differ by a multiple of this are updated at once
SWEEPS = 40  # between backups
TIE_BREAK = 1e-9  # the worth of a step nearer, as a fraction of the error that is left
FEWEST_STATES = 2000  # below this, solving exactly is as quick


def sweeps_for(backup: Backup, tolerance: float) -> OrderedSweeps | None:
    """None if the MDP is too small, or its paths too short, for order to help."""
    mdp = backup.mdp
    if mdp.num_states < FEWEST_STATES:
        return None
    owners = np.arange(mdp.num_states).repeat(mdp.num_actions)
    distance = graph.distances(mdp.transitions, owners, backup.change == backup.change.max())
    reached = np.isfinite(distance)
    farthest = distance[reached].max()
    distance[~reached] = farthest
    return OrderedSweeps(backup, distance, tolerance) if farthest >= 2 * BLOCKS else None


class OrderedSweeps:
    """Value iteration over each state's two best actions, from a lower bound, with the states renumbered by block."""

    def __init__(self, backup: Backup, distance: NumpyArray, tolerance: float) -> None:
        mdp, moves = backup.mdp, backup.mdp.transitions
        block = (distance.astype(np.intp) % BLOCKS).astype(np.uint8)
        self.order = np.lexsort((distance.astype(np.min_scalar_type(int(distance.max()))), block))
        self.edges = [0, *np.bincount(block, minlength=BLOCKS).cumsum()]
        self.place = np.empty(mdp.num_states, moves.indices.dtype)
        self.place[self.order] = np.arange(mdp.num_states)

        # Solve for each action's chance of staying put, which sweeps would only wear down slowly.
        owners = np.arange(mdp.num_states, dtype=moves.indices.dtype).repeat(np.diff(moves.indptr[:: mdp.num_actions]))
        stays = np.flatnonzero(moves.indices == owners)
        repeats = np.ones(moves.shape[0])
        repeats[np.searchsorted(moves.indptr, stays, "right") - 1] = 1 / (1 - mdp.discount * moves.data[stays])
        chances = moves.data * per_entry(moves, mdp.discount * repeats)
        chances[stays] = 0
        self.moves = sparse.csr_array((chances, self.place.take(moves.indices), moves.indptr), shape=moves.shape)
        self.rewards = mdp.payoffs.ravel() * repeats

        # Until news arrives a state's actions tie, so favour those that head for where it comes from.
        self.nearness = distance[:, None] - (moves @ distance).reshape(mdp.rewards.shape)
        self.distance = distance.take(self.order)
        self.begun = False
        self.settled = tolerance * (1 - mdp.discount) / 4  # a change this small cannot spoil the error bound

    def __call__(self, backup: Backup) -> NumpyArray:
        mdp, values = backup.mdp, backup.before
        if not self.begun:
            values = values + backup.low / (1 - mdp.discount)
        # Leave alone the states that have settled, as long as all those nearer have too.
        unsettled = abs(backup.change.take(self.order)) >= min(self.settled, float(abs(backup.change).max()))
        nearest = self.distance[unsettled].min() - BLOCKS if self.begun else 0
        values = values.take(self.order)
        self.begun = True
        scores = backup.q + TIE_BREAK * (backup.high - backup.low) * self.nearness
        blocks = []
        for first, last in itertools.pairwise(self.edges):
            first += np.searchsorted(self.distance[first:last], nearest)
            rows = _two_best(scores, self.order[first:last])
            blocks.append((self.moves[rows], self.rewards.take(rows), values[first:last]))
        for _ in range(SWEEPS):
            for moves, rewards, part in blocks:
                q = moves @ values
                q += rewards
                np.maximum(q[: len(part)], q[len(part) :], out=part)
        return values.take(self.place)


def _two_best(scores: NumpyArray, states: NumpyArray) -> NumpyArray:
    """The rows of these states' best actions, and then of their next best."""
    own = scores.take(states, axis=0)
    actions = scores.shape[1]
    best = own.argmax(1)
    own.put(np.arange(0, own.size, actions) + best, -np.inf)
    return np.concatenate([states * actions + best, states * actions + own.argmax(1)])
