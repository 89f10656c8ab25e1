"""Whatever goes wrong, the last good state survives."""

import csv
import errno
import os
import random
import resource
import signal
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager

import jax.numpy as jnp
import numpy as np
import pytest
from probes import CompiledProbe, PythonProbe, probe, same_state, small, train

import upslope
from upslope.envs.loading.source import Source
from upslope.reports.progress import Progress
from upslope.training import trainer
from upslope.training.builder import RunBuilder
from upslope.training.saving import checkpoint, folder
from upslope.training.settings.plan import make_plan

both_kinds = pytest.mark.parametrize("kind", ["python", "compiled"])


def metrics(path):
    with (path / "metrics.csv").open() as file:
        return [{name: value for name, value in row.items() if name != "seconds"} for row in csv.DictReader(file)]


def finite(run):
    return all(np.isfinite(array).all() for array in checkpoint.agent_arrays(run.arrays))


def test_an_environments_exception_keeps_its_traceback_and_the_run():
    class Fragile(PythonProbe):
        def step(self, action):
            if self.steps == 700:
                raise ZeroDivisionError("sensor")
            return super().step(action)

    with pytest.raises(ZeroDivisionError, match=r"(?s)sensor.*up to step 700") as caught:
        train(Fragile)
    assert traceback.extract_tb(caught.tb)[-1].name == "step"
    assert caught.value.run.steps == 700
    assert upslope.resume(caught.value.run, PythonProbe, progress=False).steps == 2000


def test_a_nan_from_a_python_environment_is_located_and_the_state_before_it_kept(tmp_path):
    class Faulty(PythonProbe):
        made = 0

        def __init__(self):
            super().__init__(penalty=1, spread=1)
            self.index, Faulty.made = Faulty.made, Faulty.made + 1

        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, np.nan if (self.index, self.steps) == (2, 137) else reward, *rest

    with pytest.raises(upslope.EnvError, match=r"Environment 2 of 4.*step 137: the reward is nan"):
        train(Faulty, num_envs=4, out=tmp_path)
    sound = train(probe("python", penalty=1, spread=1), num_envs=4, stop_at=4 * 136)
    assert same_state(checkpoint.read(tmp_path, None), sound)


def test_a_nan_from_a_compiled_environment_is_located_and_the_state_before_it_kept(tmp_path):
    class Faulty(CompiledProbe):
        """It never ends, and fails at step 137 if it began where the third environment does."""

        max_episode_steps = property(lambda self: None)

        def step(self, state, action, key):
            episode_step = state[1] + 1
            return (
                (state[0], episode_step),
                jnp.where((episode_step == 137) & (state[0][0] == self.p["best"]), jnp.nan, 1.0),
                False,
            )

    sound = train(Faulty(spread=1), num_envs=4, stop_at=4 * 136)
    with pytest.raises(upslope.EnvError, match=r"Environment 2 of 4.*step 137: the reward is not finite"):
        train(Faulty(spread=1, best=sound.arrays["envs/obs"][2, 0]), num_envs=4, out=tmp_path)
    kept = checkpoint.read(tmp_path, None)
    assert kept.steps == 4 * 136
    for path, array in sound.arrays.items():
        rollout = path.startswith("rollout")  # its rows past the step count mean nothing
        np.testing.assert_array_equal(*(x[: 136 % 32] if rollout else x for x in (kept.arrays[path], array)), path)


@both_kinds
@pytest.mark.parametrize("saved", [True, False])
def test_divergence_leaves_the_last_good_state(kind, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "checkpoint_interval", lambda *_: 0)
    out = tmp_path if saved else None
    with pytest.raises(upslope.DivergenceError, match=r"(?s)learning rate.*The run up to step") as caught:
        train(probe(kind, pay=1, spread=1), small(reckless=True), out=out, settings={"log_every": 50})
    run = checkpoint.read(tmp_path, None) if saved else caught.value.run
    assert 50 <= run.steps < 96  # the first update
    assert finite(run)
    assert np.isfinite((upslope.load(tmp_path) if saved else run.policy)([0])).all()


def test_a_failed_evaluation_leaves_no_gap_in_the_metrics(tmp_path):
    with pytest.raises(upslope.EnvError, match="in evaluation episode 1"):
        train(PythonProbe, eval_env=probe("python", nan_at=2), eval_every=400, out=tmp_path)
    assert [row["step"] for row in metrics(tmp_path)] == ["200", "400"]


@contextmanager
def files_limited_to(size):
    """Writes past `size` bytes fail part of the way through, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_leaves_the_previous_checkpoint_whole(tmp_path):
    env, run = probe("compiled", penalty=1, spread=1), tmp_path / "run"
    whole = train(env, out=tmp_path / "whole")
    train(env, out=run, stop_at=500)
    size = (run / checkpoint.CHECKPOINT_FILE).stat().st_size
    with files_limited_to(size + 500), pytest.raises(upslope.UpslopeError, match=r"(?s)Could not write.*step 50\d"):
        upslope.resume(run, env, progress=False)
    assert {path.name for path in run.iterdir()} <= {*folder.RUN_FILES, folder.LOCK_FILE}
    assert int(metrics(run)[-1]["step"]) > checkpoint.read(run, None).steps
    assert same_state(upslope.resume(run, env, progress=False), whole)
    assert metrics(run) == metrics(tmp_path / "whole")


def test_a_full_disk_leaves_no_half_row_of_metrics(tmp_path, monkeypatch):
    append, full = folder.append_rows, []

    def append_half(path, rows):
        if full or rows[0]["step"] == 600:
            full.append(True)
            with path.open("a") as file:
                file.write("60")
            raise OSError(errno.ENOSPC, "No space left on device")
        append(path, rows)

    with monkeypatch.context() as patch:
        patch.setattr(folder, "append_rows", append_half)
        with pytest.raises(upslope.UpslopeError, match="No space left"):
            train(PythonProbe, out=tmp_path)
    assert [row["step"] for row in metrics(tmp_path)] == ["200", "400"]
    upslope.resume(tmp_path, PythonProbe, progress=False)
    assert [int(row["step"]) for row in metrics(tmp_path)] == list(range(200, 2001, 200))


@pytest.mark.parametrize(("cost", "size"), [(0.003, 1e4), (0.5, 9e7), (1.0, 9.9e7), (8.0, 9.9e7), (20.0, 3e9)])
def test_checkpoints_are_cheap_and_frequent(cost, size, monkeypatch):
    """An hour of the trainer's own scheduling, on a clock that only steps and saves advance."""
    now, saves = [1.0], []

    class Disk:
        path = None

        def save(self, run):
            saves.append(now[0])
            now[0] += cost

    builder = RunBuilder(Source(PythonProbe), None)
    builder.build(make_plan(small(), {"eval_every": 0}), None, False)
    builder.seconds_to_build, interval = 0, trainer.checkpoint_interval
    monkeypatch.setattr(trainer, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))
    monkeypatch.setattr(trainer, "checkpoint_interval", lambda age, took, _: interval(age, took, size))
    monkeypatch.setattr(Progress, "update", lambda *_: None)
    running = trainer.Trainer(builder, None, Disk(), Progress(False))
    while now[0] < 3600:
        now[0] += trainer.CHUNK_SECONDS
        running.attend()
    if size < 1e8:  # a kill just before one save lands goes back to the start of the last
        assert np.diff(saves).max() <= 60
    if cost <= 1 or size >= 1e8:
        assert cost / np.diff(saves).min() < 0.02


LONG_RUN = """
import os, signal, sys, upslope
from upslope.training import trainer
trainer.checkpoint_interval, trainer.CHUNK_SECONDS = lambda *_: 0, 0.002
out, fatal, sync = sys.argv[1], int(sys.argv[2]), os.fsync
def sync_or_die(file):  # in the middle of a save
    global fatal
    fatal -= 1
    if fatal == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    sync(file)
os.fsync = sync_or_die
hook = lambda row: print(flush=True)
if os.path.exists(out + "/checkpoint.safetensors"):
    upslope.resume(out, on_metrics=hook, progress=False)
else:
    upslope.train("CartPole-v1", eval(sys.argv[3]), steps=40_000, out=out, on_metrics=hook, progress=False)
"""
AGENT = "upslope.DQN(hidden=(8,), batch_size=8, buffer_size=500, updates_per_step=0.1)"


def start(out, fatal=-1):
    return subprocess.Popen([sys.executable, "-c", LONG_RUN, out, str(fatal), AGENT], stdout=subprocess.PIPE)


@pytest.mark.slow
def test_a_run_killed_twenty_times_ends_with_the_same_weights(tmp_path):
    whole = upslope.train("CartPole-v1", eval(AGENT), steps=40_000, out=tmp_path / "whole", progress=False)
    run, rng, reached = tmp_path / "run", random.Random(0), []
    for kill in range(20):
        with start(run, 1 if kill == 0 else rng.randint(2, 60) if kill % 2 else -1) as process:
            if kill and kill % 2 == 0:
                process.stdout.readline()
                time.sleep(rng.uniform(0, 0.1))
                process.kill()
        assert process.returncode == -signal.SIGKILL
        reached += [checkpoint.read(run, None).steps] if kill else []
    assert reached == sorted(reached)
    assert len(set(reached)) >= 10
    assert same_state(upslope.resume(run, progress=False), whole)
    assert metrics(run) == metrics(tmp_path / "whole")
    assert {path.name for path in run.iterdir()} <= {*folder.RUN_FILES, folder.LOCK_FILE}


@pytest.mark.slow
def test_two_processes_cannot_write_one_run(tmp_path):
    with start(tmp_path) as process:
        process.stdout.readline()
        os.kill(process.pid, signal.SIGSTOP)
        try:
            for attempt in (lambda: upslope.resume(tmp_path), lambda: train("Pendulum-v1", out=tmp_path)):
                with pytest.raises(upslope.UpslopeError, match="Another run is writing"):
                    attempt()
        finally:
            process.kill()
    assert upslope.resume(tmp_path, stop_at=0).steps > 0
