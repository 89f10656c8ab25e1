"""Solvers for a discount below 1. Each only proposes values: one Bellman backup then proves how good they are."""

from collections.abc import Callable

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.tabular.mdp import MDP
from upslope.tabular.solution import Solution
from upslope.tabular.solvers import linear
from upslope.tabular.solvers.bellman import Backup

MOST_ITERATIONS = 100_000
SWEEPS = 20  # of one policy, between backups


def iterate(mdp: MDP, tolerance: float, method: str, propose: Callable[[Backup], NumpyArray]) -> Solution:
    values = np.zeros(mdp.num_states)
    for iteration in range(1, MOST_ITERATIONS + 1):
        backup = Backup(mdp, values)
        if backup.error_bound <= tolerance or backup.only_rounding_is_left:
            return backup.solution(method, iteration)
        values = propose(backup)
        if not np.isfinite(values.sum()):
            raise UpslopeError(f"The discount {mdp.discount} is too near 1 for float64. Use a lower one, or 1.")
    raise UpslopeError(
        f"After {MOST_ITERATIONS:,} iterations of {method} the error may still be {backup.error_bound:.3g}. "
        f"Use policy-iteration, a wider tolerance or a lower discount."
    )


def value_iteration(backup: Backup) -> NumpyArray:
    """V ← max Q and Q ← r + γ P V in turn, so this is Q iteration too."""
    return backup.values


def policy_iteration(backup: Backup) -> NumpyArray:
    """The greedy policy's values. The error bound decides when to stop, so ties cannot cause a cycle."""
    chain = backup.mdp.discount * backup.mdp.transitions[backup.rows]
    return backup.before + linear.accumulate(chain, backup.change, roughly=True)


def modified_policy_iteration(backup: Backup) -> NumpyArray:
    """The greedy policy's values, roughly (Puterman and Shin 1978)."""
    mdp, values = backup.mdp, backup.values
    chain = mdp.discount * mdp.transitions[backup.rows]
    rewards = mdp.rewards.take(backup.rows)
    for _ in range(SWEEPS):
        values = rewards + chain @ values
    return values
