"""What a comparison found: each agent's score, and which pairs of agents the seeds can separate."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from upslope.common.arrays import Array
from upslope.studies.results import report
from upslope.studies.results import statistics
from upslope.studies.entries import Entry
from upslope.studies.execution.jobs import Result
from upslope.studies.results.tables import ResultTable
from upslope.studies.results.tables import interval
from upslope.studies.results.tables import marked
from upslope.studies.results.tables import number
from upslope.studies.results.tables import write_csv
from upslope.studies.saving.study_folder import policy_file
from upslope.studies.saving.study_folder import write_text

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


@dataclass(frozen=True, repr=False)
class Comparison:
    """Print it for the tables. In a notebook it shows as the report."""

    runs: list[Result]
    scores: list[Score]
    pairs: list[Pair]
    notes: list[str]
    settings: dict[str, dict[str, dict[str, Any]]]  # by environment, then agent

    @classmethod
    def of(cls, entries: list[Entry], runs: list[Result], episodes: int) -> "Comparison":
        settings: dict[str, dict[str, dict[str, Any]]] = {}
        for entry in entries:
            settings.setdefault(entry.env, {})[entry.agent] = entry.settings
        envs, agents = list(settings), list(settings[entries[0].env])
        ranks = np.array([[[run.rank for run in _of(runs, env, agent)] for env in envs] for agent in agents])
        groups: dict[str | None, Array] = {env: ranks[:, [i]] for i, env in enumerate(envs)}
        if len(envs) > 1:
            groups = {None: statistics.normalised(ranks)} | groups
        scores = [
            Score(
                env, agent, *statistics.iqm_estimate(own), own.size, int(np.isinf(own).sum()), _capped(runs, env, agent)
            )
            for env, group in groups.items()
            for agent, own in zip(agents, group, strict=True)
        ]
        pairs = [
            pair for env, group in groups.items() for pair in _pairs(runs, env, dict(zip(agents, group, strict=True)))
        ]
        return cls(runs, scores, pairs, [*_notes(ranks, episodes), *_caveats(runs, episodes)], settings)

    def runs_of(self, env: str, agent: str) -> list[Result]:
        return _of(self.runs, env, agent)

    def sheets(self, env: str | None) -> list[ResultTable]:
        """The tables for one environment, or for all together."""
        scores = [
            (
                one.agent,
                marked(number(one.iqm), one.capped),
                interval(one.low, one.high),
                str(one.runs),
                str(one.failed),
            )
            for one in self.scores
            if one.env == env
        ]
        pairs = [
            (one.verdict, f"{one.probability:.2f}", interval(one.low, one.high, ".2f"), f"{one.p_value:.2g}")
            for one in self.pairs
            if one.env == env
        ]
        return [
            ResultTable(("agent", "IQM return" if env else "IQM, normalised", "95% interval", "runs", "failed"), scores),
            *[ResultTable(("verdict", "P(first beats second)", "95% interval", "p"), pairs)] * bool(pairs),
        ]

    @property
    def titles(self) -> dict[str | None, str]:
        return {one.env: one.env or "All environments" for one in self.scores}

    def __repr__(self) -> str:
        sections = [f"{title}\n" + "\n\n".join(map(str, self.sheets(env))) for env, title in self.titles.items()]
        return "\n\n".join([*sections, "\n".join(self.notes)])

    def _repr_html_(self) -> str:
        return report.fragment(self)

    def data(self) -> dict[str, Any]:
        """For JSON, which has no infinity or NaN: those become None."""
        runs = [
            {"env": run.env, "agent": run.agent, "seed": run.seed, "score": run.score, "error": run.error}
            | {"steps": run.curve[-1][0] if run.curve else None, "seconds": run.curve[-1][1] if run.curve else None}
            | {"policy": None if run.error else policy_file(run), "episodes": run.episodes, "capped": run.capped}
            for run in self.runs
        ]
        return {
            "scores": [_finite(vars(one)) for one in self.scores],
            "pairs": [_finite(vars(one)) | {"verdict": one.verdict} for one in self.pairs],
            "runs": runs,
            "failed": sum(run.error is not None for run in self.runs),
            "notes": self.notes,
        }

    def write(self, folder: Path, title: str = "Comparison", more: str = "") -> None:
        data = self.data()
        data["curves"] = [
            {"env": run.env, "agent": run.agent, "seed": run.seed, "step": step, "seconds": seconds, "return": value}
            | {"capped": None if run.version == 1 else step in run.capped_steps}
            for run in self.runs
            for step, seconds, value in run.curve
        ]
        for name in ("scores", "pairs", "runs", "curves"):
            write_csv(folder / f"{name}.csv", data[name])
        write_text(folder / REPORT_FILE, report.page(title, report.fragment(self, more)))


def _of(runs: list[Result], env: str, agent: str) -> list[Result]:
    return [run for run in runs if (run.env, run.agent) == (env, agent)]


def _capped(runs: list[Result], env: str | None, *agents: str) -> int:
    return sum(bool(run.capped) for run in runs if env in (None, run.env) and run.agent in agents)


def _pairs(runs: list[Result], env: str | None, scores: dict[str, Array]) -> Iterator[Pair]:
    names = list(itertools.combinations(scores, 2))
    p_values = statistics.holm([statistics.p_value(scores[one], scores[other]) for one, other in names])
    for (one, other), p_value in zip(names, p_values, strict=True):
        chance, low, high = statistics.improvement(scores[one], scores[other])
        if chance < 0.5:
            one, other, chance, low, high = other, one, 1 - chance, 1 - high, 1 - low
        yield Pair(
            env, one, other, chance, low, high, p_value, p_value < statistics.LEVEL, _capped(runs, env, one, other)
        )


def _notes(ranks: Array, episodes: int) -> Iterator[str]:
    agents, envs, seeds = ranks.shape
    yield f"A run's score is its final policy's mean return over {episodes:,} episodes."
    if envs > 1:
        yield "Normalised scores put each environment's worst finished run at 0, and its best at 1."
    if failed := int(np.isinf(ranks).sum()):
        yield f"{failed:,} of {ranks.size:,} runs failed. A failed run ranks below every finished one."
    if agents > 1:
        pairs = math.comb(agents, 2)
        needed = next(n for n in itertools.count(1) if pairs * statistics.least_p_value(1, n) < statistics.LEVEL)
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


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    return {key: None if isinstance(item, float) and not math.isfinite(item) else item for key, item in row.items()}
