"""Containers are mocked by files laid out as Linux lays out its control groups."""

import builtins
import os
import subprocess
import sys

import psutil
import pytest

from upslope.common import machine

LIMIT = 200 * 2**20
V1, V2 = "4:memory:/jobs/7\n1:cpu,cpuacct:/jobs/7\n0::/\n", "0::/jobs/7\n"


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("own", "files", "limited"),
    [
        ("0::/\n", {"memory.max": LIMIT}, True),
        (V2, {"jobs/7/memory.max": "max", "jobs/memory.max": LIMIT}, True),
        (V2, {"jobs/7/memory.max": "max", "jobs/8/memory.max": LIMIT}, False),
        (V1, {"memory/memory.limit_in_bytes": LIMIT}, True),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/jobs/7/memory.limit_in_bytes": LIMIT}, True),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096}, False),
        (None, {}, False),
    ],
)
def test_memory_is_the_least_limit_on_this_process(own, files, limited, tmp_path, monkeypatch):
    lay_out(tmp_path, files)
    if own:
        (tmp_path / "own").write_text(own)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    assert machine.memory() == (LIMIT if limited else psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        ({"cpu.max": "200000 100000"}, 64, 2),
        ({"cpu/cpu.cfs_quota_us": 150_000, "cpu/cpu.cfs_period_us": 100_000}, 64, 2),
        ({"cpu.max": "max 100000"}, 6, 6),
    ],
)
def test_cores_are_within_the_quota_and_the_affinity(files, allowed, expected, tmp_path, monkeypatch):
    def redirected(function):
        return lambda path, *more, **named: function(str(path).replace("/sys/fs/cgroup", str(tmp_path)), *more, **named)

    lay_out(tmp_path, files)
    machine.cores()  # imports, before files are redirected
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda pid: set(range(allowed)), raising=False)
        patch.setattr(os.path, "exists", redirected(os.path.exists))
        patch.setattr(builtins, "open", redirected(open))
        assert machine.cores() == expected


def test_asking_does_not_import_jax():
    code = (
        "import sys; from upslope.common import machine; machine.cores(), machine.memory(); print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
