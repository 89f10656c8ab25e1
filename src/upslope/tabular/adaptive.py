"""The default solver below discount 1. It begins with the cheapest method, and moves on when that stalls."""

from collections.abc import Callable

import numpy as np

from upslope.tabular.bellman import Backup, extremes
from upslope.tabular.discounted import policy_iteration
from upslope.tabular.tables import Table

PLAIN_ROUNDS = 2  # of value iteration: too early to tell which actions matter
FIRST_SWEEPS, MOST_SWEEPS = 8, 40  # between backups
MARGIN = 5  # an action is a rival if it trails the best by under this many standard deviations of the change
STALLED = 0.5  # sweeps that leave this much of the error have met a chain that mixes slowly
SWEEPING_ROUNDS = 40  # after these, exact evaluation is the better bet


class Adaptive:
    """Sweeps over the likely actions; then ordered sweeps, if paths are long; then policy iteration."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance, self.rounds = tolerance, 0
        self.propose: Callable[[Backup], Table] = self._sweep

    def __call__(self, backup: Backup) -> Table:
        self.rounds += 1
        if self.rounds <= PLAIN_ROUNDS:
            return backup.values
        return policy_iteration(backup) if self.rounds > SWEEPING_ROUNDS else self.propose(backup)

    def _sweep(self, backup: Backup) -> Table:
        """Modified policy iteration in which close rivals may take over, so that it needs fewer full backups."""
        mdp, values, spread = backup.mdp, backup.values, backup.high - backup.low
        close = backup.q > (values - MARGIN * backup.change.std())[:, None]
        close.put(backup.rows, False)
        rivals = np.flatnonzero(close)
        rows, owners = np.concatenate([backup.rows, rivals]), rivals // mdp.num_actions
        moves, rewards = mdp.transitions[rows], mdp.rewards.take(rows)
        moves.data *= mdp.discount
        # While there are many rivals, precision is wasted: the next backup will drop most of them.
        enough = max(min(len(rivals) / len(values) / 5, 0.3) ** 2, 0.9 * self.tolerance / backup.error_bound)
        for _ in range(FIRST_SWEEPS if self.rounds == PLAIN_ROUNDS + 1 else MOST_SWEEPS):
            q = moves @ values
            q += rewards
            before, values = values, q[: len(values)]
            np.maximum.at(values, owners, q[len(values) :])
            low, high = extremes(mdp, values - before)
            if high - low <= max(enough * spread, backup.rounding):
                return values
        if high - low <= STALLED * spread:
            return values
        from upslope.tabular import ordered  # SciPy's graphs are slow to import

        self.propose = ordered.sweeps_for(backup, self.tolerance) or policy_iteration
        return self.propose(backup)
