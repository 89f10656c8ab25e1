"""How well a learnt plant foretells steps that it never learnt from, and whether it can support a controller."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.models.tracking import signals_called
from upslope.models.trips import NEVER

if TYPE_CHECKING:
    from upslope.studies.results.charts import NotebookFigure

LEVEL = 0.9  # of a band
SHOWN_AHEAD = (1, 10, 50)  # steps


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Printing it gives a summary."""

    name: str
    readings: tuple[str, ...]  # the labels of those that the model foretells
    actions: tuple[str, ...]
    dt: float | None
    steps: int  # of the log that were used
    dead_time: int | None  # in steps, if the log shows it
    measured: NumpyArray  # [held-out starts, steps ahead, readings], from 0 steps ahead
    foretold: NumpyArray  # the same, from the logged actions alone
    step_responses: NumpyArray  # [members, actions, steps, readings], for each unit of an action's step
    trips: NumpyArray  # [below and above, readings]: the levels at which an episode ends, or ±NEVER
    doubts: tuple[str, ...]  # reasons not to trust a controller that is trained on it

    @property
    def explained(self) -> NumpyArray:
        """[steps ahead, readings]: 1 less the forecast's squared error over that of assuming no change."""
        error, change = (((self.measured - guess) ** 2).mean(0) for guess in (self.foretold, self.measured[:, :1]))
        return 1 - np.divide(error, change, out=np.zeros_like(error), where=change > 0)

    @property
    def band(self) -> NumpyArray:
        """[steps ahead, readings]: what 90% of errors stay within, on the first half of the held-out starts."""
        return np.quantile(np.array_split(abs(self.measured - self.foretold), 2)[0], LEVEL, axis=0)

    @property
    def coverage(self) -> float:
        """The share of errors in the second half that stay within that band."""
        return float((np.array_split(abs(self.measured - self.foretold), 2)[1] <= self.band)[:, 1:].mean())

    def picture(self) -> NotebookFigure:
        """A Matplotlib figure of forecasts beside the log, and of the step responses."""
        from upslope.models import picture

        return picture.draw(self, LEVEL)

    def __repr__(self) -> str:
        ahead = sorted({min(steps, len(self.explained) - 1) for steps in SHOWN_AHEAD})
        lines = [f"A model of {self.name}, from {self.steps:,} steps{f' of {self.dt:g}' if self.dt else ''}."]
        if self.dead_time:
            as_time = f" ({self.dead_time * self.dt:g})" if self.dt else ""
            lines.append(f"Dead time: about {self.dead_time} steps{as_time}.")
        for side, levels in zip(("below", "above"), self.trips, strict=True):
            named = zip(signals_called(self.readings), levels, strict=True)
            lines += [
                f"It trips when {one.name} goes {side} about {level:.4g}." for one, level in named if abs(level) < NEVER
            ]
        lines.append(f"The share of each change that it foretells, {', '.join(map(str, ahead))} steps ahead:")
        for signal, shares in zip(signals_called(self.readings), self.explained[ahead].T, strict=True):
            lines.append(f"  {signal.name}: {', '.join(f'{max(share, 0):.0%}' for share in shares)}")
        lines.append(f"Its {LEVEL:.0%} bands hold {self.coverage:.0%} of further rows.")
        return "\n".join([*lines, *(f"Doubt: {doubt}" for doubt in self.doubts)])
