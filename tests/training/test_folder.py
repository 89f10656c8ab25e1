"""The run folder on other people's machines. Windows and NFS are imitated."""

import csv
import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from chores import Chore, train

import upslope
from upslope.training import trainer
from upslope.training.saving import checkpoint, folder
from upslope.training.settings import config


@pytest.fixture
def held(monkeypatch):
    """The names of files that another program has open. Windows lets them be neither written nor replaced."""
    names, real_open, real_replace = set(), Path.open, Path.replace

    def refuse(path):
        if Path(path).name in names:
            raise PermissionError(errno.EACCES, "The file is being used by another process")

    def open_file(path, mode="r", *rest, **options):
        if "a" in mode:
            refuse(path)
        return real_open(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", open_file)
    monkeypatch.setattr(Path, "replace", lambda path, target: refuse(target) or real_replace(path, target))
    monkeypatch.setattr(folder, "SECONDS_BETWEEN_TRIES", 0)
    return names


def logged(path):
    with (path / "metrics.csv").open() as file:
        return [int(row["step"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", ["metrics.csv", "policy.safetensors", "checkpoint.safetensors"])
def test_training_goes_on_while_a_file_is_held_and_catches_up(name, held, tmp_path, monkeypatch, capsys):
    def reader(row):
        held.clear()
        if row["step"] in (200, 400):
            held.add(name)

    monkeypatch.setattr(trainer, "checkpoint_interval", lambda *_: 0)
    train(Chore, steps=1_000, out=tmp_path, on_metrics=reader, progress=True)
    assert capsys.readouterr().err.count(f"{name} is open in another program") == 1
    assert logged(tmp_path) == [200, 400, 600, 800, 1_000]
    assert upslope.load(tmp_path).origin.steps == checkpoint.read(tmp_path, None).steps == 1_000


def test_metrics_held_to_the_end_cost_only_a_warning(held, tmp_path):
    with pytest.warns(UserWarning, match="metrics.csv is open in another program"):
        train(Chore, out=tmp_path, on_metrics=lambda row: held.add("metrics.csv"))
    assert upslope.load(tmp_path).origin.steps == 400
    held.clear()
    upslope.resume(tmp_path, Chore, progress=False)
    assert logged(tmp_path) == [200, 400]


@pytest.mark.parametrize("name", ["policy.safetensors", "checkpoint.safetensors"])
def test_a_policy_or_checkpoint_held_to_the_end_is_an_error_that_says_what_is_saved(name, held, tmp_path):
    with pytest.raises(upslope.UpslopeError, match=f"Could not write .*{name}.*another program") as caught:
        train(Chore, out=tmp_path, on_metrics=lambda row: held.add(name))
    [note] = caught.value.__notes__
    assert f"up to step {checkpoint.read(tmp_path, None).steps} is saved in" in note
    assert caught.value.run.steps == 400


def test_events_that_tensorboard_holds_are_disowned_on_resuming(tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    train(Chore, out=tmp_path, stop_at=200, tensorboard=True)
    unlink = Path.unlink

    def refuse(path, **options):
        if "tfevents" in path.name:
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", refuse)
    upslope.resume(tmp_path, Chore, tensorboard=True, progress=False)
    restart = events.Event(session_log=events.SessionLog(status=events.SessionLog.START)).SerializeToString()
    assert restart in max((tmp_path / "tensorboard").iterdir()).read_bytes()


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named_as_the_cause(number, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.raises(upslope.UpslopeError, match="file system has no locks"):
        train(Chore, out=tmp_path)


def test_a_trainee_closed_from_another_thread_releases_its_folder(tmp_path):
    trainee = upslope.Trainee(Chore.observation_space, Chore.action_space, steps=400, out=tmp_path, progress=False)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(trainee.close).result()
    upslope.Trainee.resume(tmp_path, progress=False).close()


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    train(Chore, out="~/run", stop_at=200)
    upslope.resume("~/run", Chore, progress=False).policy.save("~/p.safetensors")
    assert upslope.load("~/p.safetensors").origin.steps == 400
    assert config.read(Path("~/run/settings.toml"))[0]["steps"] == 400
    with folder.fresh(Path("~/other"), Path("runs"), "name") as path:
        assert path == tmp_path / "home" / "other"
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
