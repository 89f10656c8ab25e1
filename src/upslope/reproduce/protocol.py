"""What the three experiments share: running a panel's series over many seeds, tuning them, and the tables."""

import threading
import time
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tomli_w

from upslope.common.arrays import Array
from upslope.reports.progress import Progress
from upslope.storage.files import append_rows
from upslope.studies.many import Member, train_many
from upslope.training.settings.plan import make_plan

# Results are reported on seeds from 0, so never on these.
TUNING_SEEDS, PLAY_OFF_SEEDS = range(1000, 1003), range(1003, 1015)
FINALISTS = 3  # from each round
CANDIDATES = 24  # in a round, for every series of every panel

Settings: TypeAlias = dict[str, Any]
"""An agent's name under "agent", and its settings."""

Results: TypeAlias = dict[str, list[Member]]
"""The runs of each series."""


class Panel(NamedTuple):
    key: str  # as in curves.csv and tuned.toml
    title: str
    env: str
    steps: int
    evaluations: int
    episodes: int = 1
    env_args: dict[str, Any] | None = None


def tuned(panel: Panel) -> dict[str, Settings]:
    """The winners of the last sweep, by series."""
    return tomllib.loads(Path(__file__).with_name("tuned.toml").read_text(encoding="utf-8"))[panel.key]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> Array:
    """One value for each candidate, evenly spread and shuffled, so that a sweep is a Latin hypercube."""
    return np.array([float(f"{value:.2g}") for value in rng.permutation(np.geomspace(low, high, CANDIDATES))])


def around(base: Settings, names: Iterable[str], factor: float, seed: int = 0) -> list[Settings]:
    """`base`, and candidates whose named settings are within `factor` of its own."""
    rng = np.random.default_rng(seed)
    columns = {name: log_uniform(rng, base[name] / factor, base[name] * factor).tolist() for name in names}
    return [base, *(base | {name: column[i] for name, column in columns.items()} for i in range(1, CANDIDATES))]


class Lab:
    """Runs panels, and writes their numbers into a folder as they come."""

    def __init__(self, out: Path, progress: bool) -> None:
        self.out, self.progress = out, progress
        self.summary: list[dict[str, Any]] = []
        self._used: dict[str, dict[str, Settings]] = {}

    def train(self, panel: Panel, series: dict[str, Settings], runs: int) -> Results:
        members = self._train(panel, series.values(), range(runs))
        results = {name: members[i * runs : (i + 1) * runs] for i, name in enumerate(series)}
        self._used[panel.key] = {name: {**option, "steps": panel.steps} for name, option in series.items()}
        (self.out / "settings.toml").write_text(tomli_w.dumps(self._used), encoding="utf-8")
        self.append(
            "curves.csv",
            [
                {"task": panel.key, "series": name, "seed": run.seed, "step": step, "return": value, "length": length}
                for name, members in results.items()
                for run in members
                for step, value, length in zip(run.steps, run.returns, run.lengths, strict=True)
            ],
        )
        return results

    def sweep(self, panel: Panel, candidates: dict[str, list[Settings]], rounds: int = 1) -> dict[str, Settings]:
        """Each series' best candidate on the tuning seeds. Each further round searches around the best so far."""
        best = {}
        for name, options in candidates.items():
            swept = [key for key, value in options[0].items() if isinstance(value, float) and value != options[1][key]]
            finalists = self._ranked(panel, name, options, TUNING_SEEDS)[:FINALISTS]
            for done in range(1, rounds):
                nearby = around(finalists[0], swept, 2.5, seed=done)
                finalists = self._ranked(panel, name, nearby, TUNING_SEEDS)[:FINALISTS] + finalists
            # Refining drifts to the edge of stability, where three seeds can be lucky.
            best[name] = self._ranked(panel, name, finalists, PLAY_OFF_SEEDS)[0] if rounds > 1 else finalists[0]
        return best

    def _ranked(self, panel: Panel, name: str, options: list[Settings], seeds: range) -> list[Settings]:
        """By the mean return over the second half of the curve. One run that diverges rules a candidate out."""
        members = self._train(panel, options, seeds)
        late = np.array([run.returns[len(run.returns) // 2 :].mean() for run in members]).reshape(len(options), -1)
        scores, diverged = np.nan_to_num(late.mean(1), nan=-np.inf), np.isnan(late).sum(1)
        rows = [
            {"task": panel.key, "series": name, "settings": option, "score": score, "diverged": count}
            for option, score, count in zip(options, scores, diverged, strict=True)
        ]
        self.append("sweep.csv", rows)
        return [options[i] for i in np.argsort(-scores, kind="stable")]

    def note(self, panel: Panel, series: str, **figures: Any) -> None:
        self.summary.append({"task": panel.key, "series": series, **figures})
        self.append("summary.csv", self.summary[-1:])

    def append(self, name: str, rows: list[dict[str, Any]]) -> None:
        append_rows(self.out / name, rows)

    def _train(self, panel: Panel, options: Iterable[Settings], seeds: Iterable[int]) -> list[Member]:
        members = [(make_plan(None, option).agent, seed) for option in options for seed in seeds]
        shown, lock, began, done = Progress(self.progress), threading.Lock(), time.perf_counter(), 0
        shown.say(f"{panel.title}: {len(members):,} runs of {panel.steps:,} steps")

        def count(steps: int) -> None:
            nonlocal done
            with lock:
                done += steps
                shown.update(done, len(members) * panel.steps, done / (time.perf_counter() - began), None)

        try:
            return train_many(
                panel.env,
                members,
                steps=panel.steps,
                evaluations=panel.evaluations,
                episodes=panel.episodes,
                env_args=panel.env_args,
                on_progress=count,
            )
        finally:
            shown.close()


def finals(members: list[Member], field: str = "returns") -> Array:
    """The last evaluation of each run that did not diverge."""
    return np.array([getattr(run, field)[-1] for run in members if run.diverged_at is None])


def centre(values: Array, statistic: Any = np.mean) -> float | None:
    return float(statistic(values)) if len(values) else None
