"""One run of a study: what a worker is sent, what it does, and what comes back."""

import dataclasses
import functools
import hashlib
import json
import math
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax

from upslope.envs.loading.source import Source, is_compiled
from upslope.errors import DivergenceError, UpslopeError
from upslope.evaluation.evaluation import score, seems_endless
from upslope.policy.policy import Policy
from upslope.storage.files import FORMAT_VERSION
from upslope.storage.names import stored_as
from upslope.studies.code import data_files
from upslope.studies.code.bundle import CodeBundle, EnvBundle
from upslope.training.api import train
from upslope.training.settings.plan import CHECKS, Plan

BASELINE = "baseline"  # in the place of an agent's label
ATTEMPTS = 3  # at a run whose worker dies
ENDLESS_SHARE = 0.2  # of the budget: past so many steps, the score of a task that seems endless begins no new episode


@dataclass(frozen=True)
class Job:
    env: str  # as the study calls them
    agent: str
    seed: int
    episodes: int
    env_bundle: EnvBundle
    plan_bundle: CodeBundle
    changes: Mapping[str, Any]  # what a trial of a search changes in the agent's settings
    baseline: CodeBundle | None = None
    x64: bool = field(default_factory=lambda: jax.config.values["jax_enable_x64"])

    @functools.cached_property
    def key(self) -> str:
        """Tells it from the other runs of its study."""
        plain = {name: value for name, value in self.changes.items() if not callable(value)}
        text = json.dumps([self.env, self.agent, self.seed, self.x64, plain, self.plan_bundle.digest], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:20]


@stored_as(
    *("env", "agent", "seed", "key", "score", "episodes", "capped", "curve", "capped_steps"),
    *("error", "trace", "diverged", "inputs", "version", "policy"),
)
@dataclass
class Result:
    """One run. If it failed it has an `error`, and neither a score nor a policy."""

    env: str
    agent: str
    seed: int
    key: str  # names its files in the study's folder; a baseline has none
    score: float | None = None  # the final policy's mean return
    episodes: int | None = None  # behind the score; format 1 did not keep this or the next
    capped: int | None = None  # how many of them were cut off before they ended
    curve: list[tuple[int, float, float]] = field(default_factory=list, repr=False)  # steps, seconds and return
    capped_steps: list[int] = field(default_factory=list, repr=False)  # the curve's points with a cut-off episode
    error: str | None = None
    trace: str | None = field(default=None, repr=False)
    diverged: bool = field(default=False, repr=False)  # the one failure that is sure to happen again
    inputs: list[str] = field(default_factory=list, repr=False)  # the data files that it read
    version: int = field(default=FORMAT_VERSION, repr=False)  # of the format, when it was run
    policy: Policy | None = field(default=None, repr=False)

    @classmethod
    def of(cls, job: Job, **found: Any) -> Result:
        return cls(job.env, job.agent, job.seed, job.key, **found)

    @classmethod
    def lost(cls, job: Job) -> Result:
        return cls.of(job, error=f"Its worker died {ATTEMPTS} times: it crashed, ran out of memory or was killed.")

    @property
    def is_baseline(self) -> bool:
        return not self.key

    @property
    def rank(self) -> float:
        """The score, by which a failed run comes below every other."""
        return -math.inf if self.score is None else self.score


class Engine(Protocol):
    """Where jobs run: `Pool` on this machine, or `Cluster` or `LocalRay` on Ray."""

    cores: int

    def run(self, jobs: list[Job]) -> Iterator[Result]:
        """One result for each job, in the order that they finish."""

    def close(self) -> None: ...


def perform(job: Job) -> Result:
    """Train and score exactly as `upslope.train` and `upslope.evaluate` would."""
    result = Result.of(job)
    watcher = data_files.watcher()
    began = time.time()
    arguments: list[Any] = []
    jax.config.update("jax_enable_x64", job.x64)
    try:
        source = _source(job.env_bundle)
        arguments += source.env_args.values()
        plan: Plan = job.plan_bundle.open()
        settings = {name: getattr(plan, name) for name in CHECKS} | {"seed": job.seed}
        baseline = job.baseline.open() if job.baseline else None
        with _stopwatch() as seconds:

            def record(row: dict[str, Any]) -> None:
                if row["eval_return"] is not None:
                    result.curve.append((row["step"], round(seconds(), 3), row["eval_return"]))
                if row["eval_capped"]:
                    result.capped_steps.append(row["step"])

            run = train(source, plan.agent, settings=settings, baseline=baseline, on_metrics=record, progress=False)
        with source.varying(plan.vary).opened() as env:
            # Fewer episodes, and not shorter ones: another run of the study may be one that learnt to end them.
            allowance = ENDLESS_SHARE * plan.steps if seems_endless(run.policy, env) else math.inf
            found = score(run.policy, env, job.episodes, job.seed, allowance=allowance)
        result.score = found.mean
        result.episodes = len(found.returns)
        result.capped = found.capped
        result.policy = run.policy
        result.policy.baseline = None  # the user's code stays here
        result.policy.origin = dataclasses.replace(run.policy.origin, env=run.policy.origin.env | job.env_bundle.label)
    except (Exception, SystemExit) as error:  # an environment that calls sys.exit fails its run, and not the study
        error.__notes__ = []  # they say how to resume the run, which stays in this worker
        explained = isinstance(error, UpslopeError)
        result.error = str(error) if explained else f"{type(error).__name__}: {error}"
        result.trace = None if explained else "".join(traceback.format_exception(error)).rstrip()
        result.diverged = isinstance(error, DivergenceError)
    result.inputs = watcher.inputs(arguments, began)
    return result


_file_sources: dict[str, Source] = {}


def _source(packed: EnvBundle) -> Source:
    """Each run gets a fresh copy, except that importing a compiled environment's file again would recompile it."""
    if kept := _file_sources.get(packed.bundle.digest):
        return kept
    source = packed.open()
    if packed.file:
        with source.opened() as env:
            if is_compiled(env):
                _file_sources[packed.bundle.digest] = source
    return source


@contextmanager
def _stopwatch() -> Iterator[Callable[[], float]]:
    """Seconds so far, less those spent compiling, which only a worker's first run of each kind pays."""
    began = time.time()
    spans: list[tuple[float, float]] = []

    def note(event: str, start_time: float, end_time: float, **details: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            while spans and spans[-1][0] >= start_time:  # those nested within this one
                spans.pop()
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    try:
        yield lambda: time.time() - began - sum(end - start for start, end in spans)
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)
