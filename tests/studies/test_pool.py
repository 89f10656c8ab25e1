"""The pool's handling of processes. Its jobs here are stand-ins, so that no worker has to import JAX."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from studied import errand, run_errand

from upslope.studies.execution import pool


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(pool, "perform", run_errand)
    with closing(pool.Pool(2)) as opened:
        yield opened


def has_ended(pid):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_a_run_that_always_kills_its_worker_fails_alone_after_three_tries(workers, tmp_path):
    results = workers.run([errand("wait", tmp_path), errand("die", tmp_path)])
    assert "died 3 times" in next(results).error
    (tmp_path / "go on").touch()
    assert next(results) == "wait"
    assert [len((tmp_path / name).read_text().split()) for name in ("wait", "die")] == [1, 3]


def test_a_worker_is_kept_and_replaced_if_it_dies_while_idle(workers, tmp_path):
    def pid():
        assert list(workers.run([errand("start a process", tmp_path)])) == ["start a process"]
        return int((tmp_path / "start a process").read_text().split()[-1])

    first = pid()
    os.kill(first, signal.SIGINT)  # which is for the study to answer
    assert pid() == first
    os.kill(first, signal.SIGKILL)
    assert has_ended(first)
    assert pid() != first


STUDY = """
import sys
from contextlib import closing
from pathlib import Path
from studied import errand, run_errand
from upslope.studies.execution import pool

pool.perform = run_errand
for folder in sys.argv[1:]:
    try:
        with closing(pool.Pool(1)) as workers:
            list(workers.run([errand("wait", Path(folder))]))
    except KeyboardInterrupt:
        print("interrupted", flush=True)
"""


def test_no_worker_outlives_a_study_that_is_interrupted_or_killed(tmp_path):
    folders = {signal.SIGINT: tmp_path / "interrupted", signal.SIGKILL: tmp_path / "killed"}
    for folder in folders.values():
        folder.mkdir()
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", STUDY, *folders.values()]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as study:
        try:
            for sent, folder in folders.items():
                log = folder / "wait"
                while not (log.exists() and log.read_text()):
                    assert study.poll() is None
                    time.sleep(0.02)
                study.send_signal(sent)
                assert has_ended(int(log.read_text()))
        finally:
            study.kill()
        assert study.stdout.readline().strip() == b"interrupted"
