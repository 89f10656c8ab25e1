"""The default engine: a spawned worker for each core. Each lives as long as the study, so it compiles once.

Workers keep the threads that a run alone would have: how XLA and BLAS split a sum depends on their number.
"""

import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import cloudpickle

from upslope.envs.vector.workers import spawning

if TYPE_CHECKING:
    from upslope.studies.execution.jobs import Job, Result


class Pool:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._processes: dict[Any, Any] = {}  # by our end of each one's pipe

    def run(self, jobs: "list[Job]") -> "Iterator[Result]":
        from upslope.studies.execution.jobs import ATTEMPTS, Result

        waiting, deaths = deque(jobs), Counter[str]()
        busy: dict[Any, Job] = {}
        while waiting or busy:
            while len(self._processes) < min(self.cores, len(waiting) + len(busy)):
                self._start()
            for pipe in self._processes:
                if waiting and pipe not in busy:
                    busy[pipe] = waiting.popleft()
                    with suppress(OSError):  # a dead worker is found out when its pipe is read
                        pipe.send(busy[pipe])
            ready: list[Any] = multiprocessing.connection.wait(list(busy))
            for pipe in ready:
                job = busy.pop(pipe)
                try:
                    answer = pipe.recv_bytes()
                except (EOFError, OSError):
                    self._stop(pipe)
                    deaths[job.key] += 1
                    if deaths[job.key] < ATTEMPTS:
                        waiting.appendleft(job)
                    else:
                        yield Result.lost(job)
                else:
                    yield cloudpickle.loads(answer)

    def close(self) -> None:
        for pipe in list(self._processes):
            self._stop(pipe)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), name="upslope study")
        with spawning():
            process.start()
        theirs.close()
        self._processes[ours] = process

    def _stop(self, pipe: Any) -> None:
        process = self._processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the caller's to answer
    threading.Thread(target=_follow_parent, daemon=True).start()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share any GPU
    from upslope.studies.execution.jobs import perform

    with suppress(EOFError, BrokenPipeError):
        while True:
            pipe.send_bytes(cloudpickle.dumps(perform(pipe.recv())))


def _follow_parent() -> None:
    """Leave no worker training for a study that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
