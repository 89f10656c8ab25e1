"""Ray's failures, from a mock of it. test_cluster.py uses the real thing."""

import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from studied import Dial

import upslope

LOSSES = ("WorkerCrashedError", "NodeDiedError", "LocalRayletDiedError", "OutOfMemoryError", "ObjectLostError")


@pytest.fixture
def ray(monkeypatch):
    fake, error = mock.Mock(__spec__=object()), type("RayError", (Exception,), {})
    fake.exceptions = SimpleNamespace(RayError=error, **{name: type(name, (error,), {}) for name in LOSSES})
    fake.is_initialized.return_value, fake.cluster_resources.return_value = False, {"CPU": 1}
    fake.wait.side_effect = lambda tasks: (tasks[:1], tasks[1:])
    monkeypatch.setitem(sys.modules, "ray", fake)
    earlier = sys.modules.pop("upslope.studies.execution.cluster", None)
    yield fake
    sys.modules.pop("upslope.studies.execution.cluster", None)
    if earlier:
        sys.modules["upslope.studies.execution.cluster"] = earlier


def compare():
    return upslope.compare(Dial, "q-learning", seeds=1, steps=200, ray="auto", progress=False)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_that_is_always_killed_fails_after_three_tries(loss, ray):
    ray.get.side_effect = getattr(ray.exceptions, loss)
    assert "died 3 times" in compare().runs[0].error
    assert ray.get.call_count == 3
    assert ray.remote.call_args.kwargs["max_retries"] == 0  # with any other, Ray retries for memory without end


def test_a_version_mismatch_is_one_line(ray):
    ray.init.side_effect = RuntimeError(
        "Version mismatch: The cluster was started with:\n    Ray: 2.0.0\n    Python: 3.11.2\n"
        "This process on node 127.0.0.1 was started with:\n    Ray: 2.61.0\n    Python: 3.11.2\n"
    )
    with pytest.raises(upslope.UpslopeError, match=r"^[^\n]*Ray: 2.0.0[^\n]*Use the cluster's versions[^\n]*$"):
        compare()
