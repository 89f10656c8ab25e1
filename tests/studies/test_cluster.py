"""Real Ray nodes, on loopback."""

import contextlib
import importlib
import os
import runpy
import select
import signal
import socket
import sys
import time
from pathlib import Path

import own_agent
import psutil
import pytest
from studied import Dial, same_weights

import upslope

pytestmark = pytest.mark.slow
AGENT, QUICK = upslope.DQN(hidden=(8,), batch_size=8, warmup=32), {"steps": 3_000, "progress": False}


@pytest.fixture
def two_nodes(monkeypatch):
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    # On loopback, and without the process that asks the clouds' metadata services where it is.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
    monkeypatch.setattr(node.Node, "start_api_server", lambda *given, **named: None)
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    try:
        second = cluster.add_node(num_cpus=1)
        assert cluster.address.startswith("127.0.0.1:")
        yield cluster, second
    finally:
        cluster.shutdown()


@pytest.fixture
def proxy(monkeypatch):
    """Gets any web request that Ray makes, in place of the host that it was meant for."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield server


def test_a_run_on_a_local_ray_is_the_run_alone_and_nothing_leaves_loopback(proxy):
    importlib.import_module("ray")  # as a user may have done
    before, started, hosts = set(psutil.Process().children(recursive=True)), set(), set()

    def look(run):
        started.update(set(psutil.Process().children(recursive=True)) - before)
        for process in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                hosts.update(end.ip for one in process.net_connections() for end in (one.laddr, one.raddr) if end)

    found = upslope.compare(Dial, AGENT, seeds=2, ray="local", cores=1, on_run=look, **QUICK)
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert not select.select([proxy], [], [], 0)[0]
    left = psutil.wait_procs(started, timeout=20)[1]
    assert all("resource_tracker" in " ".join(one.cmdline()) for one in left if one.status() != psutil.STATUS_ZOMBIE)
    for run in found.runs:
        assert same_weights(run.policy, upslope.train(Dial, AGENT, seed=run.seed, **QUICK).policy)


def test_a_study_on_a_local_ray_has_the_users_home_and_continues(proxy, tmp_path):
    def at_home(home):
        assert str(Path.home()) == home
        return Dial()

    ran, options = [], {"seeds": 1, "env_args": {"home": str(Path.home())}, "out": tmp_path, "cores": 1, **QUICK}
    for ray in ("local", None):
        upslope.compare(at_home, AGENT, ray=ray, on_run=ran.append, **options)
    assert [(run.error, run.inputs) for run in ran] == [(None, [])]


def test_a_users_own_agent_runs_on_ray_and_its_study_continues(proxy, tmp_path):
    imported = own_agent.PQN(hidden=(8,))
    agents = {"imported": imported, "script's": runpy.run_path(own_agent.__file__)["PQN"](hidden=(8,))}
    ran = []
    for ray in ("local", None):
        found = upslope.compare(Dial, agents, seeds=1, ray=ray, out=tmp_path, cores=1, on_run=ran.append, **QUICK)
    assert [run.error for run in ran] == [None, None]
    alone = upslope.train(Dial, imported, **QUICK).policy
    assert all(same_weights(run.policy, alone) for run in found.runs)


def test_a_study_outlives_a_worker_a_node_and_its_own_files(two_nodes, tmp_path):
    (cluster, second), log, finished = two_nodes, tmp_path / "log", []
    (tmp_path / "dials.py").write_text(Path(sys.modules[Dial.__module__].__file__).read_text())
    (tmp_path / "mine.py").write_text("def make(**args):\n    import dials\n    return dials.Dial(**args)")

    def next_worker():
        begun = len(log.read_text().split())
        while len(pids := log.read_text().split()) == begun:
            time.sleep(0.005)
        return int(pids[-1])

    def sabotage(run):
        finished.append(run)
        if len(finished) == 1:
            for name in ("dials.py", "mine.py"):  # from here on, the workers have only what they were sent
                (tmp_path / name).unlink()
            os.kill(next_worker(), signal.SIGKILL)
        elif len(finished) == 3:
            cluster.remove_node(second, allow_graceful=False)

    env, options = f"{tmp_path}/mine.py:make", {"env_args": {"log": str(log)}, "on_run": sabotage, **QUICK}
    found = upslope.compare(env, AGENT, seeds=8, ray=cluster.address, **options)
    assert [run.error for run in found.runs] == [None] * 8
    assert len(log.read_text().split()) > 8
    for run in found.runs:
        assert same_weights(run.policy, upslope.train(Dial, AGENT, seed=run.seed, **QUICK).policy)


def test_an_address_with_no_cluster_is_refused():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(upslope.UpslopeError, match="Cannot reach Ray"):
            upslope.compare(Dial, AGENT, ray=f"127.0.0.1:{deaf.getsockname()[1]}", **QUICK)
