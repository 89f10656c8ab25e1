"""The default solver below discount 1. It begins with the cheapest method, and moves on when that stalls."""

from collections.abc import Callable

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.tabular.solvers.bellman import Backup, extremes
from upslope.tabular.solvers.discounted import policy_iteration

PLAIN_ROUNDS = 2  # of value iteration: too early to tell which actions matter
FIRST_SWEEPS, MOST_SWEEPS = 8, 40  # between backups
MARGIN = 5  # an action is a rival if it trails the best by under this many standard deviations of the change
FINEST = 1e-6  # the least share of the error that sweeps in float32 can leave
STALLED = 0.5  # sweeps that leave this much of the error have met a chain that mixes slowly
SWEEPING_ROUNDS = 40  # after these, exact evaluation is the better bet


class Adaptive:
    """Sweeps over the likely actions; then ordered sweeps, if paths are long; then policy iteration."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self.rounds = 0
        self.propose: Callable[[Backup], NumpyArray] = self._sweep

    def __call__(self, backup: Backup) -> NumpyArray:
        self.rounds += 1
        if self.rounds <= PLAIN_ROUNDS:
            return backup.values
        return policy_iteration(backup) if self.rounds > SWEEPING_ROUNDS else self.propose(backup)

    def _sweep(self, backup: Backup) -> NumpyArray:
        """Modified policy iteration in which close rivals may take over, so that it needs fewer full backups.

        It sweeps a correction to the values, in units of the change's spread. Float32 then serves, at twice the speed.
        """
        mdp = backup.mdp
        states = len(backup.values)
        spread = backup.high - backup.low
        close = backup.q > (backup.values - MARGIN * backup.change.std())[:, None]
        close.put(backup.rows, False)
        rivals = np.flatnonzero(close)
        owners = rivals // mdp.num_actions
        moves = mdp.transitions[np.concatenate([backup.rows, rivals])]
        moves.data = np.multiply(moves.data, mdp.discount, dtype=np.float32)
        drift = 0 if mdp.can_end else backup.change.mean()  # what all states gain alike, which the backup allows for
        gains = np.concatenate([backup.change, backup.q.take(rivals) - backup.before.take(owners)])
        gains = ((gains - drift) / spread).astype(np.float32)
        # While there are many rivals, precision is wasted: the next backup will drop most of them.
        enough = max(min(len(rivals) / states / 5, 0.3) ** 2, 0.9 * self.tolerance / backup.error_bound, FINEST)
        correction = gains[:states]
        for _ in range(FIRST_SWEEPS if self.rounds == PLAIN_ROUNDS + 1 else MOST_SWEEPS):
            q = moves @ correction
            q += gains
            before, correction = correction, q[:states]
            np.maximum.at(correction, owners, q[states:])
            low, high = extremes(mdp, correction - before)
            if high - low <= enough:
                break
        if high - low <= max(enough, STALLED):
            return backup.before + spread * correction.astype(float)
        from upslope.tabular.solvers import ordered

        self.propose = ordered.sweeps_for(backup, self.tolerance) or policy_iteration
        return self.propose(backup)
