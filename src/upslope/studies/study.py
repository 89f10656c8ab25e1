"""What `compare` and `tune` share: jobs go to an engine, unless the study's folder has their results already."""

import importlib.util
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from upslope.common import checks, machine
from upslope.errors import UpslopeError
from upslope.reports.progress import Progress
from upslope.studies.execution.jobs import Engine, Job, Result
from upslope.studies.execution.local_ray import LocalRay
from upslope.studies.execution.pool import Pool
from upslope.studies.saving.identity import Identity
from upslope.studies.saving.study_folder import StudyFolder

MOST_SEEDS = 1_000

type OnRun = Callable[[Result], object]


class Study:
    def __init__(self, engine: Engine, folder: StudyFolder | None, progress: Progress, on_run: OnRun | None) -> None:
        self.engine = engine
        self.folder = folder
        self.progress = progress
        self.on_run = on_run
        self.expected = 0  # runs in all, for the progress bar
        self.done = self.reused = self._failed = 0
        self._shown_a_trace = False

    def run(self, jobs: list[Job]) -> list[Result]:
        """The results, in the jobs' order."""
        found = {}
        if self.folder:
            found = {job.key: result for job in jobs if (result := self.folder.find(job))}
        self.reused += len(found)
        for result in found.values():
            self._count(result)
        self._show()
        for result in self.engine.run([job for job in jobs if job.key not in found]):
            found[result.key] = result
            if self.folder:
                self.folder.keep(result)
            self._count(result)
            self._show()
            if self.on_run:
                self.on_run(result)
        return [found[job.key] for job in jobs]

    def _count(self, result: Result) -> None:
        self.done += 1
        if result.error is not None:
            self._failed += 1
            self.progress.say(f"{result.agent} on {result.env}, seed {result.seed}, failed. {result.error}")
            if result.trace and not self._shown_a_trace:
                self.progress.say(result.trace)
                self._shown_a_trace = True

    def _show(self) -> None:
        counts = [(self.reused, "from before"), (self._failed, "failed")]
        text = ", ".join([f"{self.done}/{self.expected} runs", *(f"{count} {what}" for count, what in counts if count)])
        self.progress.show(self.done, self.expected, text)


@contextmanager
def studying(
    identity: Identity,
    extent: list[int],
    out: str | os.PathLike[str] | None,
    cores: int | None,
    ray: str | None,
    progress: bool,
    on_run: OnRun | None,
) -> Iterator[Study]:
    if cores is not None and ray not in (None, "local"):
        raise UpslopeError("cores is for this machine. On a Ray cluster a study uses every CPU that is free.")
    cores = checks.whole(1, 1_024)("cores", machine.cores() if cores is None else cores)
    with ExitStack() as stack:
        folder = None if out is None else StudyFolder(Path(out).expanduser(), identity, extent)
        if folder:
            stack.callback(folder.release)
        engine = _engine(cores, ray)
        stack.callback(engine.close)
        shown = Progress(progress)
        stack.callback(shown.close)
        yield Study(engine, folder, shown, on_run)


def _engine(cores: int, ray: str | None) -> Engine:
    if ray is None:
        return Pool(cores)
    if not isinstance(ray, str):
        raise UpslopeError(f'ray must be "local", "auto" or a cluster\'s address, not {ray!r}.')
    if not importlib.util.find_spec("ray"):
        raise UpslopeError("Running on Ray needs a package that is missing: pip install ray")
    if ray == "local":
        return LocalRay(cores)
    from upslope.studies.execution.cluster import Cluster

    return Cluster.at(ray)
