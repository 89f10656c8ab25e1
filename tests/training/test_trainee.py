import numpy as np
import pytest
from probes import PythonProbe, same_state, small, stored, train
from toys import Counter

import upslope
from upslope.compiling import streams
from upslope.training.saving import checkpoint

SPACES = PythonProbe.observation_space, PythonProbe.action_space


def new(agent=None, **options):
    return upslope.Trainee(*SPACES, agent or small(), **{"steps": 2000, "progress": False} | options)


def drive(trainee, env, until=np.inf):
    obs, _ = env.reset(seed=streams.integer(0, streams.Purpose.RESETS, 0, 0))
    while not trainee.finished and trainee.steps < until:
        obs, reward, terminated, truncated, _ = env.step(trainee.act(obs))
        trainee.observe(obs, reward, terminated, truncated)
        if terminated or truncated:
            obs, _ = env.reset()


def test_a_loop_of_your_own_learns_exactly_what_train_does():
    with new(steps=2003) as trainee:
        drive(trainee, PythonProbe(penalty=1, slope=0.5, spread=1))
    assert same_state(trainee.run, train(PythonProbe(penalty=1, slope=0.5, spread=1), steps=2003))
    np.testing.assert_array_equal(trainee.policy([0.5]), trainee.run.policy([0.5]))


def test_an_exception_saves_the_run_which_resumes_and_extends(tmp_path):
    def fail():
        with new(out=tmp_path) as trainee:
            drive(trainee, PythonProbe(pay=1), until=703)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    with upslope.Trainee.resume(tmp_path, steps=2400, progress=False) as trainee:
        assert trainee.steps == 703
        drive(trainee, PythonProbe(pay=1))
    assert [row["step"] for row in trainee.run.metrics] == list(range(200, 2401, 200))
    assert stored(trainee.run, "episode_step")[702:705, 0].tolist() == [2, 0, 1]
    assert trainee.run.mean_return == trainee.run.best_return == 5
    with pytest.raises(upslope.UpslopeError, match=r"Trainee\.resume"):
        upslope.resume(trainee.run)
    assert upslope.resume(tmp_path, PythonProbe, steps=2500, progress=False).steps == 2500


def test_calls_out_of_turn_and_bad_reports_change_nothing():
    with new(steps=96) as trainee:
        with pytest.raises(upslope.UpslopeError, match="needs a call of act"):
            trainee.observe([0], 0)
        action = trainee.act([0])
        with pytest.raises(upslope.UpslopeError, match="called twice"):
            trainee.act([0])
        with pytest.raises(upslope.EnvError, match="step 1: the reward is nan"):
            trainee.observe([0], np.nan)
        trainee.abandon()
        assert (trainee.steps, trainee.act([0])) == (0, action)
        trainee.observe([0], 7)
        drive(trainee, PythonProbe())
        with pytest.raises(upslope.UpslopeError, match="has finished"):
            trainee.act([0])
    assert stored(trainee.run, "reward").sum() == 7
    with pytest.raises(upslope.UpslopeError, match="is closed"):
        trainee.act([0])


def test_masks_are_obeyed():
    env = Counter()  # it refuses an illegal action
    with upslope.Trainee(env.observation_space, env.action_space, "q-learning", steps=100, progress=False) as trainee:
        obs, info = env.reset()
        while not trainee.finished:
            obs, reward, terminated, truncated, info = env.step(trainee.act(obs, info["action_mask"]))
            trainee.observe(obs, reward, terminated, truncated, info["action_mask"])
            if truncated:
                obs, info = env.reset()
    assert trainee.run.mean_return == 15


def test_divergence_keeps_the_last_good_checkpoint(tmp_path):
    with (
        pytest.raises(upslope.DivergenceError, match="is saved in"),
        new(small(reckless=True), out=tmp_path) as trainee,
    ):
        drive(trainee, PythonProbe(pay=1, spread=1))
    assert np.isfinite(checkpoint.read(tmp_path, None).policy([0])).all()
    upslope.Trainee.resume(tmp_path, progress=False).close()  # the folder was released
