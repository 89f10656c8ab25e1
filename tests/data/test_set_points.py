"""Finding which reading follows which set point, from the rewards."""

import numpy as np
import pytest

from upslope.data import set_points


def found(reward):
    """Readings 0 and 1 are set points, 2 is a parameter that also stands still, and 3 to 5 move."""
    rng = np.random.default_rng(0)
    readings = np.hstack([np.repeat(rng.normal(size=(10, 3)) * [1, 1, 0.01], 100, 0), rng.normal(size=(1_000, 3))])
    before, actions, after = readings[:-1], rng.uniform(-1, 1, (999, 1)), readings[1:]
    return set_points.find(before, actions, after, reward(before.T, actions[:, 0], after.T))


@pytest.mark.parametrize(
    ("reward", "track"),
    [
        (lambda x, u, y: -abs(y[3] - x[1]), {3: 1}),
        (lambda x, u, y: 100 - (y[4] - x[0]) ** 2 - 5 * u**2, {4: 0}),
        (lambda x, u, y: -abs(y[3] - x[1]) - 0.3 * (y[5] - x[0]) ** 2, {3: 1, 5: 0}),
        (lambda x, u, y: -np.log(0.05 + abs(y[3] - x[0])), {3: 0}),
    ],
)
def test_each_reading_is_paired_with_its_own_set_point(reward, track):
    assert found(reward) == track


@pytest.mark.parametrize(
    "reward",
    [
        lambda x, u, y: -(y[3] ** 2),  # which is nearly the error from the small parameter
        lambda x, u, y: y[3] * x[0],
        lambda x, u, y: y[4] - abs(y[3] - x[1]),
        lambda x, u, y: -(u**2),
        lambda x, u, y: 0 * u + 1,
    ],
)
def test_a_reward_that_is_not_for_tracking_gives_no_pair(reward):
    assert found(reward) == {}
