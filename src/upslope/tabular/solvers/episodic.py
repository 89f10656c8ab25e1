"""Discount 1: the largest expected total reward, or the reason why there is none.

A backup proves nothing here while a policy can wander for ever at no cost. So each set of states that can be toured
for free becomes one state, with one more action: to stay for ever, for 0 (de Alfaro 1997). What is left is a stochastic
shortest path problem (Bertsekas and Tsitsiklis 1991), which policy iteration solves from any policy that ends.
"""

import numpy as np
from scipy import sparse

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.tabular import graph
from upslope.tabular.mdp import MDP
from upslope.tabular.solution import Solution
from upslope.tabular.solvers import linear

STAY = -1
ADVICE = "Use a discount below 1, or a horizon."


def solve(mdp: MDP) -> Solution:
    merged = Merged(mdp)
    choices, values, iterations = merged.improve(merged.ending_policy(), 0)
    error = merged.error_bound(choices, values)
    values = values[merged.component]
    values[mdp.terminal] = 0
    error += mdp.rounding(values)  # for the backup that gives q
    return Solution(values, mdp.action_values(values), merged.actions(choices), error, "policy-iteration", iterations)


class Merged:
    """The MDP with its free tours merged. Its states have different numbers of actions, so it lists them as choices."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        offered = mdp.offered.ravel()
        self.state_of_row = np.arange(mdp.num_states).repeat(mdp.num_actions)
        free = offered & (mdp.rewards.ravel() == 0) & (mdp.ending.ravel() == 0)
        self.component, self.touring = graph.end_components(mdp.transitions, self.state_of_row, free)
        self.size = int(self.component.max()) + 1

        rows = np.flatnonzero(offered & ~self.touring)
        tours = np.unique(self.component[self.state_of_row[self.touring]])
        owners = np.concatenate([self.component[self.state_of_row[rows]], tours])
        order = np.argsort(owners, kind="stable")
        self.owners = owners[order]
        self.rows = np.concatenate([rows, np.full(len(tours), STAY)])[order]
        # STAY indexes an added last row, which pays nothing and ends.
        self.rewards = np.append(mdp.rewards, 0)[self.rows]
        self.ending = np.append(mdp.ending, 1)[self.rows]
        moves = mdp.transitions
        parts = moves.data, self.component[moves.indices], np.append(moves.indptr, moves.indptr[-1])
        self.moves = sparse.csr_array(parts, shape=(moves.shape[0] + 1, self.size))[self.rows]
        self.moves.sum_duplicates()

    def ending_policy(self) -> NumpyArray:
        """A choice for each state, such that every episode ends."""
        likeliest = graph.best_rows(self.ending, self.owners)
        can_end = self.ending[likeliest] > 0
        distance = graph.distances(self.moves, self.owners, can_end)
        if np.isinf(distance).any():
            raise UpslopeError(
                f"At discount 1 the total reward has no limit: from state {self._name(np.isinf(distance))} "
                f"the episode never ends, and rewards never stop. {ADVICE}"
            )
        return np.where(can_end, likeliest, graph.rows_towards(self.moves, self.owners, distance))

    def improve(self, choices: NumpyArray, bonus: float) -> tuple[NumpyArray, NumpyArray, int]:
        """Policy iteration with `bonus` added to every reward: the choices, their values and the iterations."""
        values = self._evaluate(choices, bonus)
        iteration = 0
        while True:
            iteration += 1
            q = self.rewards + self.moves @ values
            best = graph.best_rows(q, self.owners)
            noise = self.mdp.rounding(values) + abs(q[choices] + bonus - values).max()
            better = q[best] > q[choices] + max(bonus / 4, 2 * noise)  # a tie never changes a choice
            if not better.any():
                return choices, values, iteration
            changed = np.where(better, best, choices)
            self._require_ending(changed, "whose gains and losses cancel" if bonus else "that keeps paying")
            improved = self._evaluate(changed, bonus)
            if (improved - values).sum() <= 0:  # only rounding made it look better
                return choices, values, iteration
            choices, values = changed, improved

    def error_bound(self, choices: NumpyArray, values: NumpyArray) -> float:
        """Values that every backup lowers are above V*. Values that the policy's backup raises are below its own."""
        residual = abs(self.rewards[choices] + self.moves[choices] @ values - values).max()
        for bonus in (self.mdp.rounding(values) + residual) * np.array([4, 64, 1024]):
            _, upper, _ = self.improve(choices, bonus)
            lower = self._evaluate(choices, -bonus)
            rounding = self.mdp.rounding(upper, lower)
            falls = self.rewards + self.moves @ upper + rounding < upper[self.owners]
            rises = self.rewards[choices] + self.moves[choices] @ lower - rounding > lower
            if falls.all() and rises.all():
                return float(max((upper - values).max(), (values - lower).max()))
        raise _too_long()

    def actions(self, choices: NumpyArray) -> NumpyArray:
        """The MDP's own policy: within a tour, walk to the state whose action was chosen, or keep touring."""
        mdp = self.mdp
        chosen = self.rows[choices]
        exits = chosen[chosen != STAY]
        touring = np.flatnonzero(self.touring)
        rows = np.zeros(mdp.num_states, np.intp)
        if len(touring):
            arrived = chosen[self.component] == STAY
            arrived[self.state_of_row[exits]] = True
            moves, owners = mdp.transitions[touring], self.state_of_row[touring]
            walks = touring[graph.rows_towards(moves, owners, graph.distances(moves, owners, arrived))]
            rows[self.state_of_row[walks]] = walks
        rows[self.state_of_row[exits]] = exits
        return rows % mdp.num_actions

    def _require_ending(self, choices: NumpyArray, cycle: str) -> None:
        """An improvement on a policy that ends can only fail to end if going on for ever gains."""
        endless = np.isinf(graph.distances(self.moves[choices], np.arange(self.size), self.ending[choices] > 0))
        if endless.any():
            raise UpslopeError(
                f"At discount 1 the total reward has no limit: from state {self._name(endless)} "
                f"a policy can stay for ever in a cycle {cycle}. {ADVICE}"
            )

    def _evaluate(self, choices: NumpyArray, bonus: float) -> NumpyArray:
        values = linear.accumulate(self.moves[choices], self.rewards[choices] + bonus)
        if not np.isfinite(values).all():
            raise _too_long()
        return values

    def _name(self, flagged: NumpyArray) -> str:
        return repr(self.mdp.states[int(flagged[self.component].argmax())])


def _too_long() -> UpslopeError:
    return UpslopeError(f"At discount 1 episodes can last so long that rounding hides their values. {ADVICE}")
