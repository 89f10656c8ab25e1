"""Where an MDP can lead, whatever the probabilities.

`moves` is a sparse transition matrix with a row for each action of each state. `owners[row]` is that row's state.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from upslope.common.arrays import NumpyArray
from upslope.tabular.tables import Sparse, per_entry


def links(moves: Sparse, owners: NumpyArray) -> Sparse:
    """[S, S], with an entry wherever one step is possible. `owners` is sorted."""
    states = moves.shape[1]
    first_rows = np.concatenate([[0], np.bincount(owners, minlength=states).cumsum()])
    return sparse.csr_array((moves.data, moves.indices, moves.indptr[first_rows]), shape=(states, states))


def distances(moves: Sparse, owners: NumpyArray, targets: NumpyArray) -> NumpyArray:
    """The fewest steps from each state to one flagged in `targets`, or infinity."""
    backwards = links(moves, owners).T.tocsr()
    return csgraph.dijkstra(backwards, indices=np.flatnonzero(targets), unweighted=True, min_only=True)


def best_rows(scores: NumpyArray, owners: NumpyArray) -> NumpyArray:
    """For each state in `owners`, its first row with the highest score."""
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    highest = np.repeat(np.maximum.reduceat(scores, firsts), np.diff(firsts, append=len(owners)))
    winners = np.flatnonzero(scores == highest)
    return winners[np.diff(owners[winners], prepend=-1) > 0]


def rows_towards(moves: Sparse, owners: NumpyArray, distance: NumpyArray) -> NumpyArray:
    """For each state in `owners`, a row that can bring it closer: of those, the closest on average."""
    row_of_entry = per_entry(moves, np.arange(len(owners)))
    closer = np.zeros(len(owners), bool)
    closer[row_of_entry[distance[moves.indices] < distance[owners[row_of_entry]]]] = True
    return best_rows(np.where(closer, -(moves @ distance), -np.inf), owners)


def end_components(moves: Sparse, owners: NumpyArray, candidates: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """The largest sets of states that `candidates`, rows that never end the episode, can tour for ever.

    Returns each state's set (one of its own, if it is in none), and flags for the rows that stay within theirs.
    """
    rows = np.flatnonzero(candidates)
    while True:
        kept = moves[rows]
        graph = links(kept, owners[rows]).copy()
        graph.sum_duplicates()
        _, component = csgraph.connected_components(graph, connection="strong")
        leaving = component[kept.indices] != per_entry(kept, component[owners[rows]])
        if not leaving.any():
            return component, np.isin(np.arange(len(owners)), rows)
        rows = np.delete(rows, per_entry(kept, np.arange(len(rows)))[leaving])
