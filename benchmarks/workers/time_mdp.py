"""Seconds to solve a finite MDP to 1e-6 at discount 0.99.

Every library gets the same tables, builds its model off the clock (on it, if the job has "construction": true), and
solves once to warm up. A peer runs each of its promising settings, and its best is reported. An answer counts only
if it is within the tolerance of a reference computed here.
"""

import statistics
import time

import numpy as np
from scipy import sparse
from timing import JOB

DISCOUNT, TOLERANCE, ACTIONS, REPEATS = 0.99, 1e-6, 4, 3


def matrix(successors, chances):
    """CSR [S*A, S] from arrays [S*A, successors]."""
    rows = np.arange(len(successors), dtype=np.int32).repeat(successors.shape[1])
    shape = len(successors), len(successors) // ACTIONS
    return sparse.csr_matrix((chances.ravel(), (rows, successors.ravel().astype(np.int32))), shape=shape)


def random_problem(rng, states=100_000, successors=5):
    chances = rng.dirichlet(np.ones(successors), states * ACTIONS)
    return matrix(rng.integers(states, size=chances.shape), chances), rng.random((states, ACTIONS))


def grid_problem(rng, side=316):
    """A step costs 1 until a corner, drawn at random, absorbs it. One move in five slips sideways."""
    row, column = np.divmod(np.arange(side * side), side)
    steps = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    moved = np.stack([(row + y).clip(0, side - 1) * side + (column + x).clip(0, side - 1) for y, x in steps], 1)
    successors = np.stack([moved, np.roll(moved, 1, 1), np.roll(moved, -1, 1)], 2)
    rewards = np.full((side * side, ACTIONS), -1.0)
    goal = rng.choice([0, side - 1, side * (side - 1), side * side - 1])
    successors[goal], rewards[goal] = goal, 0
    return matrix(successors.reshape(-1, 3), np.tile([0.8, 0.1, 0.1], (rewards.size, 1))), rewards


def reference(transitions, rewards):
    """Value iteration, until MacQueen's bounds are a hundredth of the tolerance apart."""
    values, scale = np.zeros(len(rewards)), DISCOUNT / (1 - DISCOUNT)
    while True:
        q = rewards + DISCOUNT * (transitions @ values).reshape(rewards.shape)
        change = np.maximum.reduce(list(q.T)) - values
        values += change
        if scale * np.ptp(change) < TOLERANCE / 100:
            return values + scale * change.mean()


def upslope(transitions, rewards):
    from upslope import tabular

    return lambda: tabular.MDP(transitions, rewards, DISCOUNT), [lambda mdp: tabular.solve(mdp, TOLERANCE).values]


def quantecon(transitions, rewards):
    from quantecon.markov import DiscreteDP

    states, actions = np.divmod(np.arange(rewards.size), ACTIONS)

    def solver(sweeps):
        # Its values are within epsilon / 2. Its other methods take many times longer on both problems.
        return lambda model: model.solve("mpi", epsilon=2 * TOLERANCE, max_iter=100_000, k=sweeps).v

    return lambda: DiscreteDP(rewards.ravel(), transitions, DISCOUNT, states, actions), map(solver, (5, 10, 20, 40, 80))


def mdpsolver(transitions, rewards):
    from mdpsolver import model

    def nested(entries):
        rows = [row.tolist() for row in np.split(entries, transitions.indptr[1:-1])]
        return [rows[first : first + ACTIONS] for first in range(0, len(rows), ACTIONS)]

    lists = {"tranMatProbs": nested(transitions.data), "tranMatColumns": nested(transitions.indices)}
    lists["rewards"] = rewards.tolist()

    def build():
        built = model()
        built.mdp(discount=DISCOUNT, **lists)
        return built

    def solver(sweeps):
        def solve(built):
            built.solve("mpi", TOLERANCE, parIterLim=sweeps)
            return built.getValueVector()

        return solve

    return build, map(solver, (10, 100))


def seconds(build, solve, expected):
    """Infinite if the answer misses the tolerance."""
    began = time.perf_counter()
    model = build()
    built = time.perf_counter()
    values = solve(model)
    taken = time.perf_counter() - (began if JOB.get("construction") else built)
    return taken if abs(np.asarray(values) - expected).max() <= TOLERANCE else np.inf


problem = {"random": random_problem, "grid": grid_problem}[JOB["problem"]](np.random.default_rng(JOB["seed"]))
expected = reference(*problem)
build, solvers = {"upslope": upslope, "QuantEcon": quantecon, "mdpsolver": mdpsolver}[JOB["library"]](*problem)
times = [[seconds(build, solve, expected) for _ in range(1 + REPEATS)] for solve in solvers]
best = min(statistics.median(repeats[1:]) for repeats in times)
if best == np.inf:
    raise SystemExit(f"{JOB['library']} did not meet the tolerance.")
print(best)
