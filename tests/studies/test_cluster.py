"""Real Ray nodes, on loopback."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from studied import Dial, same_weights

import upslope

pytestmark = pytest.mark.slow
AGENT, QUICK = upslope.DQN(hidden=(8,), batch_size=8, warmup=32), {"steps": 3_000, "progress": False}


@pytest.fixture
def two_nodes():
    from ray.cluster_utils import Cluster

    from upslope.studies.cluster import loopback_only

    with loopback_only():
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            second = cluster.add_node(num_cpus=1)
            assert cluster.address.startswith("127.0.0.1:")
            yield cluster, second
        finally:
            cluster.shutdown()


def test_a_member_on_ray_is_the_run_alone():
    found = upslope.compare(Dial, AGENT, seeds=2, ray="local", **QUICK)
    for run in found.runs:
        assert same_weights(run.policy, upslope.train(Dial, AGENT, seed=run.seed, **QUICK).policy)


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
    with pytest.raises(upslope.UpslopeError, match="Cannot reach Ray"):
        upslope.compare(Dial, AGENT, ray="127.0.0.1:1", **QUICK)
