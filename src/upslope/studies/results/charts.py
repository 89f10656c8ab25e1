"""The picture of one environment in a comparison, and the style that it shares with `upslope plot`."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from upslope.common.arrays import NumpyArray
from upslope.reports import curve
from upslope.studies.execution.jobs import Result
from upslope.studies.results import statistics

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999", "#7b3294", "#8c510a")
BAND_RESAMPLES = 1_000
MOST_POINTS = 50
RING: dict[str, Any] = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "linestyle": ""}  # a cut-off score


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def png(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()

    _repr_png_ = png


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def draw(agents: list[list[Result]]) -> NotebookFigure:
    """Returns against steps and against seconds, and every run's final score. It holds none of the user's text."""
    figure = NotebookFigure(figsize=(11, 3.6), dpi=130, layout="constrained")
    by_steps, by_seconds, final = figure.subplots(1, 3, sharey=True, width_ratios=(3, 3, 1.6))
    for i, runs in enumerate(agents):
        for column, axes in enumerate((by_steps, by_seconds)):
            if runs[0].is_baseline:
                axes.axhline(statistics.iqm(np.array([run.rank for run in runs])), color=colour(i), linestyle="--")
            else:
                _band(axes, runs, column, colour(i))
        _final(final, runs, i)
    for axes in figure.axes:
        curve.tidy(axes)
    curve.fit_returns(by_steps, [point[2] for runs in agents for run in runs for point in run.curve])
    curve.label_steps(by_steps)
    by_steps.set_ylabel("return")
    by_seconds.set(xlabel="seconds", xlim=(0, None))
    final.set(xlabel="final score", xticks=[], xlim=(-0.6, len(agents) - 0.4))
    return figure


def _band(axes: Any, runs: list[Result], column: int, colour: str) -> None:
    """Against steps if `column` is 0, and seconds if it is 1."""
    curves = [np.array(run.curve).reshape(-1, 3) for run in runs]
    if not (finished := [one for one, run in zip(curves, runs, strict=True) if run.error is None and len(one)]):
        return
    grid = np.median([one[:, column] for one in finished], 0)
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, MOST_POINTS).round().astype(int))]
    values = np.array([_at(grid, one[:, column], one[:, 2], run) for one, run in zip(curves, runs, strict=True)])
    middle, low, high = statistics.iqm_estimate(values.T[:, None], BAND_RESAMPLES)  # [points, 1 environment, seeds]
    axes.plot(grid, middle, color=colour, marker=".")
    cut = [point[column] for run in runs for point in run.curve if point[0] in run.capped_steps]
    if cut:
        nearest = np.unique(abs(grid - np.array(cut)[:, None]).argmin(1))
        axes.plot(grid[nearest], middle[nearest], color=colour, **RING)
    # An interval that reaches down to a failed run has no lower end.
    lowest = values[np.isfinite(values)].min()
    axes.fill_between(grid, np.maximum(low, lowest), high, color=colour, alpha=0.18, linewidth=0)


def _at(grid: NumpyArray, places: NumpyArray, returns: NumpyArray, run: Result) -> NumpyArray:
    """A failed run counts as failed from its last evaluation on."""
    if not len(places):
        return np.full(len(grid), -np.inf)
    return np.interp(grid, places, returns, right=None if run.error is None else -np.inf)


def _final(axes: Any, runs: list[Result], index: int) -> None:
    scores = np.array([run.rank for run in runs])
    failed = np.isinf(scores)
    places = index + np.linspace(-0.25, 0.25, len(runs) + 2)[1:-1]
    style = {"color": colour(index), "linestyle": ""}
    axes.plot(places, scores, marker="o", markersize=4, alpha=0.6, **style)
    capped = np.array([bool(run.capped) for run in runs])
    axes.plot(places[capped], scores[capped], color=colour(index), **RING)
    axes.plot(places[failed], np.full(failed.sum(), 0.02), marker="x", transform=axes.get_xaxis_transform(), **style)
    axes.plot([index - 0.35, index + 0.35], [statistics.iqm(scores)] * 2, color=colour(index))
