import numpy as np
import pytest

from upslope.parts.form import Form
from upslope.parts.layers import forward
from upslope.parts.transition import Transition
from upslope.parts.units import Moments, Units


def test_moments_in_pieces_equal_moments_at_once():
    rng = np.random.default_rng(0)
    samples, weights, moments = rng.normal([1000, 0], [50, 1e-3], (300, 2)), rng.random(300), Moments.empty(2)
    for piece in np.split(np.arange(300), 10):
        moments = moments.update(samples[piece].astype(np.float32), weights[piece].astype(np.float32))
    mean = np.average(samples, 0, weights)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-4)
    np.testing.assert_allclose(moments.variance, np.average((samples - mean) ** 2, 0, weights), rtol=1e-4)


def test_blow_ups_do_not_set_the_scale():
    rollout, units = Transition.zeros(100, 1, Form(1), 1), Units.empty(Form(1))
    for sign in (1, -1):
        rollout.age[:, 0] = np.arange(100)
        rollout.obs[:, 0, 0] = sign * 1.2 ** np.arange(100)
        rollout.reward[:] = -(rollout.obs[..., 0] ** 2)
        units = units.update(rollout)
    assert 1 < np.sqrt(units.obs.variance[0]) < 5
    assert 1 < units.reward_size() < 20
    assert forward(units.features(), np.float32([1e8]))[0] < 60


def test_large_rewards_are_not_blow_ups():
    rollout = Transition.zeros(100, 1, Form(1), 1)
    rollout.age[:, 0], rollout.reward[:, 0] = np.arange(100), np.linspace(0.01, 100, 100)
    assert Units.empty(Form(1)).update(rollout).reward_size() == pytest.approx(np.sqrt(np.mean(rollout.reward**2)))


@pytest.mark.parametrize("blows_up", [False, True])
def test_far_states_are_ignored_only_where_the_plant_blows_up(blows_up):
    rollout = Transition.zeros(100, 1, Form(1), 1)
    rollout.age[:, 0], rollout.obs[:, 0, 0] = np.arange(100), 1.2 ** np.arange(100)
    rollout.reward[:] = -(rollout.obs[..., 0] ** 2) if blows_up else -1
    near, far = Units.empty(Form(1)).update(rollout).attention(np.float32([[1], [5]]))
    assert near == pytest.approx(2 / 3, rel=0.01)
    assert far < 1e-3 if blows_up else far > 0.05
