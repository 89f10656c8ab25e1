"""The default engine: a spawned worker for each core. Each lives as long as the study, so it compiles once.

Each worker is a loky executor of its own, because a death fails every job that its executor holds.
Workers keep the threads that a run alone would have: how XLA and BLAS split a sum depends on their number.
"""

import multiprocessing
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from upslope.studies.execution import worker
from upslope.studies.execution.jobs import ATTEMPTS, Job, Result, perform


class Pool:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._idle: list[ProcessPoolExecutor] = []
        self._busy: dict[Future[Result], tuple[ProcessPoolExecutor, Job]] = {}
        self._lifeline, self._our_end = multiprocessing.Pipe(duplex=False)

    def run(self, jobs: list[Job]) -> Iterator[Result]:
        waiting = deque(jobs)
        deaths = Counter[str]()
        while waiting or self._busy:
            while waiting and len(self._busy) < self.cores:
                self._submit(waiting.popleft())
            for future in wait(self._busy, return_when=FIRST_COMPLETED).done:
                executor, job = self._busy.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    executor.shutdown()
                    deaths[job.key] += 1
                    if deaths[job.key] < ATTEMPTS:
                        waiting.appendleft(job)
                    else:
                        yield Result.lost(job)
                else:
                    self._idle.append(executor)
                    yield future.result()

    def close(self) -> None:
        for executor in [*self._idle, *(executor for executor, _ in self._busy.values())]:
            executor.shutdown(kill_workers=True)
        self._lifeline.close()
        self._our_end.close()

    def _submit(self, job: Job) -> None:
        if self._idle:
            executor = self._idle.pop()
        else:
            executor = ProcessPoolExecutor(1, initializer=worker.prepare, initargs=(self._lifeline,))
        try:
            self._busy[executor.submit(perform, job)] = executor, job
        except BrokenProcessPool:  # it died while it was idle
            executor.shutdown()
            self._submit(job)
