"""One Bellman backup, and what it proves when the discount is below 1 (MacQueen 1966, Porteus 1971)."""

import numpy as np

from upslope.tabular.mdp import EPSILON, MDP
from upslope.tabular.solution import Solution
from upslope.tabular.tables import Table


class Backup:
    """With d = TV − V, both V* and the greedy policy's values lie in TV + γ/(1 − γ) · [min d, max d], for any V."""

    def __init__(self, mdp: MDP, values: Table) -> None:
        self.mdp, self.before = mdp, values
        self.q = mdp.action_values(values)
        self.policy = self.q.argmax(1)
        self.rows = np.arange(0, self.q.size, mdp.num_actions) + self.policy  # the policy's rows of the transitions
        self.values = self.q.take(self.rows)
        self.change = self.values - values
        self.low, self.high = float(self.change.min()), float(self.change.max())
        if mdp.can_end:  # the end is one more state, whose value never changes
            self.low, self.high = min(self.low, 0), max(self.high, 0)
        self.rounding = mdp.rounding(values, self.values)

    @property
    def error_bound(self) -> float:
        discount, spread = self.mdp.discount, (self.high - self.low) / 2
        centring = 4 * EPSILON * max(-self.low, self.high)
        return (discount * spread + self.rounding + centring) / (1 - discount)

    @property
    def only_rounding_is_left(self) -> bool:
        return self.high - self.low <= self.rounding

    def solution(self, method: str, iterations: int) -> Solution:
        """The middle of the interval."""
        discount = self.mdp.discount
        shift = discount / (1 - discount) * (self.low + self.high) / 2
        values, q = self.values + shift, self.q + shift
        values[self.mdp.terminal] = q[self.mdp.terminal] = 0
        return Solution(values, q, self.policy, self.error_bound, method, iterations)
