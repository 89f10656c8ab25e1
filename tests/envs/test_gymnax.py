import sys

import numpy as np
import pytest
from probes import same_state, small, stored, train

import upslope


@pytest.fixture
def gymnax():
    return pytest.importorskip("gymnax")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(upslope.UpslopeError, match="pip install 'gymnax"):
        upslope.make("gymnax/CartPole-v1")


def test_a_time_limit_is_no_termination_and_a_stored_run_reopens(gymnax, tmp_path):
    options = {"env_args": {"max_steps_in_episode": 7}, "eval_every": 1000}
    train("gymnax/Pendulum-v1", out=tmp_path, stop_at=1003, **options)
    run = upslope.resume(tmp_path)
    assert same_state(run, train("gymnax/Pendulum-v1", **options))
    assert not stored(run, "terminated").any()
    np.testing.assert_array_equal(stored(run, "truncated"), stored(run, "age") == 6)
    np.testing.assert_allclose(stored(run, "next_obs")[..., :2], stored(run, "obs")[..., :2], atol=0.41)  # no reset
    assert set(upslope.evaluate(upslope.load(tmp_path), episodes=3).lengths) == {7}


def test_what_gymnax_makes_is_learnt(gymnax):
    run = train(gymnax.make("CartPole-v1"), "ppo", steps=30_000)
    assert upslope.evaluate(run.policy, gymnax.make("CartPole-v1")[0], 20).mean > 150
    assert upslope.evaluate(run.policy, "CartPole-v1", 20).mean > 150


@pytest.mark.parametrize("name", ["Breakout-MinAtar", "Catch-bsuite", "FourRooms-misc", "PointRobot-misc"])
def test_other_families_train(gymnax, name):
    assert np.isfinite(train(f"gymnax/{name}", small("ppo"), steps=512, eval_every=512).mean_return)


@pytest.mark.parametrize(("name", "env_args"), [("Absent-v0", {}), ("CartPole-v1", {"colour": 1})])
def test_mistakes_are_named(gymnax, name, env_args):
    with pytest.raises(upslope.UpslopeError, match="Cannot build"):
        upslope.make(f"gymnax/{name}", **env_args)
