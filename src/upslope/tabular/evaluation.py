"""The values of a given policy. Following it leaves an MDP with one action, which the solvers bound like any other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.tabular import tables
from upslope.tabular.mdp import EPSILON, MDP
from upslope.tabular.solvers.horizon import LONGEST
from upslope.tabular.solving import require_mdp, solve
from upslope.tabular.tables import SUM_TOLERANCE


@dataclass(frozen=True, eq=False)
class PolicyValues:
    """`values` and `q` are within `error_bound` of the truth, and `advantage` within twice that."""

    values: NumpyArray  # [S]
    q: NumpyArray  # [S, A], −∞ where an action is not available
    error_bound: float

    @property
    def advantage(self) -> NumpyArray:
        return self.q - self.values[:, None]


def evaluate(mdp: MDP, policy: Any, tolerance: float = 1e-6, *, horizon: int | None = None) -> PolicyValues:
    """`policy` is an action for each state [S], or probabilities [S, A]."""
    chain = following(mdp, probabilities_of(mdp, policy))
    horizon = checks.optional(checks.whole(1, LONGEST))("horizon", horizon)
    solution = solve(chain, tolerance, horizon=horizon)
    if horizon == 1:
        return PolicyValues(solution.values, mdp.payoffs.copy(), solution.error_bound)
    later = solution if horizon is None else solve(chain, tolerance, horizon=horizon - 1)
    q_error = mdp.discount * later.error_bound + mdp.rounding(later.values)
    return PolicyValues(solution.values, mdp.action_values(later.values), max(solution.error_bound, q_error))


def probabilities_of(mdp: MDP, policy: Any) -> NumpyArray:
    """[S, A], checked. Terminal states get action 0, whatever was given."""
    require_mdp(mdp)
    table = tables.numbers("policy", policy)
    if table.shape == (mdp.num_states,):
        table[mdp.terminal] = 0
        chosen = tables.indices("policy", table, mdp.num_actions)
        table = (chosen[:, None] == np.arange(mdp.num_actions)).astype(float)
    if table.shape != mdp.rewards.shape:
        raise UpslopeError(
            f"policy must be an action for each state, with shape {(mdp.num_states,)}, or probabilities, "
            f"with shape {mdp.rewards.shape}; not {table.shape}."
        )
    table[mdp.terminal] = np.arange(mdp.num_actions) == 0
    totals = table.sum(1)
    if (wrong := ~((table >= 0).all(1) & (abs(totals - 1) <= SUM_TOLERANCE))).any():
        state = int(wrong.argmax())
        raise UpslopeError(f"In state {mdp.states[state]!r}, the policy {table[state]} is not a distribution.")
    if (forbidden := (table > 0) & ~mdp.offered).any():
        state, action = np.argwhere(forbidden)[0].tolist()
        raise UpslopeError(
            f"In state {mdp.states[state]!r}, the policy takes action {mdp.actions[action]!r}, which is not available."
        )
    return table / totals[:, None]


def following(mdp: MDP, probabilities: NumpyArray) -> MDP:
    """The MDP whose only action is to follow the policy."""
    rows = np.arange(probabilities.size)
    mixing = sparse.csr_array((probabilities.ravel(), (rows // mdp.num_actions, rows)))
    mixing.eliminate_zeros()
    chain = MDP(
        mixing @ mdp.transitions,
        (probabilities * mdp.rewards).sum(1, keepdims=True),
        mdp.discount,
        terminal=mdp.terminal,
        ending=(probabilities * mdp.ending).sum(1, keepdims=True),
    )
    chain.states = mdp.states
    # The mixing was rounded too.
    mixed = int(np.diff(mixing.indptr).max()) * EPSILON
    chain.relative_rounding += mdp.relative_rounding + 2 * mixed
    chain.reward_rounding += mixed * (probabilities * abs(mdp.rewards)).sum(1).max()
    return chain
