import csv
import os
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from probes import PythonProbe, probe, same_state, train
from toys import Walk

import upslope
from upslope.training.saving import checkpoint
from upslope.training.saving.folder import Folder


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        return [{name: value for name, value in row.items() if name != "seconds"} for row in csv.DictReader(file)]


@pytest.mark.parametrize("env", ["Pendulum-v1", pytest.param("upslope/Pendulum-v1", marks=pytest.mark.slow)])
def test_a_run_resumed_in_a_new_process_is_identical(env, tmp_path):
    whole = train(env, out=tmp_path / "whole", eval_every=1000)
    train(env, out=tmp_path / "parts", eval_every=1000, stop_at=1003)
    subprocess.run([sys.executable, "-c", f"import upslope; upslope.resume({str(tmp_path / 'parts')!r})"], check=True)
    assert same_state(whole, checkpoint.read(tmp_path / "parts", None))
    assert metrics(tmp_path / "whole") == metrics(tmp_path / "parts")


def test_extending_a_run_grows_its_buffer_and_equals_the_longer_run(monkeypatch):
    env = probe("python", penalty=1, spread=1)
    with monkeypatch.context() as patch:
        patch.setattr("upslope.agents.off_policy.base.BUFFER_NUMBERS", ())
        short = train(env, steps=1000)
    assert same_state(upslope.resume(short, steps=2000, replay_episode=True, progress=False), train(env))


@pytest.mark.slow
def test_rounds_of_saving_and_loading_change_no_setting(tmp_path):
    first = train("Pendulum-v1", num_envs=4, out=tmp_path, stop_at=300, env_args={"g": 3.0})
    written = (tmp_path / "settings.toml").read_text()
    for stop_at in (600, 900, None):
        run = upslope.resume(tmp_path, stop_at=stop_at, progress=False)
        assert (run.settings, run.agent) == (first.settings, first.agent)
        assert (tmp_path / "settings.toml").read_text() == written
    assert same_state(run, train("Pendulum-v1", num_envs=4, env_args={"g": 3.0}))


def test_actions_are_replayed_on_a_users_environment_only_on_request(tmp_path, capsys):
    make = probe("python", penalty=1, spread=1)
    for name in ("fresh", "replayed"):
        train(make, out=tmp_path / name, stop_at=1003)
    with pytest.raises(upslope.UpslopeError, match="Give the environment again"):
        upslope.resume(tmp_path / "fresh")
    env = make()
    assert upslope.resume(tmp_path / "fresh", env).steps == 2000
    assert env.steps == 997
    assert "resumes at a fresh one" in capsys.readouterr().err
    assert same_state(upslope.resume(tmp_path / "replayed", make, replay_episode=True), train(make))
    assert "fresh" not in capsys.readouterr().err


def test_arguments_that_a_file_cannot_hold_must_be_given_again(tmp_path):
    env_args = {"pay": np.array(3.0), "spread": 1}
    train(PythonProbe, env_args=env_args, out=tmp_path, stop_at=100)
    with pytest.raises(upslope.UpslopeError, match="built with pay"):
        upslope.resume(tmp_path, PythonProbe)
    assert upslope.resume(tmp_path, PythonProbe, env_args={"pay": env_args["pay"]}).mean_return == 15


def signalling(number):
    class Signalling(PythonProbe):
        def step(self, action):
            if self.steps == 700:
                os.kill(os.getpid(), number)
            return super().step(action)

    return lambda: Signalling(penalty=1, spread=1)


def test_ctrl_c_carries_a_run_that_resumes_exactly():
    with pytest.raises(KeyboardInterrupt) as caught:
        train(signalling(signal.SIGINT))
    assert 700 < caught.value.run.steps < 2000
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert same_state(upslope.resume(caught.value, progress=False), train(probe("python", penalty=1, spread=1)))


def test_sigterm_saves_before_exiting(tmp_path):
    made = []
    with pytest.raises(SystemExit, match="143"):
        train(lambda: made.append(signalling(signal.SIGTERM)()) or made[-1], out=tmp_path)
    assert made[0].closed
    assert 700 < checkpoint.read(tmp_path, None).steps < 2000


def test_an_environment_that_saves_its_state_resumes_exactly_with_no_replay(tmp_path, capsys):
    made, agent = [], upslope.DQN(hidden=(8,), batch_size=8, warmup=32, n_step=1)

    def make():
        made.append(Walk())
        return gymnasium.wrappers.TimeLimit(made[-1], 7)

    train(make, agent, steps=256, num_envs=2, stop_at=106, out=tmp_path).close()
    resumed = upslope.resume(tmp_path, make)
    assert sum(env.steps for env in made) == 256
    assert "fresh" not in capsys.readouterr().err
    assert same_state(resumed, train(make, agent, steps=256, num_envs=2))
    made[0].save_state = lambda: {"file": sys.stdout}
    with pytest.raises(upslope.UpslopeError, match=r"save_state\(\) may return"):
        train(made[0], "dqn", stop_at=0)


def test_a_replay_that_ends_elsewhere_is_noticed(tmp_path, capsys):
    train(probe("python", spread=1), out=tmp_path, stop_at=1003)
    assert upslope.resume(tmp_path, probe("python", spread=0.5), replay_episode=True).steps == 2000
    assert "resumes at a fresh one" in capsys.readouterr().err


def test_no_run_overwrites_another(tmp_path):
    early = train(probe("python"), out=tmp_path, stop_at=100)
    with pytest.raises(upslope.UpslopeError, match="already holds"):
        train(probe("python"), out=tmp_path)
    held = Folder(tmp_path, new=False)
    with pytest.raises(upslope.UpslopeError, match="Another run is writing"):
        upslope.resume(early)
    held.release()
    upslope.resume(early, stop_at=200, progress=False)
    with pytest.raises(upslope.UpslopeError, match="has changed since this run, and is at step 200"):
        upslope.resume(early)
    with pytest.raises(upslope.UpslopeError, match="already taken 200"):
        upslope.resume(tmp_path, PythonProbe, steps=150)
