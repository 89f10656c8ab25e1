"""What a search found, and how it fared on fresh seeds."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from upslope.agents.base import Agent
from upslope.studies.entries import Entry
from upslope.studies.results.comparison import Comparison
from upslope.studies.results.tables import ResultTable, marked, write_csv
from upslope.studies.saving.study_folder import write_text

TUNED = "tuned"
DEFAULTS = "defaults"
CONFIG_FILE = "best.toml"
TRIALS_FILE = "trials.csv"
SET_BY_THE_STUDY = ("seed", "log_every", "eval_every")


@dataclass
class Trial:
    number: int
    changes: dict[str, Any]
    scores: list[float] = field(default_factory=list)  # one for each seed that it finished
    state: str = "running"  # and then complete, pruned or failed
    error: str | None = None
    capped: int = 0  # scores that include an episode that was cut off

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    def row(self) -> dict[str, Any]:
        mean = None if self.state == "failed" else self.mean
        about = {"trial": self.number, "state": self.state, "seeds": len(self.scores), "mean": mean}
        return about | self.changes | {"capped": self.capped}


@dataclass(frozen=True, repr=False)
class Tuned:
    """What `tune` returns. Print it for the winner and its check."""

    agent: Agent  # the winner, to give to `train`
    settings: dict[str, Any]  # the same with its budget, as best.toml has them
    env_args: dict[str, Any]
    best: Trial  # its score is flattered by having been chosen: believe the check
    trials: list[Trial]
    check: Comparison  # of the winner and the defaults, on fresh seeds

    @classmethod
    def of(cls, winner: Entry, best: Trial, trials: list[Trial], check: Comparison) -> Tuned:
        settings = {name: value for name, value in winner.plan.settings().items() if name not in SET_BY_THE_STUDY}
        return cls(winner.plan.agent, settings, winner.env_bundle.label["args"], best, trials, check)

    @property
    def improved(self) -> bool:
        """Whether the fresh seeds show the winner to be better than the defaults."""
        return self.check.pairs[0].separated and self.check.pairs[0].agent == TUNED

    @property
    def verdict(self) -> str:
        capped = self.check.pairs[0].capped or any(trial.capped for trial in self.trials)
        return self._outcome + (" Some scores are of episodes that were cut off unfinished." if capped else "")

    @property
    def _outcome(self) -> str:
        if self.improved:
            return "On fresh seeds the tuned settings are better than the defaults."
        if self.check.pairs[0].separated:
            return "On fresh seeds the defaults are better than the tuned settings. Keep the defaults."
        return "Fresh seeds cannot separate the tuned settings from the defaults."

    def __repr__(self) -> str:
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed"))
        changes = " ".join(f"{name}={value}" for name, value in self.best.changes.items())
        return f"Trials: {counts}. The best: {changes}\n\n{self.check}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        return self.check.html(self._trials_html())

    def _trials_html(self) -> str:
        rows = [trial.row() for trial in self.trials]
        for row in rows:
            if (capped := row.pop("capped")) and row["mean"] is not None:
                row["mean"] = marked(f"{row['mean']:.5g}", capped)
        cells = [[f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows]
        heading = f"<h2>Trials</h2><p>The best was trial {self.best.number}. {self.verdict}</p>"
        return heading + ResultTable(tuple(rows[0]), cells).html()

    def data(self) -> dict[str, Any]:
        found = {"settings": self.settings, "changes": self.best.changes, "improved": self.improved}
        trials = [trial.row() | {"error": trial.error} for trial in self.trials]
        return found | {"verdict": self.verdict, "trials": trials, "check": self.check.data()}

    def write(self, folder: Path) -> None:
        config = self.settings | ({"env_args": self.env_args} if self.env_args else {})
        write_text(folder / CONFIG_FILE, f"# {self.verdict}\n{tomli_w.dumps(config)}")
        write_csv(folder / TRIALS_FILE, self.data()["trials"])
        self.check.write(folder, "Tuning", self._trials_html())
