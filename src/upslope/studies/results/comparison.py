"""What a comparison found: each agent's score, and which pairs of agents the seeds can separate."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.reports.numbers import finite
from upslope.studies.entries import Entry
from upslope.studies.execution.jobs import BASELINE, Result
from upslope.studies.results import report, statistics
from upslope.studies.results.tables import ResultTable, interval, marked, number, write_csv
from upslope.studies.saving.study_folder import policy_file, write_text

REPORT_FILE = "report.html"
FEW_SEEDS = 5  # below this, even the range of the runs often misses the truth


@dataclass(frozen=True)
class Score:
    env: str | None  # None for all environments together, in normalised units
    agent: str
    iqm: float  # minus infinity if over a quarter of the runs failed
    low: float
    high: float
    runs: int
    failed: int
    capped: int  # runs whose score includes an episode that was cut off

    def cells(self) -> tuple[str, ...]:
        iqm = marked(number(self.iqm), self.capped)
        return self.agent, iqm, interval(self.low, self.high), str(self.runs), str(self.failed)


@dataclass(frozen=True)
class Pair:
    env: str | None
    agent: str  # the one that is ahead
    other: str
    probability: float  # that a run of `agent` beats a run of `other`
    low: float
    high: float
    p_value: float  # corrected for the number of pairs on this environment
    separated: bool
    capped: int  # runs of either whose score includes an episode that was cut off

    @property
    def verdict(self) -> str:
        if self.separated:
            return marked(f"{self.agent} is better than {self.other}", self.capped)
        return marked(f"these seeds cannot separate {self.agent} and {self.other}", self.capped)

    def cells(self) -> tuple[str, ...]:
        return self.verdict, f"{self.probability:.2f}", interval(self.low, self.high, ".2f"), f"{self.p_value:.2g}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Print it for the tables. In a notebook it shows as the report."""

    runs: list[Result]
    scores: list[Score]
    pairs: list[Pair]
    notes: list[str]
    settings: dict[str, dict[str, dict[str, Any]]]  # by environment, then agent

    @classmethod
    def of(cls, entries: list[Entry], runs: list[Result], episodes: int) -> Comparison:
        settings: dict[str, dict[str, dict[str, Any]]] = {}
        for entry in entries:
            settings.setdefault(entry.env, {})[entry.agent] = entry.settings
        envs = list(settings)
        if any(run.is_baseline for run in runs):
            settings = {env: by_agent | {BASELINE: {}} for env, by_agent in settings.items()}
        agents = list(settings[envs[0]])
        ranks = np.array([[[run.rank for run in _runs_of(runs, env, agent)] for env in envs] for agent in agents])
        groups: dict[str | None, NumpyArray] = {env: ranks[:, [i]] for i, env in enumerate(envs)}
        if len(envs) > 1:
            groups = {None: statistics.normalised(ranks)} | groups
        scores: list[Score] = []
        pairs: list[Pair] = []
        for env, group in groups.items():
            by_agent = dict(zip(agents, group, strict=True))
            scores += [_score(runs, env, agent, own) for agent, own in by_agent.items()]
            pairs += _pairs(runs, env, by_agent)
        return cls(runs, scores, pairs, [*_notes(ranks, episodes), *_caveats(runs, episodes)], settings)

    def runs_of(self, env: str, agent: str) -> list[Result]:
        return _runs_of(self.runs, env, agent)

    def tables(self, env: str | None) -> list[ResultTable]:
        """For one environment, or for all together."""
        header = ("agent", "IQM return" if env else "IQM, normalised", "95% interval", "runs", "failed")
        tables = [ResultTable(header, [score.cells() for score in self.scores if score.env == env])]
        if pairs := [pair.cells() for pair in self.pairs if pair.env == env]:
            tables.append(ResultTable(("verdict", "P(first beats second)", "95% interval", "p"), pairs))
        return tables

    @property
    def titles(self) -> dict[str | None, str]:
        return {one.env: one.env or "All environments" for one in self.scores}

    def __repr__(self) -> str:
        sections = [f"{title}\n" + "\n\n".join(map(str, self.tables(env))) for env, title in self.titles.items()]
        return "\n\n".join([*sections, "\n".join(self.notes)])

    def html(self, more: str = "") -> str:
        """The body of the report. `more` is HTML to go after the results."""
        sections = []
        for env, title in self.titles.items():
            settings = self.settings[env] if env else {}
            runs = {agent: _runs_of(self.runs, env, agent) for agent in settings}
            sections.append(report.Section(title, self.tables(env), runs, settings))
        return report.fragment(self.notes, sections, [run for run in self.runs if run.error is not None], more)

    def _repr_html_(self) -> str:
        return self.html()

    def data(self) -> dict[str, Any]:
        """For JSON, which has no infinity or NaN: those become None."""
        return {
            "scores": [finite(vars(score)) for score in self.scores],
            "pairs": [finite(vars(pair)) | {"verdict": pair.verdict} for pair in self.pairs],
            "runs": [_run_row(run) for run in self.runs],
            "failed": sum(run.error is not None for run in self.runs),
            "notes": self.notes,
        }

    def write(self, folder: Path, title: str = "Comparison", more: str = "") -> None:
        data = self.data()
        data["curves"] = [row for run in self.runs for row in _curve_rows(run)]
        for name in ("scores", "pairs", "runs", "curves"):
            write_csv(folder / f"{name}.csv", data[name])
        write_text(folder / REPORT_FILE, report.page(title, self.html(more)))


def _run_row(run: Result) -> dict[str, Any]:
    steps, seconds, _ = run.curve[-1] if run.curve else (None, None, None)
    return {
        "env": run.env,
        "agent": run.agent,
        "seed": run.seed,
        "score": run.score,
        "error": run.error,
        "steps": steps,
        "seconds": seconds,
        "policy": None if run.error or run.is_baseline else policy_file(run),
        "episodes": run.episodes,
        "capped": run.capped,
    }


def _curve_rows(run: Result) -> Iterator[dict[str, Any]]:
    about = {"env": run.env, "agent": run.agent, "seed": run.seed}
    for step, seconds, value in run.curve:
        capped = None if run.version == 1 else step in run.capped_steps
        yield about | {"step": step, "seconds": seconds, "return": value, "capped": capped}


def _runs_of(runs: list[Result], env: str | None, agent: str) -> list[Result]:
    return [run for run in runs if run.env == env and run.agent == agent]


def _score(runs: list[Result], env: str | None, agent: str, scores: NumpyArray) -> Score:
    iqm, low, high = map(float, statistics.iqm_estimate(scores))
    return Score(env, agent, iqm, low, high, scores.size, int(np.isinf(scores).sum()), _capped(runs, env, agent))


def _capped(runs: list[Result], env: str | None, *agents: str) -> int:
    return sum(bool(run.capped) for run in runs if env in (None, run.env) and run.agent in agents)


def _pairs(runs: list[Result], env: str | None, scores: dict[str, NumpyArray]) -> Iterator[Pair]:
    names = list(itertools.combinations(scores, 2))
    p_values = statistics.holm([statistics.p_value(scores[one], scores[other]) for one, other in names])
    for (one, other), p_value in zip(names, p_values, strict=True):
        chance, low, high = map(float, statistics.improvement(scores[one], scores[other]))
        if chance < 0.5:
            one, other = other, one
            chance, low, high = 1 - chance, 1 - high, 1 - low
        separated = p_value < statistics.LEVEL
        yield Pair(env, one, other, chance, low, high, p_value, separated, _capped(runs, env, one, other))


def _notes(ranks: NumpyArray, episodes: int) -> Iterator[str]:
    agents, envs, seeds = ranks.shape
    yield f"A run's score is its final policy's mean return over {episodes:,} episodes."
    if envs > 1:
        yield "Normalised scores put each environment's worst finished run at 0, and its best at 1."
    if failed := int(np.isinf(ranks).sum()):
        yield f"{failed:,} of {ranks.size:,} runs failed. A failed run ranks below every finished one."
    if agents > 1:
        pairs = math.comb(agents, 2)
        needed = next(n for n in itertools.count(1) if pairs * statistics.least_p_value(n) < statistics.LEVEL)
        if seeds < needed:
            yield f"Too few seeds: separating {agents} agents on one environment takes at least {needed}."
    if 1 < seeds < FEW_SEEDS:
        yield f"With only {seeds} seeds, the intervals miss the truth more often than 1 time in 20."


def _caveats(runs: list[Result], episodes: int) -> Iterator[str]:
    if capped := sum(bool(run.capped) for run in runs):
        yield (
            f"In {capped:,} of {len(runs):,} runs an episode was cut off unfinished, so the scores marked (cut off) "
            f"are not whole returns. Train for longer than an episode, or give the task a time limit."
        )
    if fewer := [run.episodes for run in runs if run.episodes and run.episodes < episodes]:
        yield f"Where no training episode ended, a run was scored on fewer episodes: as few as {min(fewer):,}."
    earlier = sum(run.version == 1 for run in runs)
    if earlier:
        yield (
            f"{earlier:,} of {len(runs):,} runs are from an earlier upslope, whose agents may learn differently, and "
            f"which cut episodes with no time limit off at 10,000 steps unmarked. A new folder would repeat them."
        )
