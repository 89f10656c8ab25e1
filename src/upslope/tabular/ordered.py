"""Gauss-Seidel sweeps in order of distance from the best rewards, which carry news many steps in each sweep."""

import itertools

import numpy as np
from scipy import sparse

from upslope.tabular import graph
from upslope.tabular.bellman import Backup
from upslope.tabular.tables import Table, per_entry

BLOCKS = 16  # states whose distances differ by a multiple of this are updated at once
SWEEPS = 16  # of one policy, between backups
FEWEST_STATES = 2000  # below this, solving exactly is as quick


def sweeps_for(backup: Backup) -> "OrderedSweeps | None":
    """None if the MDP is too small, or its paths too short, for order to help."""
    mdp = backup.mdp
    if mdp.num_states < FEWEST_STATES:
        return None
    owners = np.arange(mdp.num_states).repeat(mdp.num_actions)
    distance = graph.distances(mdp.transitions, owners, backup.change == backup.change.max())
    reached = np.isfinite(distance)
    distance[~reached] = farthest = distance[reached].max()
    return OrderedSweeps(backup, distance) if farthest >= 2 * BLOCKS else None


class OrderedSweeps:
    """Modified policy iteration that rises from a lower bound, with the states renumbered block by block."""

    def __init__(self, backup: Backup, distance: Table) -> None:
        mdp, moves = backup.mdp, backup.mdp.transitions
        block = (distance.astype(np.intp) % BLOCKS).astype(np.uint8)
        self.order = np.argsort(block, kind="stable")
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

        # Until news arrives a state's actions tie, so begin by heading for where it comes from.
        nearness = np.where(mdp.offered, -(moves @ distance).reshape(mdp.rewards.shape), -np.inf)
        self.rows = np.arange(0, nearness.size, mdp.num_actions) + nearness.argmax(1)
        self.begun = False

    def __call__(self, backup: Backup) -> Table:
        values = backup.before
        if not self.begun:
            values, self.begun = values + backup.low / (1 - backup.mdp.discount), True
        improves = backup.values > backup.q.take(self.rows) + backup.rounding / 4
        self.rows = np.where(improves, backup.rows, self.rows)
        rows, values = self.rows.take(self.order), values.take(self.order)
        blocks = [
            (self.moves[rows[first:last]], self.rewards.take(rows[first:last]), values[first:last])
            for first, last in itertools.pairwise(self.edges)
        ]
        for _ in range(SWEEPS):
            for moves, rewards, part in blocks:
                np.add(moves @ values, rewards, out=part)
        return values.take(self.place)
