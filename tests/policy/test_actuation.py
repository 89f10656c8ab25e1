"""A baseline's copy, a residual and a rate limit, in a policy's file and its exports."""

import json

import numpy as np
import onnx
import pytest
from policy.exported import both_formats
from policy.test_filters import FILTERS, READINGS, VALVE, closed_loop, pid

import upslope
from upslope.agents.base import Task
from upslope.nn.layers import Dense, Heads
from upslope.policy.policy import Origin, Policy
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations
from upslope.storage import files
from upslope.training.actuators import actuation_for
from upslope.training.baseline.shadowed_env import paired
from upslope.training.settings.plan import make_plan

ORIGIN = Origin(env={"signals": {"observation": ["wanted [m]", "level */ [m]"]}, "dt": 0.5})


def actuated(cloned=False, **settings):
    """Its own output is a proportional controller's."""
    actions, is_correction = Actions(VALVE), "residual" in settings
    space = paired(READINGS, actions) if is_correction else READINGS
    observations = Observations(space, filters=FILTERS._replace(readings=2 + is_correction))
    gains = np.zeros((observations.layout.size, 1), np.float32)
    gains[-observations.layout.reals :][:2, 0] = 0.05, -0.05
    task = Task(observations, actions, 1, 1)
    actuation = actuation_for(make_plan("sac", settings), task, pid().network if cloned else ())
    return Policy(
        observations, actions, Heads((), (Dense(gains, np.zeros(1, np.float32)),)), ORIGIN, actuation=actuation
    )


def baseline(obs):
    return np.clip(obs[:1] + 1, 0, 10)


@both_formats
@pytest.mark.parametrize(
    "settings", [{"cloned": True}, {"rate_limit": 0.3}, {"cloned": True, "rate_limit": 0.3}, {"residual": 2.0}], ids=str
)
def test_the_exports_match_in_closed_loop(exported, settings, tmp_path):
    actuated(**settings).save(tmp_path / "p")
    policy = upslope.load(tmp_path / "p", baseline=baseline)
    export = exported(policy, tmp_path)
    controller = (lambda obs: export((obs, baseline(obs)))) if policy.is_correction else export
    np.testing.assert_allclose(closed_loop(controller, 1000), closed_loop(policy, 1000), atol=1e-4)


def test_the_exports_carry_the_signals_names_as_text(tmp_path):
    policy = actuated(rate_limit=1)
    policy.export(tmp_path / "p.h")
    policy.export(tmp_path / "p.onnx")
    assert r"'level \x2a/ [m]'" in (tmp_path / "p.h").read_text().partition("*/")[0]
    about = {entry.key: json.loads(entry.value) for entry in onnx.load(tmp_path / "p.onnx").metadata_props}
    assert about == {"observation_names": ["wanted [m]", "level */ [m]"], "dt": 0.5}


@pytest.mark.parametrize(
    "damage", [{"base": []}, {"residual": np.ones(1, np.float32)}, {"rate_limit": np.ones(2, np.float32)}], ids=str
)
def test_a_damaged_actuation_is_refused(damage, tmp_path):
    document = actuated(cloned=True).document()
    files.write(tmp_path / "p", "policy", document | {"actuation": document["actuation"] | damage})
    with pytest.raises(upslope.UpslopeError, match="damaged"):
        upslope.load(tmp_path / "p")
