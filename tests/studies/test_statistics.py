import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from upslope.studies.results import statistics

scores = st.lists(st.integers(-20, 20).map(float), min_size=2, max_size=12).map(np.array)


@given(scores)
def test_the_iqm_is_the_mean_of_the_middle_half(runs):
    quarter = len(runs) // 4
    assert statistics.iqm(runs) == pytest.approx(np.sort(runs)[quarter : len(runs) - quarter].mean())


@given(scores, st.randoms(use_true_random=False))
def test_improvement_is_the_mann_whitney_statistic(ours, random):
    theirs = np.array([random.randint(-20, 20) for _ in ours], float)
    expected = scipy.stats.mannwhitneyu(ours, theirs).statistic / len(ours) ** 2
    assert statistics.improvement(ours[None], theirs[None], 10).value == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 1, 3])
def test_the_p_value_is_scipys_exact_one(shift):
    ours, theirs = np.random.default_rng(shift).normal([[shift], [0]], 1, (2, 8))
    expected = scipy.stats.mannwhitneyu(ours, theirs, method="exact").pvalue
    standard_error = np.sqrt(expected / statistics.PERMUTATIONS)
    assert statistics.p_value(ours[None], theirs[None]) == pytest.approx(expected, abs=4 * standard_error)


def test_the_p_value_shuffles_runs_only_within_their_environment():
    theirs = np.array([[0.0, 1, 2], [10, 11, 12]])
    assert statistics.p_value(theirs + 5, theirs) == pytest.approx(2 / 20**2, abs=0.002)  # 20 ways to split six runs


def test_the_intervals_are_a_stratified_bootstraps():
    rng = np.random.default_rng(0)
    ours, theirs = rng.normal([[0], [5], [1]], [[1], [0.2], [3]], (2, 3, 12))
    ours_drawn, theirs_drawn = (np.stack([rng.choice(row, (10_000, 12)) for row in one], 1) for one in (ours, theirs))
    ends = [statistics.tail(3, 12), 1 - statistics.tail(3, 12)]
    iqms = np.sort(ours_drawn.reshape(-1, 36))[:, 9:27].mean(1)
    assert statistics.iqm_estimate(ours)[1:] == pytest.approx(np.quantile(iqms, ends), abs=0.06)
    chances = (ours_drawn[..., :, None] > theirs_drawn[..., None, :]).mean((1, 2, 3))
    assert statistics.improvement(ours, theirs)[1:] == pytest.approx(np.quantile(chances, ends), abs=0.015)


DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: -rng.lognormal(size=shape),
    "one run in six collapses": lambda rng, shape: rng.normal(size=shape) - 10 * (rng.random(shape) < 1 / 6),
}


@pytest.mark.parametrize(("name", "seeds"), list(itertools.product(DISTRIBUTIONS, [5, 8, 20])))
def test_the_intervals_cover_the_truth(name, seeds):
    rng, draw = np.random.default_rng(seeds), DISTRIBUTIONS[name]
    many = draw(rng, (2, 400_000))
    true_iqm, true_chance = statistics.iqm(many[0]), np.mean(many[0] + 0.5 > many[1])
    ours, theirs = draw(rng, (600, 2, 1, seeds)).swapaxes(0, 1)  # 600 comparisons at once
    iqm = statistics.iqm_estimate(ours, 400)
    chance = statistics.improvement(ours + 0.5, theirs, 400)
    covered = [
        (iqm.low <= true_iqm) & (true_iqm <= iqm.high),
        (chance.low <= true_chance) & (true_chance <= chance.high),
    ]
    assert np.mean(covered, 1) == pytest.approx([0.945, 0.945], abs=0.045)


def test_equal_agents_are_seldom_separated(monkeypatch):
    monkeypatch.setattr(statistics, "PERMUTATIONS", 400)
    draws = np.random.default_rng(0).normal(size=(600, 2, 2, 6))
    assert 0.015 < np.mean([statistics.p_value(*pair) < statistics.LEVEL for pair in draws]) < 0.07


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.filterwarnings("error")
def test_an_interval_may_reach_down_to_failed_runs_or_shrink_to_a_point():
    assert statistics.iqm_estimate(np.array([[-np.inf, 1, 2, 3]])) == (1.5, -np.inf, 3)
    assert statistics.iqm_estimate(np.ones((1, 4))) == (1, 1, 1)


def test_failures_rank_last_and_are_not_dropped():
    assert statistics.iqm(np.array([-np.inf, 1, 2, 9])) == 1.5
    assert statistics.iqm(np.array([-np.inf, -np.inf, 2, 9])) == -np.inf
    assert statistics.improvement(np.array([[-np.inf, 5]]), np.array([[-np.inf, 1]])).value == 0.625
    assert statistics.normalised(np.array([[[-np.inf, 10]], [[30, 20]]])).tolist() == [[[-np.inf, 0]], [[1, 0.5]]]
