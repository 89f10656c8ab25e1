"""`solve`: choosing a solver, and holding it to the tolerance."""

import warnings

from upslope.common import checks
from upslope.errors import UpslopeError
from upslope.tabular.mdp import MDP
from upslope.tabular.solution import Solution
from upslope.tabular.solvers import discounted
from upslope.tabular.solvers import horizon as finite
from upslope.tabular.solvers.adaptive import Adaptive

STEPS = {
    "value-iteration": discounted.value_iteration,
    "q-iteration": discounted.value_iteration,
    "policy-iteration": discounted.policy_iteration,
    "modified-policy-iteration": discounted.modified_policy_iteration,
}
METHODS = ("auto", *STEPS)


def solve(mdp: MDP, tolerance: float = 1e-6, *, method: str = "auto", horizon: int | None = None) -> Solution:
    """The optimal values to within `tolerance`, and a policy that achieves them.

    A horizon is always solved by backward induction, and discount 1 by policy iteration. If float64 cannot prove
    the tolerance, this warns and returns the bound that it can prove.
    """
    require_mdp(mdp)
    tolerance = checks.positive("tolerance", tolerance)
    method = checks.one_of(*METHODS)("method", str(method).replace("_", "-").replace(" ", "-"))
    if horizon is not None:
        solution = finite.solve(mdp, checks.whole(1, finite.LONGEST)("horizon", horizon))
    elif mdp.discount == 1:
        from upslope.tabular.solvers import episodic

        solution = episodic.solve(mdp)
    else:
        solution = discounted.iterate(mdp, tolerance, method, STEPS.get(method) or Adaptive(tolerance))
    if solution.error_bound > tolerance:
        message = f"Rounding limits the error bound to {solution.error_bound:.3g}, above the tolerance {tolerance:g}."
        warnings.warn(message, stacklevel=2)
    return solution


def require_mdp(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        raise UpslopeError(f"Expected an MDP, not a {type(mdp).__name__}. MDP.from_env and MDP.from_csv make one.")
