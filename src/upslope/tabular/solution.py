"""What a solver returns."""

from dataclasses import dataclass

from upslope.common.arrays import NumpyArray


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` and `q` are within `error_bound` of the optimal ones, and `values` within it of those of `policy`."""

    values: NumpyArray  # [S]
    q: NumpyArray  # [S, A], −∞ where an action is not available
    policy: NumpyArray  # [S], the index of an action
    error_bound: float
    method: str
    iterations: int
    schedule: NumpyArray | None = None  # with a horizon, the policy at each step [horizon, S]; the rest is for step 0
