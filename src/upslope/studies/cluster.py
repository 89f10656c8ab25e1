"""The Ray engine. Jobs and results travel through Ray, so the nodes need no shared disk."""

import logging
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from upslope.errors import UpslopeError
from upslope.studies.jobs import ATTEMPTS, Job, Result, perform

try:
    import ray
except ImportError:
    raise UpslopeError("Running on Ray needs a package that is missing: pip install ray") from None

SECONDS_TO_ANSWER = 5


class Cluster:
    """`address` is `local`, to start Ray here with `cores`, or a running cluster's."""

    def __init__(self, address: str, cores: int) -> None:
        with ExitStack() as stack:
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                if address == "local":
                    stack.enter_context(loopback_only())
                    ray.init("local", num_cpus=cores, include_dashboard=False, logging_level=logging.ERROR)
                else:
                    _join(address)
            elif address != "auto":
                raise UpslopeError('This process is already connected to Ray. Give ray="auto" to use that cluster.')
            self._stack = stack.pop_all()
        self.cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
        # Workers of its own, since an earlier study's may have imported an earlier version of the user's files.
        own_workers = {"env_vars": {"UPSLOPE_STUDY": uuid.uuid4().hex}}
        self._perform = ray.remote(num_cpus=1, max_retries=ATTEMPTS - 1, runtime_env=own_workers)(perform)
        self._pending: dict[Any, Job] = {}

    def run(self, jobs: list[Job]) -> Iterator[Result]:
        self._pending = {self._perform.remote(job): job for job in jobs}
        while self._pending:
            [ready], _ = ray.wait(list(self._pending))
            job = self._pending.pop(ready)
            try:
                yield ray.get(ready)
            except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError, ray.exceptions.OutOfMemoryError):
                yield Result.lost(job)
            except ray.exceptions.RayError as error:
                raise UpslopeError(f"Ray could not do a run. Is upslope installed on every node?\n{error}") from None

    def close(self) -> None:
        with self._stack:
            for task in self._pending:
                ray.cancel(task, force=True)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Nodes started within listen on loopback alone, and contact no other machine."""
    from ray._private import node, ray_constants

    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # the same switch, already read by the import
        # With the dashboard and the usage statistics both off, this process still asks cloud metadata services.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("give local, auto or HOST:PORT")
            socket.create_connection((place.hostname, place.port), SECONDS_TO_ANSWER).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise UpslopeError(f"Cannot reach Ray at {address!r}: {error}") from None
