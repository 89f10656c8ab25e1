"""Each guard, in Python, C and ONNX."""

import numpy as np
import pytest
from gymnasium import spaces
from policy.exported import C, Onnx, box, needs_gcc, untrained
from policy.test_actuation import actuated, baseline

import upslope
from upslope.nn.actuation import Actuation
from upslope.nn.layers import Dense, Heads
from upslope.policy.policy import Origin, Policy
from upslope.spaces.actions import Actions
from upslope.spaces.memory import Filters
from upslope.spaces.observations import Observations

READINGS, POWER = box([250, 250], [450, 450]), box([0], [100])
ORIGIN = Origin(env={"signals": {"observation": ["wanted [K]", "heat [K]"], "action": ["power [%]"]}, "dt": 0.5})
DEAD = [330, 0]


def controller(trained=((300, 290), (340, 345)), on_fault=None, level=0.0, limits=(), bounds=None):
    """A PID, with so much of the set point itself added."""
    observations = Observations(READINGS, filters=Filters(2, (True,), 2, ((1, 0),)))
    gains = np.zeros((observations.layout.size, 1), np.float32)
    gains[[-2, -1, 2, 9], 0] = 0.05 + level, -0.05 - 0.3, 0.3, 0.002
    heads = Heads((), (Dense(gains, np.float32([-320 * level])),))
    origin = Origin(env=ORIGIN.env | {"limits": [*limits]})
    actuation = bounds and Actuation(observations.layout, bounds=np.float32(bounds)[:, None])
    policy = Policy(observations, Actions(POWER), heads, origin, None, None, actuation, trained and np.float32(trained))
    policy.on_fault, policy.baseline = on_fault, lambda obs: [33.0]
    return policy


class Python:
    """As an export behaves, after a trip through a file."""

    def __init__(self, policy, folder, **_):
        policy.save(folder / "p")
        self.policy = upslope.load(folder / "p", baseline=policy.baseline)
        self.reset = self.policy.reset

    def __call__(self, obs, fallback=None):
        try:
            action = self.policy(obs)
        except upslope.FaultError:
            action = None
        self.fault, self.outside = bool(self.policy.fault), bool(self.policy.outside)
        return action


every_form = pytest.mark.parametrize("form", [Python, Onnx, pytest.param(C, marks=needs_gcc)])


@every_form
def test_a_reading_far_beyond_its_limits_and_its_training_is_a_fault(form, tmp_path):
    policy = form(controller(trained=((300, 290), (340, 520))), tmp_path)
    for heat, fault in {0: True, 199: True, 201: False, 519: False, 521: True, np.nan: True}.items():
        policy([330, heat])
        assert policy.fault == fault, heat


@every_form
def test_a_policy_with_no_record_of_its_training_believes_any_reading(form, tmp_path):
    policy = form(controller(trained=None), tmp_path)
    policy(DEAD)
    assert (policy.fault, policy.outside) == (False, False)


@every_form
def test_leaving_the_trained_ranges_is_told_apart_from_a_fault(form, tmp_path):
    policy = form(controller(), tmp_path)
    for obs, outside in {(330, 344): False, (330, 346): True, (299, 300): True}.items():
        policy(obs)
        assert (policy.fault, policy.outside) == (False, outside)


def test_python_names_the_reading():
    policy = controller()
    policy([330, 346])
    assert (policy.outside, policy.trained_ranges) == (["heat"], {"wanted": (300, 340), "heat": (290, 345)})
    with pytest.raises(upslope.FaultError, match="heat is 0, which is far outside"):
        policy(DEAD)


@every_form
@pytest.mark.parametrize("on_fault", ["hold", "fallback", 12.5])
def test_the_action_on_a_fault_is_the_one_chosen_and_the_next_follows_from_it(form, on_fault, tmp_path):
    policy, reference = form(controller(on_fault=on_fault), tmp_path), controller(on_fault=on_fault)
    extra = {"fallback": [33.0]} if on_fault == "fallback" else {}
    readings = [DEAD, [330, 325], [330, 326], DEAD, [330, np.nan], *[[330, 329]] * 15]
    actions = [policy(obs, **extra)[0] for obs in readings]
    np.testing.assert_allclose(actions, [reference(obs)[0] for obs in readings], atol=0.01)
    first, spare = {"hold": (0, actions[2]), "fallback": (33, 33), 12.5: (12.5, 12.5)}[on_fault]
    assert [actions[0], *actions[3:5]] == [first, spare, spare]
    assert actions[5] == pytest.approx(spare, abs=1e-3)
    assert abs(actions[-1] - spare) > 2


@every_form
def test_after_a_gap_the_readings_change_is_not_taken_for_a_sudden_move(form, tmp_path):
    policy, blind = form(controller(), tmp_path), controller()
    before = [(policy([330, 329]), blind([330, 329])) for _ in range(5)][-1][0]
    for _ in range(20):
        policy(DEAD)
    after = [policy([330, 326]) for _ in range(10)]
    assert abs(np.diff([before, *after], axis=0)).max() < 5
    assert blind([330, 326]) - before > 30


@every_form
def test_it_takes_over_at_another_controllers_action(form, tmp_path):
    policy = form(controller(), tmp_path)
    policy.reset([80.0])
    actions = np.ravel([policy([330, 330]) for _ in range(20)])
    assert (actions[0], actions[-1]) == pytest.approx((80, 50), abs=1e-3)
    assert abs(np.diff(actions)).max() < 15


@every_form
def test_beyond_the_trained_set_points_it_acts_on_the_error_alone(form, tmp_path):
    policy = form(controller(level=0.01), tmp_path)

    def response(wanted):
        policy.reset()
        return np.ravel([policy([wanted, wanted - error]) for error in (4, 3, 1, 0)])

    np.testing.assert_allclose(response(420), response(340), atol=0.02)
    assert abs(response(320) - response(340)).min() > 1


@every_form
def test_a_reading_with_a_limit_does_not_follow_a_set_point_beyond_its_training(form, tmp_path):
    assert form(controller(limits=["1<350"]), tmp_path)([360, 345])[0] < 50 < controller()([360, 345])[0]


@every_form
def test_a_fallback_and_a_takeover_keep_to_an_actions_limits(form, tmp_path):
    policy = form(controller(on_fault="fallback", bounds=(-1, -0.5)), tmp_path)
    assert policy(DEAD, fallback=[33.0]) == 25
    policy.reset([80.0])
    assert policy([330, 330], fallback=[33.0]) == 25


@every_form
@pytest.mark.parametrize("on_fault", ["hold", 2])
def test_a_discrete_policy_with_no_memory_can_hold_or_give_an_action(form, on_fault, tmp_path):
    policy = untrained("dqn", box([-1, -1], [1, 1]), spaces.Discrete(5, start=-1))
    usual, policy.on_fault = policy([0.9, -0.7]), on_fault
    assert usual not in (-1, 2)
    policy = form(policy, tmp_path)
    assert [policy([0.9, -0.7]), policy([np.nan, 0])] == [usual, usual if on_fault == "hold" else 2]


@pytest.mark.parametrize("form", [Onnx, pytest.param(C, marks=needs_gcc)])
def test_by_default_an_exports_action_on_a_fault_keeps_to_its_bounds(form, tmp_path):
    (tmp_path / "other").mkdir()
    limited, correction = form(actuated(rate_limit=0.3), tmp_path), form(actuated(residual=2.0), tmp_path / "other")
    assert limited([3, 1]) == limited([3, np.nan]) != 0
    assert correction(([3, np.nan], baseline(np.float32([3, 0])))) == 4


def test_a_correction_whose_baseline_passes_a_nan_on_reports_a_fault():
    policy = actuated(residual=2.0)
    policy.baseline = lambda obs: obs[1:]
    with pytest.raises(upslope.FaultError):
        policy(np.float32([3, np.nan]))


def test_an_onnx_model_with_no_memory_has_the_third_output_on_request(tmp_path):
    plain = untrained("td3", READINGS, POWER)
    policy = Policy(plain.observations, plain.actions, plain.heads, ORIGIN, trained=np.float32([[300] * 2, [340] * 2]))
    assert Onnx(policy, tmp_path).outputs == ["action", "valid"]
    model = Onnx(policy, tmp_path, outside_output=True)
    model([330, 341])
    assert model.outside


@pytest.mark.parametrize(("given", "message"), [("stop", "must be 'hold'"), (101, "outside"), ([1, 2], "does not fit")])
def test_an_action_on_a_fault_that_is_none_is_refused(given, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        controller(on_fault=given)
