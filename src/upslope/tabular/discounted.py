"""Solvers for a discount below 1. Each only proposes values: one Bellman backup then proves how good they are."""

from collections.abc import Callable

import numpy as np

from upslope.errors import UpslopeError
from upslope.tabular import linear
from upslope.tabular.bellman import Backup
from upslope.tabular.mdp import MDP
from upslope.tabular.solution import Solution
from upslope.tabular.tables import Table

MOST_ITERATIONS = 100_000
MOST_SWEEPS = 24  # of one policy, between backups
STALLED = 0.5  # sweeps that leave this much of the error have met a chain that mixes slowly
ORDERED_ROUNDS = 100  # after these, exact evaluation is the better bet


def iterate(mdp: MDP, tolerance: float, method: str, propose: Callable[[Backup], Table]) -> Solution:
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


def value_iteration(backup: Backup) -> Table:
    """V ← max Q and Q ← r + γ P V in turn, so this is Q iteration too."""
    return backup.values


def policy_iteration(backup: Backup) -> Table:
    """The greedy policy's exact values. The error bound decides when to stop, so ties cannot cause a cycle."""
    mdp = backup.mdp
    return backup.before + linear.accumulate(mdp.discount * mdp.transitions[backup.rows], backup.change)


def modified_policy_iteration(backup: Backup) -> Table:
    """The greedy policy's values, roughly (Puterman and Shin 1978)."""
    return _sweep(backup, MOST_SWEEPS, 0)[0]


def _sweep(backup: Backup, most: int, enough: float) -> tuple[Table, float]:
    """Follow the greedy policy until the spread of the change falls to the fraction `enough`; and that fraction."""
    mdp = backup.mdp
    chain = mdp.transitions[backup.rows]
    chain.data *= mdp.discount
    values, change, left = backup.values.copy(), backup.change, 1.0
    for _ in range(most):
        change = chain @ change
        values += change
        low, high = change.min(), change.max()
        left = (max(high, 0) - min(low, 0) if mdp.can_end else high - low) / (backup.high - backup.low)
        if left <= enough:
            break
    return values, left


class Adaptive:
    """Modified policy iteration while it converges fast; then ordered sweeps if paths are long; then exact steps."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self.propose: Callable[[Backup], Table] = self._sweeping
        self.policy: Table | None = None
        self.rounds = 0

    def __call__(self, backup: Backup) -> Table:
        self.rounds += 1
        return policy_iteration(backup) if self.rounds > ORDERED_ROUNDS else self.propose(backup)

    def _sweeping(self, backup: Backup) -> Table:
        # While many actions still change, a precise evaluation is wasted.
        changed = 1 if self.policy is None else np.count_nonzero(backup.policy != self.policy) / len(self.policy)
        enough = max(min(changed / 10, 0.1) ** 1.5, self.tolerance / backup.error_bound / 2)
        values, left = _sweep(backup, 4 if self.policy is None else MOST_SWEEPS, enough)
        self.policy = backup.policy
        if left <= STALLED:
            return values
        from upslope.tabular import ordered

        self.propose = ordered.sweeps_for(backup) or policy_iteration
        return self.propose(backup)
