import sys

import numpy as np
import pytest
from probes import same_state, small, stored, train

import upslope
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv


@pytest.fixture
def gymnax():
    return pytest.importorskip("gymnax")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(upslope.UpslopeError, match="pip install 'gymnax"):
        upslope.make("gymnax/CartPole-v1")


def test_a_time_limit_is_no_termination_and_a_stored_run_reopens(gymnax, tmp_path):
    options = {"agent": small("ddpg"), "env_args": {"max_steps_in_episode": 7}, "steps": 400}
    train("gymnax/Pendulum-v1", out=tmp_path, stop_at=203, **options)
    run = upslope.resume(tmp_path)
    assert same_state(run, train("gymnax/Pendulum-v1", **options))
    assert not stored(run, "terminated").any()
    np.testing.assert_array_equal(stored(run, "truncated"), stored(run, "episode_step") == 6)
    np.testing.assert_allclose(stored(run, "next_obs")[..., :2], stored(run, "obs")[..., :2], atol=0.41)  # no reset
    assert set(upslope.evaluate(upslope.load(tmp_path), episodes=3).lengths) == {7}


def test_what_gymnax_makes_is_learnt(gymnax):
    run = train(gymnax.make("CartPole-v1"), small("ppo", horizon=128, batch_size=64), steps=8_192)
    assert upslope.evaluate(run.policy, gymnax.make("CartPole-v1")[0], 5).mean > 150
    assert upslope.evaluate(run.policy, "CartPole-v1", 5).mean > 150


@pytest.mark.parametrize("name", ["Breakout-MinAtar", "Catch-bsuite", "FourRooms-misc", "PointRobot-misc"])
def test_other_families_train(gymnax, name):
    run = train(f"gymnax/{name}", small("a2c"), steps=128, env_args={"max_steps_in_episode": 20})
    assert np.isfinite(run.mean_return)


@pytest.mark.parametrize(("name", "env_args"), [("Absent-v0", {}), ("CartPole-v1", {"colour": 1})])
def test_mistakes_are_named(gymnax, name, env_args):
    with pytest.raises(upslope.UpslopeError, match="Cannot build"):
        upslope.make(f"gymnax/{name}", **env_args)


def test_gymnaxs_wrappers_are_applied(gymnax):
    wrappers = gymnax.wrappers
    env, parameters = gymnax.make("CartPole-v1")
    stuck = wrappers.LegacyStepAPIWrapper(wrappers.LogWrapper(wrappers.StickyActionWrapper(env, 1.0)))
    cart = GymnasiumEnv(upslope.make((stuck, parameters)))
    cart.reset(seed=0)
    while not (step := cart.step(1))[2]:
        pass
    assert step[0][1] < -1  # it was pushed left throughout, and this is the last observation, not the next first

    board = GymnasiumEnv(upslope.make(wrappers.FlattenObservationWrapper(gymnax.make("Catch-bsuite")[0])))
    assert board.reset(seed=0)[0].shape == board.step(0)[0].shape == board.observation_space.shape == (50,)


@pytest.mark.parametrize("method", ["step", "reset", "is_truncated"])
def test_code_that_would_be_bypassed_is_refused(gymnax, method):
    env, own = gymnax.make("CartPole-v1")[0], {method: lambda *args: None}
    for changed in (type("Mine", (gymnax.wrappers.purerl.GymnaxWrapper,), own)(env), type("Mine", (type(env),), own)()):
        with pytest.raises(upslope.UpslopeError, match=f"Mine has a {method} of its own"):
            upslope.make(changed)
