"""One Bellman backup, and what it proves when the discount is below 1 (MacQueen 1966, Porteus 1971)."""

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.tabular.mdp import EPSILON, MDP
from upslope.tabular.solution import Solution

FEW_ACTIONS, MANY_STATES = 8, 2000


def greedy(q: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """Each state's first best action, and its value."""
    if q.shape[1] > FEW_ACTIONS or len(q) < MANY_STATES:
        policy = q.argmax(1)
        return policy, q[np.arange(len(q)), policy]
    # A column at a time has no branches, and is three times as fast on short rows.
    policy = np.zeros(len(q), np.int8)
    best = q[:, 0].copy()
    for action in range(1, q.shape[1]):
        np.maximum(policy, (q[:, action] > best) * np.int8(action), out=policy)
        np.maximum(best, q[:, action], out=best)
    return policy.astype(np.intp), best


def extremes(mdp: MDP, change: NumpyArray) -> tuple[float, float]:
    """The least and greatest change. The end of an episode is one more state, whose value never changes."""
    low, high = float(change.min()), float(change.max())
    return (min(low, 0), max(high, 0)) if mdp.can_end else (low, high)


class Backup:
    """With d = TV − V, both V* and the greedy policy's values lie in TV + γ/(1 − γ) · [min d, max d], for any V."""

    def __init__(self, mdp: MDP, values: NumpyArray) -> None:
        self.mdp, self.before = mdp, values
        self.q = mdp.action_values(values) if values.any() else mdp.payoffs
        self.policy, self.values = greedy(self.q)
        self.rows = np.arange(0, self.q.size, mdp.num_actions) + self.policy  # the policy's rows of the transitions
        self.change = self.values - values
        self.low, self.high = extremes(mdp, self.change)
        self.rounding = mdp.rounding(values, self.values)

    @property
    def error_bound(self) -> float:
        discount = self.mdp.discount
        spread = (self.high - self.low) / 2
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
