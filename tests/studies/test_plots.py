import csv
import struct

import numpy as np
import pytest
from studied import Dial, Latch
from tensorboardX.proto.event_pb2 import Event

import upslope
from upslope.envs.loading.source import Source
from upslope.plotting import predictions
from upslope.reports.progress import Progress


def titles(figure):
    return [axes.get_title() for axes in figure.axes if axes.get_title()]


def test_two_observations_get_maps_of_the_policy_and_its_value(tmp_path):
    agent = upslope.DQN(hidden=(8,), batch_size=8)
    run = upslope.train("MountainCar-v0", agent, steps=400, out=tmp_path / "$run^", progress=False)
    figure = upslope.plot(tmp_path / "$run^", out=tmp_path / "a.svg")
    assert titles(figure)[1:] == ["critic loss", "the critic, on new episodes", "action", "value"]
    shown = next(axes for axes in figure.axes if axes.get_title() == "value").collections[0].get_array()
    space = run.policy.observation_space
    assert shown[0, -1] == pytest.approx(run.policy.value([space.high[0], space.low[1]]), rel=1e-4)
    assert (tmp_path / "a.svg").stat().st_size > 10_000


def test_sacs_alpha_is_not_called_a_temperature(tmp_path):
    (tmp_path / "metrics.csv").write_text("step,temperature\n1,0.05\n")
    (tmp_path / "settings.toml").write_text('agent = "sac"')
    with pytest.warns(UserWarning, match="left out"):
        assert titles(upslope.plot(tmp_path))[1:] == ["Entropy weight"]


def test_a_converged_critic_matches_the_real_returns():
    run = upslope.train(Latch, upslope.QLearning(discount=0.95), steps=20_000, progress=False)
    played = predictions.play(run.policy, Source(Latch), 0.95)
    assert np.ptp(played.real) > 0.4
    assert played.predicted == pytest.approx(played.real, abs=0.1)


def test_without_its_environment_a_run_still_gets_its_curves(tmp_path):
    upslope.train(Dial, steps=400, out=tmp_path, progress=False)
    with pytest.warns(UserWarning, match="Predicted values are left out"):
        assert "the critic, on new episodes" not in titles(upslope.plot(tmp_path))
    assert "the critic, on new episodes" in titles(upslope.plot(tmp_path, env=Dial))
    with pytest.raises(upslope.UpslopeError, match="not a run"):
        upslope.plot(tmp_path / "elsewhere")


def events(folder):
    for file in folder.iterdir():
        data = file.read_bytes()
        while data:  # each record is its length, a checksum, the event and another checksum
            (length,) = struct.unpack("<Q", data[:8])
            yield Event.FromString(data[12 : 12 + length])
            data = data[16 + length :]


def test_tensorboard_and_the_hook_get_each_row_once_across_a_resume(tmp_path):
    rows = []
    options = {"tensorboard": True, "on_metrics": rows.append, "progress": False}
    upslope.train(Dial, steps=1_000, stop_at=500, out=tmp_path, **options)
    upslope.resume(tmp_path, Dial, **options)
    with (tmp_path / "metrics.csv").open() as file:
        stored = [(int(row["step"]), float(row["train_return"])) for row in csv.DictReader(file)]
    assert [(row["step"], row["train_return"]) for row in rows] == stored
    found = [(event.step, value) for event in events(tmp_path / "tensorboard") for value in event.summary.value]
    logged = [(step, value.simple_value) for step, value in found if value.tag == "train_return"]
    assert np.array(logged) == pytest.approx(np.array(stored))


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_control_codes(terminal, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")  # for Rich before 14
    progress = Progress(True)
    for done in range(1, 1001):
        progress.show(done, 1000, f"{done} done")
    progress.close()
    shown = capsys.readouterr().err
    assert "1000 done" in shown
    assert ("\x1b[" in shown) == terminal
    assert shown.count("done") < 10
