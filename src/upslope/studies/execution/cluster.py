"""The Ray engine. Jobs and results travel through Ray, so the nodes need no shared disk."""

import logging
import os
import socket
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import ray

from upslope.errors import UpslopeError
from upslope.studies.execution.jobs import ATTEMPTS, Job, Result, perform

SECONDS_TO_ANSWER = 5


class Cluster:
    """Runs jobs on the Ray that this process is connected to. `variables` are set in each run's environment."""

    def __init__(self, disconnect: bool, variables: Mapping[str, str] | None = None) -> None:
        self.cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
        self._disconnect = disconnect
        # Workers of its own, since an earlier study's may have imported an earlier version of the user's files.
        own_workers = {"env_vars": {"UPSLOPE_STUDY": uuid.uuid4().hex}}
        # Attempts are counted here. Allowed any retry, Ray would repeat for ever a run that it kills for memory.
        self._perform = ray.remote(num_cpus=1, max_retries=0, runtime_env=own_workers)(_perform_with)
        self._variables = dict(variables or {})
        self._pending: dict[Any, Job] = {}

    @classmethod
    def at(cls, address: str) -> Cluster:
        if not ray.is_initialized():
            _join(address)
            return cls(disconnect=True)
        if address != "auto":
            raise UpslopeError('This process is already connected to Ray. Give ray="auto" to use that cluster.')
        return cls(disconnect=False)

    def run(self, jobs: list[Job]) -> Iterator[Result]:
        self._pending = {self._perform.remote(self._variables, job): job for job in jobs}
        deaths = Counter[str]()
        while self._pending:
            [ready], _ = ray.wait(list(self._pending))
            job = self._pending.pop(ready)
            try:
                yield ray.get(ready)
            except (
                ray.exceptions.WorkerCrashedError,
                ray.exceptions.NodeDiedError,
                ray.exceptions.LocalRayletDiedError,
                ray.exceptions.OutOfMemoryError,
                ray.exceptions.ObjectLostError,
            ):
                deaths[job.key] += 1
                if deaths[job.key] < ATTEMPTS:
                    self._pending[self._perform.remote(self._variables, job)] = job
                else:
                    yield Result.lost(job)
            except ray.exceptions.RayError as error:
                raise UpslopeError(f"Ray could not do a run. Is this upslope on every node?\n{error}") from None

    def close(self) -> None:
        try:
            for task in self._pending:
                ray.cancel(task, force=True)
        finally:
            if self._disconnect:
                ray.shutdown()


def _perform_with(variables: Mapping[str, str], job: Job) -> Result:
    os.environ.update(variables)  # not before, since the worker has to join Ray with the variables that Ray has
    return perform(job)


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("give local, auto or HOST:PORT")
            socket.create_connection((place.hostname, place.port), SECONDS_TO_ANSWER).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        ray.shutdown()
        raise UpslopeError(f"Cannot reach Ray at {address!r}: {error}") from None
    except RuntimeError as error:
        ray.shutdown()
        cause = " ".join(str(error).split())
        fix = ". Use the cluster's versions of Ray and Python here." if "Version mismatch" in cause else ""
        raise UpslopeError(f"Cannot join Ray at {address!r}. {cause}{fix}") from None
