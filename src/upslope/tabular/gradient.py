"""The exact gradient of a softmax policy, by the policy gradient theorem (Sutton et al. 2000)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.tabular import tables
from upslope.tabular.evaluation import following, probabilities_of
from upslope.tabular.mdp import MDP
from upslope.tabular.solvers import linear
from upslope.tabular.solving import require_mdp
from upslope.tabular.tables import Sparse


@dataclass(frozen=True, eq=False)
class PolicyGradient:
    """What `policy_gradient` returns."""

    objective: float  # E[Σ γᵗ rₜ] from the start distribution
    gradient: NumpyArray  # [S, A], with respect to the logits: visits · probabilities · advantage
    visits: NumpyArray  # [S], Σ γᵗ P(sₜ = s)
    probabilities: NumpyArray  # [S, A]
    values: NumpyArray  # [S]
    advantage: NumpyArray  # [S, A], and 0 where an action is not available


def policy_gradient(mdp: MDP, logits: Any) -> PolicyGradient:
    """For the policy that takes a softmax of `logits` [S, A] over each state's available actions."""
    require_mdp(mdp)
    logits = np.where(mdp.offered, tables.numbers("logits", logits, mdp.rewards.shape), -np.inf)
    if not np.isfinite(highest := logits.max(1, keepdims=True)).all():
        raise UpslopeError("logits must be finite.")
    probabilities = np.exp(logits - highest)
    probabilities /= probabilities.sum(1, keepdims=True)

    chain = following(mdp, probabilities)
    moves, live = _continuing(chain, mdp.discount)
    values = _accumulate(moves, chain.rewards[:, 0])
    weights = _accumulate(moves.T.tocsr(), mdp.start) * live
    advantage = np.where(mdp.offered, mdp.action_values(values) - values[:, None], 0)
    gradient = weights[:, None] * probabilities * advantage
    return PolicyGradient(float(mdp.start @ values), gradient, weights, probabilities, values, advantage)


def visits(mdp: MDP, policy: Any, discount: float | None = None) -> NumpyArray:
    """Σ discountᵗ P(sₜ = s) over the steps of an episode. The discount is the MDP's unless one is given."""
    chain = following(mdp, probabilities_of(mdp, policy))
    moves, live = _continuing(chain, mdp.discount if discount is None else checks.fraction("discount", discount))
    return _accumulate(moves.T.tocsr(), mdp.start) * live


def _continuing(chain: MDP, discount: float) -> tuple[Sparse, NumpyArray]:
    """The discounted moves, and flags for the states in which the episode is still going on."""
    moves, live = chain.transitions, ~chain.terminal
    if discount == 1:
        from upslope.tabular import graph

        _, recurrent = graph.end_components(moves, np.arange(chain.num_states), chain.ending[:, 0] == 0)
        if (paying := recurrent & (chain.rewards[:, 0] != 0)).any():
            raise UpslopeError(
                f"At discount 1 every episode must end, but from state {chain.states[int(paying.argmax())]!r} "
                f"this policy goes on for ever."
            )
        live &= ~recurrent  # to circle for ever without reward is as good as to end
    return (sparse.diags_array(discount * live.astype(float)) @ moves).tocsr(), live


def _accumulate(moves: Sparse, gains: NumpyArray) -> NumpyArray:
    total = linear.accumulate(moves, gains)
    if not np.isfinite(total).all():
        raise UpslopeError("This policy's episodes last so long that rounding hides their values. Lower the discount.")
    return total
