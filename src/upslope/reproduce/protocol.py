"""What the three experiments share: running a benchmark's series over many seeds, tuning them, and the tables."""

import threading
import time
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from upslope.common.arrays import NumpyArray
from upslope.reports.progress import Progress
from upslope.storage.files import append_rows
from upslope.studies.many import Member, train_many
from upslope.training.settings.plan import make_plan

# Results are reported on seeds from 0, so never on these.
TUNING_SEEDS = range(1000, 1003)
PLAY_OFF_SEEDS = range(1003, 1015)  # for the finalists of a sweep with several rounds
FINALISTS = 3  # from each round
CANDIDATES = 24  # in a round, for every series of every benchmark

type Settings = dict[str, Any]
"""An agent's name under "agent", and its settings."""

type Results = dict[str, list[Member]]
"""The runs of each series."""


class Benchmark(NamedTuple):
    """An environment and a budget: one plot of a figure. A series is one agent's line in it."""

    key: str  # as in curves.csv and tuned.toml
    title: str
    env: str
    steps: int
    evaluations: int
    episodes: int = 1
    env_args: dict[str, Any] | None = None


def tuned(benchmark: Benchmark) -> dict[str, Settings]:
    """The winners of the last sweep, by series."""
    return tomllib.loads(Path(__file__).with_name("tuned.toml").read_text(encoding="utf-8"))[benchmark.key]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> NumpyArray:
    """One value for each candidate, evenly spread and shuffled, so that a sweep is a Latin hypercube."""
    return np.array([float(f"{value:.2g}") for value in rng.permutation(np.geomspace(low, high, CANDIDATES))])


def around(base: Settings, names: Iterable[str], factor: float, seed: int = 0) -> list[Settings]:
    """`base`, and candidates whose named settings are within `factor` of its own."""
    rng = np.random.default_rng(seed)
    columns = {name: log_uniform(rng, base[name] / factor, base[name] * factor).tolist() for name in names}
    return [base, *(base | {name: column[i] for name, column in columns.items()} for i in range(1, CANDIDATES))]


class Lab:
    """Runs benchmarks, and writes their numbers into a folder as they come."""

    def __init__(self, out: Path, progress: bool) -> None:
        self.out = out
        self.progress = progress
        self.summary: list[dict[str, Any]] = []
        self._used: dict[str, dict[str, Settings]] = {}

    def train(self, benchmark: Benchmark, series: dict[str, Settings], runs: int) -> Results:
        members = self._train(benchmark, series.values(), range(runs))
        results = {name: members[i * runs : (i + 1) * runs] for i, name in enumerate(series)}
        self._used[benchmark.key] = {name: {**option, "steps": benchmark.steps} for name, option in series.items()}
        (self.out / "settings.toml").write_text(tomli_w.dumps(self._used), encoding="utf-8")
        rows = [
            {"task": benchmark.key, "series": name, "seed": run.seed, "step": step, "return": value, "length": length}
            for name, runs_of_series in results.items()
            for run in runs_of_series
            for step, value, length in zip(run.steps, run.returns, run.lengths, strict=True)
        ]
        self.append("curves.csv", rows)
        return results

    def sweep(
        self, benchmark: Benchmark, candidates: dict[str, list[Settings]], rounds: int = 1
    ) -> dict[str, Settings]:
        """Each series' best candidate on the tuning seeds. Each further round searches around the best so far."""
        best = {}
        for name, options in candidates.items():
            swept = [key for key, value in options[0].items() if isinstance(value, float) and value != options[1][key]]
            finalists = self._ranked(benchmark, name, options, TUNING_SEEDS)[:FINALISTS]
            for done in range(1, rounds):
                nearby = around(finalists[0], swept, 2.5, seed=done)
                finalists = self._ranked(benchmark, name, nearby, TUNING_SEEDS)[:FINALISTS] + finalists
            # Refining drifts to the edge of stability, where three seeds can be lucky.
            if rounds > 1:
                finalists = self._ranked(benchmark, name, finalists, PLAY_OFF_SEEDS)
            best[name] = finalists[0]
        return best

    def _ranked(self, benchmark: Benchmark, name: str, options: list[Settings], seeds: range) -> list[Settings]:
        """By the mean return over the second half of the curve. One run that diverges rules a candidate out."""
        members = self._train(benchmark, options, seeds)
        late = np.array([run.returns[len(run.returns) // 2 :].mean() for run in members]).reshape(len(options), -1)
        scores = np.nan_to_num(late.mean(1), nan=-np.inf)
        diverged = np.isnan(late).sum(1)
        rows = [
            {"task": benchmark.key, "series": name, "settings": option, "score": score, "diverged": count}
            for option, score, count in zip(options, scores, diverged, strict=True)
        ]
        self.append("sweep.csv", rows)
        return [options[i] for i in np.argsort(-scores, kind="stable")]

    def summarise(self, benchmark: Benchmark, series: str, **results: Any) -> None:
        self.summary.append({"task": benchmark.key, "series": series, **results})
        self.append("summary.csv", self.summary[-1:])

    def append(self, name: str, rows: list[dict[str, Any]]) -> None:
        append_rows(self.out / name, rows)

    def _train(self, benchmark: Benchmark, options: Iterable[Settings], seeds: Iterable[int]) -> list[Member]:
        members = [(make_plan(None, option).agent, seed) for option in options for seed in seeds]
        lock = threading.Lock()
        began = time.perf_counter()
        done = 0
        shown = Progress(self.progress)
        shown.say(f"{benchmark.title}: {len(members):,} runs of {benchmark.steps:,} steps")

        def count(steps: int) -> None:
            nonlocal done
            with lock:
                done += steps
                shown.update(done, len(members) * benchmark.steps, done / (time.perf_counter() - began), None)

        try:
            return train_many(
                benchmark.env,
                members,
                steps=benchmark.steps,
                evaluations=benchmark.evaluations,
                episodes=benchmark.episodes,
                env_args=benchmark.env_args,
                on_progress=count,
            )
        finally:
            shown.close()


def finals(members: list[Member], field: str = "returns") -> NumpyArray:
    """The last evaluation of each run that did not diverge."""
    return np.array([getattr(run, field)[-1] for run in members if run.diverged_at is None])


def centre(values: NumpyArray, statistic: Any = np.mean) -> float | None:
    return float(statistic(values)) if len(values) else None
