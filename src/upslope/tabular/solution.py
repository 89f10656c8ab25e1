"""What a solver returns."""

from dataclasses import dataclass

from upslope.tabular.tables import Table


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` and `q` are within `error_bound` of the optimal ones, and `values` within it of those of `policy`."""

    values: Table  # [S]
    q: Table  # [S, A], −∞ where an action is not available
    policy: Table  # [S], the index of an action
    error_bound: float
    method: str
    iterations: int
    schedule: Table | None = None  # with a horizon, the policy at each step [horizon, S]; the rest is for step 0
