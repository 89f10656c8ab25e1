"""What `simulate` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from upslope.common import checks
from upslope.evaluation.verdict import Verdict
from upslope.simulation import picture
from upslope.simulation.figures import Response
from upslope.simulation.margins import Margin, Margins
from upslope.simulation.sweeps import Sweep
from upslope.simulation.table import Figure, Loops, Responses
from upslope.studies.results.charts import NotebookFigure


class Coverage(NamedTuple):
    """One reading under the policy, in every episode that was played, beside what training saw."""

    signal: str
    trained: tuple[float, float]
    seen: tuple[float, float]
    outside: float  # the share of steps


@dataclass(frozen=True, repr=False)
class Simulation:
    """What `simulate` returns. Printing it gives the table and the verdict."""

    responses: Responses
    figures: list[Figure]
    verdict: Verdict | None  # with a baseline
    sweeps: list[Sweep]  # with `vary`
    margins: dict[str, Margins]  # for each controller, if they were tried
    trained_ranges: dict[str, tuple[float, float]]  # the policy's
    loops: Loops

    @property
    def beats_baseline(self) -> bool | None:
        """None where the evidence cannot tell, or there is no baseline."""
        return self.verdict.beats_baseline if self.verdict else None

    @property
    def coverage(self) -> list[Coverage]:
        readings, found = np.concatenate([one.readings for one in self.every_episode("policy")]), []
        for signal, values in zip(self.loops.about.readings, readings.T.astype(np.float32), strict=True):
            if signal.name in self.trained_ranges:
                low, high = self.trained_ranges[signal.name]
                outside = float(((values < np.float32(low)) | (values > np.float32(high))).mean())
                found.append(Coverage(signal.label, (low, high), (float(values.min()), float(values.max())), outside))
        return found

    def every_episode(self, controller: str) -> list[Response]:
        """With those of the sweeps."""
        swept = (one for sweep in self.sweeps for played in sweep.responses for one in played[controller])
        return [*self.responses[controller], *swept]

    def picture(self, episode: int = 0) -> NotebookFigure:
        """A Matplotlib figure of one episode's responses."""
        episode = checks.whole(0, len(self.responses["policy"]) - 1)("episode", episode)
        return picture.draw({name: all_[episode] for name, all_ in self.responses.items()}, self.loops)

    def margin_rows(self) -> Iterator[list[str]]:
        def text(margin: Margin, prefix: str) -> str:
            return f"{prefix}{margin.stands:g}" + (
                " or more" if margin.fails is None else f", not {prefix}{margin.fails:g}"
            )

        if self.margins:
            yield ["gain that it stands", *(text(one.gain, "×") for one in self.margins.values())]
            yield [
                "extra dead time that it stands [steps]",
                *(text(one.dead_time, "") for one in self.margins.values()),
            ]

    def __repr__(self) -> str:
        rows = [["", *self.responses]]
        rows += [[figure.title, *map(figure.text, figure.values.values())] for figure in self.figures]
        for sweep in self.sweeps:
            for value, (returns, *_) in zip(sweep.values, sweep.figures, strict=True):
                rows.append([f"mean return at {sweep.name}={value}", *map(returns.text, returns.values.values())])
        rows += self.margin_rows()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([title.ljust(first), *map(str.rjust, cells, widths, strict=True)]) for title, *cells in rows]
        return "\n".join([*lines, str(self.verdict)] if self.verdict else lines)
