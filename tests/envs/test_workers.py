import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import pytest
import toys
from probes import same_state, train

import upslope
from upslope.training.saving import checkpoint

AGENT = upslope.DQN(hidden=(8,), batch_size=8, warmup=32, n_step=1)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def troubled(trouble, folder, **options):
    env_args = {"trouble": trouble, "claim": str(folder / "claim")}
    return train(toys.Troubled, AGENT, steps=256, workers=2, env_args=env_args, **options)


def serial_run():
    return train(toys.Walk, AGENT, steps=256, num_envs=2)


def script(folder, text):
    """Starts a script that has no `__main__` guard, in a process group of its own."""
    (folder / "script.py").write_text(f"import toys, upslope\nprint('started', flush=True)\n{text}")
    return subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(toys.__file__).parent)},
        start_new_session=True,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def troubled_script(folder, trouble):
    call = "upslope.train(toys.Troubled, 'dqn', steps=256, workers=2, eval_every=0, out='run', settings={settings}, "
    settings = {"hidden": (8,), "batch_size": 8, "warmup": 32, "n_step": 1}
    return script(folder, call.format(settings=settings) + f"env_args=dict(trouble={trouble!r}, claim='claim'))")


def test_workers_equal_serial_copies_and_resume_exactly(tmp_path):
    paused = train(toys.Walk, AGENT, steps=256, workers=2, stop_at=70, out=tmp_path)
    assert len(multiprocessing.active_children()) >= 2
    upslope.resume(paused, stop_at=102, progress=False).close()
    assert same_state(upslope.resume(tmp_path, toys.Walk, progress=False), serial_run())


def test_each_worker_closes_its_environment(tmp_path):
    class Tidy(toys.Walk):
        def close(self):
            (tmp_path / str(os.getpid())).touch()

    train(Tidy, AGENT, steps=256, workers=2)
    assert len({int(file.name) for file in tmp_path.iterdir()} - {os.getpid()}) == 2


def test_a_worker_that_dies_is_an_error_and_the_run_is_kept(tmp_path):
    with pytest.raises(upslope.UpslopeError, match="worker process died") as caught:
        troubled("die", tmp_path)
    assert caught.value.run.steps == 78


def test_an_exception_in_a_worker_keeps_its_type_and_traceback(tmp_path):
    with pytest.raises(ZeroDivisionError, match=r"(?s)sensor fell off.*In a worker.*toys.py.*in step") as caught:
        troubled("raise", tmp_path)
    assert caught.value.run.steps == 78


@slow
def test_a_nan_in_a_worker_is_located(tmp_path):
    with pytest.raises(upslope.EnvError, match=r"Environment [01] of 2.*step 40: the reward is nan"):
        troubled("nan", tmp_path)


def test_what_workers_cannot_take_is_refused():
    lock = threading.Lock()
    for env, options, message in [
        (toys.Walk(), {}, "a factory"),
        (lambda: lock and toys.Walk(), {}, "cannot be sent to another process"),
        ("upslope/CartPole-v1", {}, "needs no workers"),
        (toys.counters("sync", "SameStep"), {}, "environments of its own"),
        (toys.Walk, {"num_envs": 3}, "not both"),
    ]:
        with pytest.raises(upslope.UpslopeError, match=message):
            train(env, AGENT, workers=2, **options)


@slow
def test_workers_start_twenty_times_after_jax_is_running():
    expected = serial_run()
    for _ in range(20):
        assert jax.numpy.ones(300).sum() == 300
        assert same_state(train(toys.Walk, AGENT, steps=256, workers=2), expected)


@slow
def test_a_registered_id_in_workers_resumes_exactly(tmp_path):
    train("CartPole-v1", AGENT, steps=512, workers=2, stop_at=150, out=tmp_path).close()
    assert same_state(upslope.resume(tmp_path), train("CartPole-v1", AGENT, steps=512, num_envs=2))


@slow
def test_a_script_with_no_guard_runs_once_and_exits_with_its_workers_open(tmp_path):
    text = """
import gymnasium, sys
LENGTH = 4
class Mine(toys.Counter):
    def __init__(self):
        super().__init__(LENGTH)
    def step(self, action):
        assert "jax" not in sys.modules  # workers start without it
        return super().step(action)
gymnasium.register("Mine-v0", Mine)
runs = [upslope.train(env, "q-learning", workers=2, stop_at=256, progress=False) for env in (Mine, "Mine-v0")]
print([run.mean_return for run in runs], [run.steps for run in runs])
"""
    assert script(tmp_path, text).communicate(timeout=120)[0] == "started\n[None, None] [256, 256]\n"


@slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_to_every_process_pauses_exactly(name, tmp_path):
    output = troubled_script(tmp_path, name).communicate(timeout=120)[0]
    assert "died" not in output
    assert 80 <= checkpoint.read(tmp_path / "run", None).steps <= 256
    assert same_state(upslope.resume(tmp_path / "run", toys.Walk), serial_run())


@slow
def test_a_second_ctrl_c_escapes_from_a_worker_that_hangs(tmp_path):
    process = troubled_script(tmp_path, "hang")
    while not (tmp_path / "claim").exists() and process.poll() is None:
        time.sleep(0.1)
    for _ in range(2):
        os.killpg(process.pid, signal.SIGINT)
        time.sleep(0.5)
    assert "paused at step 78" in process.communicate(timeout=60)[0]


@slow
def test_workers_end_when_the_run_is_killed(tmp_path):
    process = script(tmp_path, "upslope.train(toys.Walk, 'q-learning', steps=10**8, workers=2, out='run')")
    while not (tmp_path / "run" / checkpoint.CHECKPOINT_FILE).exists() and process.poll() is None:
        time.sleep(0.1)
    process.kill()
    process.communicate(timeout=60)  # the workers hold the same pipe open
    assert process.returncode == -signal.SIGKILL
