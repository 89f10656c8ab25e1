"""The solvers against independent answers: linear programs, exact fractions, enumeration and QuantEcon."""

import itertools
import subprocess
import sys
import tracemalloc
import warnings
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

from upslope import UpslopeError, tabular
from upslope.tabular import MDP, METHODS, evaluate, solve

TWO_STATES = np.array([[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]]), np.array([[5, 10], [-1, 2]])
seeds = st.integers(0, 2**32)


def random_tables(seed):
    """Small, with ties, forbidden actions, terminal states and actions that may end the episode."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(2, 9), rng.integers(1, 4)
    weights = rng.integers(1, 4, (states, actions, states)) * (rng.random((states, actions, states)) < 0.3)
    weights[..., 0] += ~weights.any(2)
    ending = rng.choice([0, 0.25]) * (rng.random((states, actions)) < 0.3)
    available = rng.random((states, actions)) < 0.8
    available[:, -1] |= ~available.any(1)
    return {
        "transitions": weights / weights.sum(2, keepdims=True) * (1 - ending[..., None]),
        "rewards": rng.integers(-2, 3, (states, actions)) * rng.choice([1, 0.37, 100]),
        "terminal": rng.random(states) < rng.choice([0, 0.3]),
        "available": available,
        "ending": ending,
    }


def linear_program(tables, discount):
    """The least V with V ≥ r + γPV."""
    state, action = np.nonzero(tables["available"] & ~tables["terminal"][:, None])
    lhs = discount * tables["transitions"][state, action] - np.eye(len(tables["terminal"]))[state]
    bounds = [(0, 0) if ends else (None, None) for ends in tables["terminal"]]
    return optimize.linprog(np.ones(len(bounds)), lhs, -tables["rewards"][state, action], bounds=bounds).x


def chain_of(tables, probabilities):
    acting = probabilities * ~tables["terminal"][:, None]
    return np.einsum("sa,sat->st", acting, tables["transitions"]), (acting * tables["rewards"]).sum(1)


def values_of(tables, probabilities, discount):
    moves, rewards = chain_of(tables, probabilities)
    return np.linalg.solve(np.eye(len(moves)) - discount * moves, rewards)


def sparse_random(states, successors, dtype=np.float64):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.ones(successors), 4 * states).astype(dtype).ravel()
    parts = chances, rng.integers(states, size=chances.size), np.arange(0, chances.size + 1, successors)
    return sparse.csr_array(parts, shape=(4 * states, states)), rng.random((states, 4))


def slippery_grid(side):
    row, column = np.divmod(np.arange(side * side), side)
    steps = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    moved = np.stack([(row + y).clip(0, side - 1) * side + (column + x).clip(0, side - 1) for y, x in steps], 1)
    successors = np.stack([moved, np.roll(moved, 1, 1), np.roll(moved, -1, 1)], 2).ravel()
    parts = np.tile([0.8, 0.1, 0.1], moved.size), successors, np.arange(0, successors.size + 1, 3)
    return sparse.csr_array(parts), np.full(moved.shape, -1.0)


@pytest.mark.parametrize("method", METHODS)
def test_values_and_not_only_their_differences_are_right(method):
    solution = solve(MDP(*TWO_STATES), method=method)
    assert solution.policy.tolist() == [1, 0]
    assert solution.values == pytest.approx([392.299107, 386.160714], abs=2e-6)


@settings(max_examples=100)
@given(seeds, st.sampled_from([0, 0.5, 0.9, 0.98]), st.sampled_from([10, 1e-2, 1e-6]))
def test_every_method_is_within_its_bound_of_the_linear_program(seed, discount, tolerance):
    tables = random_tables(seed)
    truth = linear_program(tables, discount)
    q = (tables["rewards"] + discount * tables["transitions"] @ truth) * ~tables["terminal"][:, None]
    q[~tables["available"] & ~tables["terminal"][:, None]] = -np.inf
    for method in METHODS:
        solution = solve(MDP(**tables, discount=discount), tolerance, method=method)
        assert solution.error_bound <= tolerance
        within = {"abs": solution.error_bound + 1e-9, "rel": 0}
        assert solution.values == pytest.approx(truth, **within)
        assert solution.q == pytest.approx(q, **within)
        achieved = values_of(tables, np.eye(q.shape[1])[solution.policy], discount)
        assert solution.values == pytest.approx(achieved, **within)


@pytest.mark.parametrize("discount", [0.9, 0.999999, 1 - 1e-11, 1])
def test_the_bound_covers_rounding(discount):
    ending = 2.0**-30 if discount == 1 else 0
    mdp = MDP([[[0, 1]], [[1 - ending, 0]]], [[1e6 / 3], [1e6 / 7]], discount, ending=[[0], [ending]])
    with pytest.warns(UserWarning, match="Rounding limits the error bound"):
        solution = solve(mdp, 1e-15)
    g, (first, second) = Fraction(discount), map(Fraction, mdp.rewards[:, 0])
    truth = (first + g * second) / (1 - g * g * (1 - Fraction(ending)))
    assert 0 < abs(Fraction(solution.values[0]) - truth) <= solution.error_bound < truth / 1000


def test_a_huge_penalty_on_one_action_does_not_loosen_the_bound():
    assert solve(MDP(TWO_STATES[0], [[-1e15, 10], [-1, 2]])).values[0] == pytest.approx(392.299107, abs=2e-6)


@pytest.mark.parametrize("problem", ["random", "random that ends", "grid", "grid with walls", "grid with prizes"])
def test_the_default_solver_agrees_with_plain_iteration_on_large_problems(problem):
    rng = np.random.default_rng(0)
    transitions, rewards = sparse_random(2500, 3) if "random" in problem else slippery_grid(50)
    rewards = rng.random(rewards.shape) if "prizes" in problem else rewards
    available = (rng.random(rewards.shape) < 0.8) | (np.arange(4) == 0) | ("walls" not in problem)
    terminal = [] if problem in ("random", "grid with prizes") else [7]
    truth = np.zeros(2500)
    for _ in range(1300):
        truth = np.where(available, rewards + 0.98 * (transitions @ truth).reshape(-1, 4), -np.inf).T.copy().max(0)
        truth[terminal] = 0
    mdp = MDP(transitions, rewards, 0.98, terminal=terminal, available=available)
    solution = solve(mdp)
    assert abs(solution.values - truth).max() - 1e-9 <= solution.error_bound <= 1e-6
    assert abs(evaluate(mdp, solution.policy, 1e-9).values - truth).max() <= 2e-6
    assert solution.iterations < 40  # value iteration takes hundreds on all but the first


@pytest.mark.parametrize("tables", [sparse_random(3000, 5), slippery_grid(48)], ids=["random", "grid"])
def test_quantecon_agrees(tables):
    markov = pytest.importorskip("quantecon.markov")
    transitions, rewards = tables[0], np.random.default_rng(1).random(tables[1].shape)
    model = markov.DiscreteDP(
        rewards.ravel(), sparse.csr_matrix(transitions), 0.95, *divmod(np.arange(rewards.size), 4)
    )
    theirs, ours = model.solve("mpi", epsilon=1e-10), solve(MDP(transitions, rewards, 0.95), 1e-9)
    assert ours.values == pytest.approx(theirs.v, abs=2e-9, rel=0)
    assert (ours.policy == theirs.sigma).all()


def test_float32_rows_of_a_large_mdp_are_accepted_and_stay_sparse():
    transitions, rewards = sparse_random(100_000, 3, np.float32)
    tracemalloc.start()
    solution = solve(MDP(transitions, np.ones_like(rewards)))
    assert solve(MDP(transitions, rewards)).error_bound <= 1e-6
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert abs(solution.values - 100).max() <= 1e-9  # rows taken as they are would be out by 1e-4
    transitions.data[3 * (4 * 71_234 + 2) :][:3] = 0.3
    with pytest.raises(UpslopeError, match=r"state 71234, action 2, the probabilities sum to 0\.9"):
        MDP(transitions, rewards)


@pytest.mark.slow
@pytest.mark.parametrize("tables", ["sparse_random(10**6, 5)", "slippery_grid(1000)"])
def test_a_million_states_fit_in_2_gb(tables):
    script = f"""
import resource, runpy, sys
globals().update(runpy.run_path({__file__!r}))
assert solve(MDP(*{tables}, terminal={[0] if "grid" in tables else None})).error_bound <= 1e-6
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 2e9


def total_reward(tables, policy):
    """Over 2²⁰ steps, by repeated squaring."""
    moves, rewards = chain_of(tables, np.eye(tables["rewards"].shape[1])[list(policy)])
    step = np.block([[moves, rewards[:, None]], [np.zeros(len(moves)), 1]])
    return np.linalg.matrix_power(step, 2**20)[:-1, -1]


@settings(max_examples=150)
@given(seeds)
def test_discount_1_matches_the_best_of_all_policies(seed):
    """Only actions that may end the episode pay; the rest are free or cost. So cycles abound, but none gains."""
    rng = np.random.default_rng(seed)
    successors = rng.integers(5, size=(2, 5, 2))
    ending = rng.choice([0, 0, 0.5, 1], (5, 2))
    tables = {
        "transitions": np.eye(5)[successors].mean(0) * (1 - ending[..., None]),
        "rewards": np.where(ending > 0, rng.integers(-3, 4, (5, 2)), rng.choice([0, 0, -1], (5, 2))),
        "terminal": np.zeros(5, bool),
        "ending": ending,
    }
    if rng.random() < 0.5:
        tables["transitions"] = np.eye(5)[successors[0]] * (1 - ending[..., None])
    truth = np.max([total_reward(tables, policy) for policy in itertools.product(range(2), repeat=5)], 0)
    if truth.min() < -1000:
        with pytest.raises(UpslopeError, match="never ends"):
            solve(MDP(**tables, discount=1))
        return
    solution = solve(MDP(**tables, discount=1))
    assert solution.error_bound < 1e-9
    assert solution.values == pytest.approx(truth, abs=1e-8)
    assert total_reward(tables, solution.policy) == pytest.approx(truth, abs=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "expected"),
    [("CliffWalking-v1", -13), ("Taxi-v4", 7.93), ("FrozenLake-v1", 14 / 17), ("FrozenLake8x8-v1", 1)],
)
def test_gymnasium_tasks_at_discount_1(name, expected, method):
    mdp = MDP.from_env(name if name in gymnasium.registry else "Taxi-v3", 1)
    solution = solve(mdp, method=method)
    assert mdp.start @ solution.values == pytest.approx(expected, abs=1e-9)
    assert evaluate(mdp, solution.policy).values == pytest.approx(solution.values, abs=1e-9)


def test_at_discount_1_the_policy_does_not_dawdle_where_every_safe_action_ties():
    mdp = MDP.from_env("FrozenLake-v1", 1, is_slippery=False)
    solution = solve(mdp)
    assert evaluate(mdp, solution.policy, horizon=6).values[0] == 1
    assert evaluate(mdp, solution.q.argmax(1)).values[0] == 0  # the obvious policy walks into a wall for ever


@pytest.mark.parametrize(("back", "message"), [(0, "keeps paying"), (-1, "cancel"), (-2, None)])
def test_cycles_with_a_gain_at_discount_1(back, message):
    transitions = np.eye(3)[[[1, 2], [0, 2], [2, 2]]]
    mdp = MDP(transitions, [[1, 0], [back, 0], [0, 0]], 1, terminal=[2])
    if message is None:
        assert solve(mdp).values == pytest.approx([1, 0, 0])
    else:
        with pytest.raises(UpslopeError, match=message):
            solve(mdp)


@pytest.mark.parametrize("side", [20, 30])
def test_a_lake_whose_episodes_can_last_an_age_is_solved_or_refused(side):
    mdp = MDP.from_env("FrozenLake-v1", 1, desc=generate_random_map(side, 0.9, seed=1))
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            solution = solve(mdp)
    except UpslopeError as error:
        assert "last so long" in str(error)  # noqa: PT017
    else:
        assert (solve(mdp, horizon=3000).values <= solution.values + solution.error_bound + 1e-9).all()
        assert solution.values.max() <= 1 + solution.error_bound


def test_a_finite_horizon_changes_its_mind_near_the_end():
    # Invest once for 3 a step, or take 1 a step.
    mdp = MDP(np.eye(2)[[[0, 1], [1, 1]]], [[1, -2], [3, 3]], 1)
    solution = solve(mdp, horizon=5)
    assert solution.schedule[:, 0].tolist() == [1, 1, 1, 0, 0]
    assert solution.q.tolist() == [[8, 10], [15, 15]]
    assert evaluate(mdp, [0, 0], horizon=5).q.tolist() == [[5, 10], [15, 15]]
    assert evaluate(mdp, [0, 0], horizon=1).q.tolist() == [[1, -2], [3, 3]]
    assert solve(MDP(*TWO_STATES, 0.9), horizon=300).values == pytest.approx(solve(MDP(*TWO_STATES, 0.9)).values)


@given(seeds, st.sampled_from([1, 1e-6]))
def test_a_stochastic_policy_is_evaluated_within_its_bound(seed, tolerance):
    tables = random_tables(seed)
    policy = np.random.default_rng(seed).random(tables["rewards"].shape) * tables["available"]
    policy /= policy.sum(1, keepdims=True)
    truth, acting = values_of(tables, policy, 0.95), tables["available"] & ~tables["terminal"][:, None]
    result = evaluate(MDP(**tables, discount=0.95), policy, tolerance)
    assert abs(result.values - truth).max() - 1e-10 <= result.error_bound <= tolerance
    advantage = tables["rewards"] + 0.95 * tables["transitions"] @ truth - truth[:, None]
    assert result.advantage[acting] == pytest.approx(advantage[acting], abs=2 * result.error_bound + 1e-10)


def test_a_policy_that_never_ends_is_refused_at_discount_1():
    with pytest.raises(UpslopeError, match="from state 0 the episode never ends"):
        evaluate(MDP.from_env("CliffWalking-v1", 1), np.zeros(48))


@given(seeds, st.sampled_from([0.9, 1]))
def test_the_exact_gradient_matches_finite_differences(seed, discount):
    tables = random_tables(seed)
    if discount == 1:
        tables["transitions"], tables["ending"] = 0.8 * tables["transitions"], 0.2 + 0.8 * tables["ending"]
    mdp = MDP(**tables, discount=discount)
    logits, direction = np.random.default_rng(seed).normal(size=(2, *mdp.rewards.shape))

    def objective(logits):
        weights = np.exp(logits) * tables["available"]
        return mdp.start @ values_of(tables, weights / weights.sum(1, keepdims=True), discount)

    exact = tabular.policy_gradient(mdp, logits)
    slope = (objective(logits + 1e-5 * direction) - objective(logits - 1e-5 * direction)) / 2e-5
    assert exact.objective == pytest.approx(objective(logits), abs=1e-9)
    assert (exact.gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-6)


def test_visits_count_steps_with_or_without_the_discount():
    corridor = np.eye(3)[[[1], [2], [2]]], [[1], [1], [0]]
    policy = np.zeros(3)
    assert tabular.visits(MDP(*corridor, 0.5, start=0, terminal=[2]), policy) == pytest.approx([1, 0.5, 0])
    assert tabular.visits(MDP(*corridor, 0.5, start=0), policy) == pytest.approx([1, 0.5, 0.5])
    assert tabular.visits(MDP(*corridor, 0.5, start=0), policy, discount=1) == pytest.approx([1, 1, 0])
    with pytest.raises(UpslopeError, match="goes on for ever"):
        tabular.policy_gradient(MDP(*TWO_STATES, 1), np.zeros((2, 2)))


def test_visits_and_values_of_a_large_mdp_give_the_same_objective():
    mdp = MDP(*sparse_random(3000, 3))
    exact = tabular.policy_gradient(mdp, np.random.default_rng(0).normal(size=(3000, 4)))
    assert exact.visits.sum() == pytest.approx(100, abs=1e-9)
    assert exact.visits @ (exact.probabilities * mdp.rewards).sum(1) == pytest.approx(exact.objective, abs=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"discount": 1.1}, "discount must be"),
        ({"rewards": [1, 2]}, r"shape \[states, actions\]"),
        ({"rewards": [[1, 2, 3]] * 2}, r"\(2, 3, 2\)"),
        ({"rewards": [[1, 2], [3]]}, "rectangular"),
        ({"rewards": [[1, 2], [np.nan, 0]]}, "state 1, action 0, the reward is nan"),
        ({"rewards": [[1, -np.inf], [0, 0]]}, "use available"),
        ({"transitions": [[[1, 0], [1.5, -0.5]]] * 2}, "state 0, action 1, a probability is -0.5"),
        ({"transitions": [[[1, 0], [1, np.nan]]] * 2}, "state 0, action 1, a probability is nan"),
        ({"available": [[1, 1], [0, 0]]}, "State 1 has no available action"),
        ({"terminal": [2]}, "from 0 to 1, not 2"),
        ({"terminal": [0, 1]}, "states or flags"),
        ({"start": [0.5, 0.4]}, "sum to 1"),
        ({"states": ["a", "a"]}, "2 different labels"),
    ],
)
def test_bad_tables_are_refused(changes, message):
    with pytest.raises(UpslopeError, match=message):
        MDP(**dict(zip(["transitions", "rewards"], TWO_STATES, strict=True)) | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: solve(mdp, 0), "tolerance must be"),
        (lambda mdp: solve(mdp, method="policy"), "Did you mean 'policy-iteration'"),
        (lambda mdp: solve(mdp, horizon=10**9), "horizon must be"),
        (lambda mdp: solve("FrozenLake-v1"), "from_env"),
        (lambda mdp: evaluate(mdp, [0, 1]), "action 1, which is not available"),
        (lambda mdp: evaluate(mdp, [[0.5, 0.6], [1, 0]]), "not a distribution"),
        (lambda mdp: evaluate(mdp, [0, 0, 0]), "an action for each state"),
        (lambda mdp: tabular.policy_gradient(mdp, [[np.nan, 0], [0, 0]]), "finite"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(UpslopeError, match=message):
        call(MDP(*TWO_STATES, available=[[1, 1], [1, 0]]))


def test_the_callers_arrays_are_left_alone():
    transitions, rewards = slippery_grid(3)
    MDP(transitions, rewards, terminal=[0])
    assert (transitions.data == slippery_grid(3)[0].data).all()
    assert (rewards == -1).all()


def test_solving_does_not_import_jax():
    script = "import sys, upslope; t = upslope.tabular; t.solve(t.MDP.from_env('FrozenLake-v1', 1))"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'jax' not in sys.modules"], check=True)
