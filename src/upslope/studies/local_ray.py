"""A Ray of the study's own, which listens on loopback and contacts no other machine.

Ray reads the variables that arrange this as it is imported, so a new process drives it.
"""

import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import cloudpickle

from upslope.envs.workers import spawning
from upslope.errors import UpslopeError

if TYPE_CHECKING:
    from upslope.studies.jobs import Job, Result


class LocalRay:
    def __init__(self, cores: int) -> None:
        self.cores, context = cores, multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._driver = context.Process(target=_drive, args=(theirs, cores), name="upslope ray")
        with spawning():
            self._driver.start()
        theirs.close()

    def run(self, jobs: "list[Job]") -> "Iterator[Result]":
        try:
            self._pipe.send(jobs)
            for _ in jobs:
                if isinstance(answer := cloudpickle.loads(self._pipe.recv_bytes()), UpslopeError):
                    raise answer
                yield answer
        except (EOFError, OSError):
            raise UpslopeError("The local Ray stopped. Leave ray out, and the study uses plain processes.") from None

    def close(self) -> None:
        self._driver.terminate()  # on which Ray stops all that it started
        self._driver.join()
        self._pipe.close()


def confinement(closed_port: int) -> dict[str, str]:
    """Ray asks the clouds' metadata services where it is, and has no switch for that. It gets a proxy that refuses."""
    proxy = f"http://127.0.0.1:{closed_port}"
    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    return switches | {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}


def _drive(pipe: Any, cores: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the caller's to answer
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        confined = confinement(deaf.getsockname()[1])
        # The user's environment keeps the user's proxies.
        usual = {name: os.getenv(name, os.getenv(name.upper(), "")) for name in confined if name.endswith("proxy")}
        os.environ.update(confined)
        import ray

        from upslope.studies.cluster import Cluster

        ray.init("local", num_cpus=cores, include_dashboard=False, logging_level=logging.ERROR)
        with closing(Cluster(disconnect=True, variables=usual)) as cluster, suppress(EOFError, BrokenPipeError):
            try:
                while True:
                    for result in cluster.run(pipe.recv()):
                        pipe.send_bytes(cloudpickle.dumps(result))
            except UpslopeError as error:
                pipe.send_bytes(cloudpickle.dumps(error))
