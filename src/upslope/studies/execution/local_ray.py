"""A Ray of the study's own, which listens on loopback and contacts no other machine.

Ray reads the variables that arrange this as it is imported, so a new process drives it.
"""

import logging
import multiprocessing
import os
import signal
import site
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from upslope.envs.vector.workers import spawning
from upslope.errors import UpslopeError

if TYPE_CHECKING:  # the new process has to ignore Ctrl-C before it spends seconds importing JAX
    from upslope.studies.execution.jobs import Job, Result

HOME = "USERPROFILE" if os.name == "nt" else "HOME"


class LocalRay:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._driver = context.Process(target=_drive, args=(theirs, cores), name="upslope ray")
        with spawning():
            self._driver.start()
        theirs.close()

    def run(self, jobs: list[Job]) -> Iterator[Result]:
        try:
            self._pipe.send(jobs)
            for _ in jobs:
                if isinstance(answer := cloudpickle.loads(self._pipe.recv_bytes()), UpslopeError):
                    raise answer
                yield answer
        except EOFError, OSError:
            raise UpslopeError("The local Ray stopped. Leave ray out, and the study uses plain processes.") from None

    def close(self) -> None:
        self._driver.terminate()  # on which Ray stops all that it started
        self._driver.join()
        self._pipe.close()


def confinement(home: Path) -> dict[str, str]:
    """The variables for Ray's processes. `home` is an empty folder.

    Even with its statistics off, Ray asks the clouds' metadata services where it is, unless its home folder has a
    cluster's configuration.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    return switches | {HOME: str(home), "PYTHONUSERBASE": site.getuserbase()}


def _drive(pipe: Any, cores: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the caller's to answer
    usual = {HOME: str(Path.home())}
    with tempfile.TemporaryDirectory(prefix="upslope-") as home:
        os.environ.update(confinement(Path(home)))
        import ray

        from upslope.studies.execution.cluster import Cluster

        ray.init("local", num_cpus=cores, include_dashboard=False, logging_level=logging.ERROR)
        with closing(Cluster(disconnect=True, variables=usual)) as cluster, suppress(EOFError, BrokenPipeError):
            try:
                while True:
                    for result in cluster.run(pipe.recv()):
                        pipe.send_bytes(cloudpickle.dumps(result))
            except UpslopeError as error:
                pipe.send_bytes(cloudpickle.dumps(error))
