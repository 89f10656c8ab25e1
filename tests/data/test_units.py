import numpy as np
import pytest

from upslope.data.transition import Transition
from upslope.data.units.moments import Moments
from upslope.data.units.running import Units
from upslope.nn.layers import forward
from upslope.spaces.layout import ObservationLayout

STEPS = np.arange(100)


def episode(reward, obs=0, terminated=False):
    rollout = Transition.zeros(len(reward), 1, ObservationLayout(1), 1)
    rollout.episode_step[:, 0], rollout.reward[:, 0], rollout.obs[:, 0, 0] = np.arange(len(reward)), reward, obs
    rollout.terminated[-1] = terminated
    return rollout


def after(*rollouts, layout=None):
    units = Units.empty(layout or ObservationLayout(1), 1)
    for rollout in rollouts:
        units, _ = units.update(rollout, 0.9)
    return units


def test_moments_in_pieces_equal_moments_at_once():
    rng = np.random.default_rng(0)
    samples, weights, moments = rng.normal([1000, 0], [50, 1e-3], (300, 2)), rng.random(300), Moments.empty(2)
    for piece in np.split(np.arange(300), 10):
        moments = moments.update(samples[piece].astype(np.float32), weights[piece].astype(np.float32))
    mean = np.average(samples, 0, weights)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-4)
    np.testing.assert_allclose(moments.variance, np.average((samples - mean) ** 2, 0, weights), rtol=1e-4)


def test_blow_ups_do_not_set_the_scale():
    units = after(*(episode(-(1.44**STEPS), sign * 1.2**STEPS) for sign in (1, -1)))
    assert 1 < np.sqrt(units.obs.variance[0]) < 5
    assert 1 < units.scale.unit < 20
    assert forward(units.features(), np.float32([1e8]))[0] < 60
    assert units.largest_error < 1000
    near, far = units.sample_weight(np.float32([[1], [5]]))
    assert near == pytest.approx(2 / 3, rel=0.01)
    assert far < 1e-3


def test_a_crash_or_a_new_set_point_is_no_blow_up():
    late = STEPS >= 50
    units = after(episode(np.sin(STEPS) - 1e6 * late, 100 * late))
    assert np.sqrt(units.obs.variance[0]) == pytest.approx(50)
    assert units.scale.unit < 3
    assert units.largest_error > 1e6
    assert units.sample_weight(np.float32([[5]])) > 0.05


@pytest.mark.parametrize("wage", [0, 5.5, 1000, -1000])
@pytest.mark.parametrize("lengths", [(20, 20), (7, 20)], ids=["one length", "early"])
def test_centring_keeps_the_worth_of_every_episode_or_shifts_all_alike(wage, lengths):
    rng = np.random.default_rng(0)
    episodes = [episode(wage + rng.normal(size=length), terminated=True) for length in lengths]
    units, shifts = after(*episodes), []
    for one in episodes:
        measured = units.rewards.measure(one)[1]
        taken_out = one.reward - units.scale.centred(measured.reward, one.terminated)
        shifts.append(float(0.9 ** one.episode_step[:, 0] @ taken_out[:, 0]))
    assert shifts[0] == pytest.approx(shifts[1], abs=0.01)
    if lengths[0] < lengths[1]:
        assert shifts[0] == pytest.approx(float(units.scale.offset), abs=0.01)


def test_pixels_are_scaled_by_what_is_seen_in_each_channel():
    layout = ObservationLayout(images=((1, 2, 2),), brightest=(255,))
    rollout = Transition.zeros(2, 1, layout, 1)
    rollout.obs[:, 0] = [[0, 100, 2, 200], [1, 150, 0, 100]]
    found = forward(after(rollout, layout=layout).features(), rollout.obs[:, 0])
    np.testing.assert_allclose(found, [[0, 0, 1, 1], [0.5, 0.5, 0, 0]])
