"""From a CSV file to a solution. The peer reads it with pandas, checks nothing, and gives it to upslope's solver."""

import time

import numpy as np
import pandas as pd
from scipy import sparse
from timing import JOB

import upslope.tabular.readers.from_csv  # noqa: F401  (imports are not timed)
from upslope.tabular import MDP, solve

STATES, ACTIONS, SUCCESSORS, FILE = 100_000, 4, 5, "mdp.csv"


def with_pandas(file):
    rows = pd.read_csv(file)
    pairs, chances = rows.state * ACTIONS + rows.action, rows.probability
    transitions = sparse.csr_array((chances, (pairs, rows.next_state)), shape=(STATES * ACTIONS, STATES))
    return MDP(transitions, np.bincount(pairs, chances * rows.reward).reshape(STATES, ACTIONS))


rng, (state, action, _) = np.random.default_rng(JOB["seed"]), np.indices((STATES, ACTIONS, SUCCESSORS)).reshape(3, -1)
columns = {"state": state, "action": action, "next_state": rng.integers(STATES, size=len(state))}
pd.DataFrame(columns | {"probability": 1 / SUCCESSORS, "reward": rng.random(len(state)).round(7)}).to_csv(
    FILE, index=False
)
began = time.perf_counter()
solve((with_pandas if JOB["library"] == "pandas" else MDP.from_csv)(FILE))
print(time.perf_counter() - began)
