"""A fixed number of steps, by backward induction."""

import numpy as np

from upslope.errors import UpslopeError
from upslope.tabular.mdp import MDP
from upslope.tabular.solution import Solution
from upslope.tabular.solvers.bellman import greedy

LONGEST, LARGEST_SCHEDULE = 100_000, 2**30  # steps; steps times states


def solve(mdp: MDP, horizon: int) -> Solution:
    if horizon * mdp.num_states > LARGEST_SCHEDULE:
        most = LARGEST_SCHEDULE // mdp.num_states
        raise UpslopeError(f"With {mdp.num_states:,} states the horizon can be at most {most:,}, not {horizon:,}.")
    schedule = np.empty((horizon, mdp.num_states), np.min_scalar_type(-mdp.num_actions))
    values, error = np.zeros(mdp.num_states), 0.0
    for step in reversed(range(horizon)):
        q = mdp.action_values(values)
        later = values
        policy, values = greedy(q)
        schedule[step] = policy
        error = mdp.discount * error + mdp.rounding(later, values)
    return Solution(values, q, policy, error, "backward-induction", horizon, schedule)
