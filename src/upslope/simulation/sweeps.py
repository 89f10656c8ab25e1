"""The same episodes again, at each value of one of the environment's arguments."""

from typing import Any, NamedTuple

import numpy as np

from upslope.reports import curve
from upslope.simulation.table import Figure, Loops, Responses
from upslope.studies.results.charts import NotebookFigure, colour

POINTS = 5  # of a range


class Sweep(NamedTuple):
    """The other arguments keep their usual values."""

    name: str
    values: list[Any]
    responses: list[Responses]  # at each value
    figures: list[list[Figure]]  # likewise

    def returns(self, controller: str) -> Any:
        """[values, episodes]."""
        return np.array([[one.rewards.sum() for one in played[controller]] for played in self.responses])

    def worst(self, loops: Loops) -> tuple[int, int]:
        """The policy's worst value and episode: by steps beyond a limit, and then by return."""
        crossings = np.array([loops.crossings(played["policy"]).sum(1) for played in self.responses])
        order = np.lexsort((self.returns("policy").ravel(), -crossings.ravel()))
        return divmod(int(order[0]), crossings.shape[1])

    def picture(self) -> NotebookFigure:
        """Each episode's return, and their mean, at each value."""
        figure = NotebookFigure(figsize=(9, 3), dpi=110, layout="constrained")
        axes = figure.subplots()
        are_numbers = all(isinstance(value, int | float) for value in self.values)
        places = np.array(self.values, float) if are_numbers else np.arange(len(self.values), dtype=float)
        order, nudge = np.argsort(places), 0.008 * (np.ptp(places) or 1)
        for i, controller in enumerate(self.responses[0]):
            returns, shifted = self.returns(controller), places + nudge * (2 * i - 1)
            axes.plot(shifted, returns, ".", color=colour(i), alpha=0.35)
            axes.plot(shifted[order], returns.mean(1)[order], "o-", color=colour(i), label=controller)
        axes.set_xticks(places, [curve.literal(str(value)) for value in self.values])
        axes.set(xlabel=curve.literal(self.name), ylabel="return")
        curve.tidy(axes)
        figure.legend(loc="outside upper left", ncols=2, frameon=False)
        return figure
