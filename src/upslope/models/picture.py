"""A fit's picture: a row for each reading, with forecasts on the left and step responses on the right."""

from typing import Any

import numpy as np

from upslope.models.tracking import signals_called
from upslope.reports import curve
from upslope.studies.results.charts import NotebookFigure, colour

MOST_SIGNALS, FORECASTS = 6, 4


def draw(fit: Any, level: float) -> NotebookFigure:
    """`fit` is a `Fit`, whose bands have that level."""
    readings, actions = fit.readings[:MOST_SIGNALS], signals_called(fit.actions)[:MOST_SIGNALS]
    figure = NotebookFigure(figsize=(11, 0.8 + 2.4 * len(readings)), dpi=110, layout="constrained")
    grid = figure.subplots(len(readings), 2, squeeze=False, sharex="col", width_ratios=(2, 1))
    starts, ahead, _ = fit.measured.shape
    dt = fit.dt or 1
    for place, (label, (forecasts, responses)) in enumerate(zip(readings, grid, strict=True)):
        by_error = abs(fit.measured - fit.foretold)[..., place].mean(1).argsort()
        for number, start in enumerate(by_error[((np.arange(FORECASTS) + 0.5) / FORECASTS * starts).astype(int)]):
            time, foretold, band = (
                dt * (number * 1.1 * ahead + np.arange(ahead)),
                fit.foretold[start, :, place],
                fit.band[:, place],
            )
            names = ("log", "model", f"{level:.0%} band") if number == 0 else (None,) * 3
            forecasts.plot(time, fit.measured[start, :, place], color="#444444", linewidth=1, label=names[0])
            forecasts.plot(time, foretold, color=colour(0), label=names[1])
            forecasts.fill_between(
                time, foretold - band, foretold + band, color=colour(0), alpha=0.2, linewidth=0, label=names[2]
            )
        for number, action in enumerate(actions):
            members = fit.step_responses[:, number, :, place]
            time = dt * np.arange(members.shape[1])
            responses.plot(time, members.mean(0), color=colour(number + 1), label=curve.literal(action.label))
            responses.fill_between(
                time, members.min(0), members.max(0), color=colour(number + 1), alpha=0.2, linewidth=0
            )
        forecasts.set_ylabel(curve.literal(label))
    grid[0, 0].set_title("Forecasts of held-out rows from the actions alone, from better to worse", size=11)
    grid[0, 1].set_title("Response to a step of one unit", size=11)
    for axes in figure.axes:
        curve.tidy(axes)
    for top, bottom in zip(grid[0], grid[-1], strict=True):
        top.legend(frameon=False)
        bottom.set_xlabel("time" if fit.dt else "steps")
    return figure
