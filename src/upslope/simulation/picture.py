"""One episode's time responses, with a panel for each tracked reading and each action."""

from typing import Any

import numpy as np

from upslope.envs.description import Description
from upslope.reports import curve
from upslope.simulation.figures import Response
from upslope.simulation.table import Loops
from upslope.studies.results.charts import NotebookFigure, colour

MOST_PANELS = 6  # of readings, and again of actions


def draw(responses: dict[str, Response], plant: Loops) -> NotebookFigure:
    """It shows the readings that are tracked or limited, or else the first."""
    about, pairs, limits = plant
    loops: list[tuple[int, int | None]] = [*pairs] or [(reading, None) for reading in range(len(about.readings))]
    loops += [(int(limit.key), None) for limit in limits.on_readings if limit.key not in dict(loops)]
    loops, actions = loops[:MOST_PANELS], about.actions[:MOST_PANELS]
    # An error that matters is often too small to see beside the steps, so each loop also shows it magnified.
    heights = [height for _, wanted in loops for height in ((1.9,) if wanted is None else (2.3, 1.3))]
    heights += [1.7] * len(actions)
    figure = NotebookFigure(figsize=(9, sum(heights) + 0.8), dpi=110, layout="constrained")
    panels = iter(figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0])

    def panel(label: str, series: list[Any], **style: Any) -> Any:
        axes = next(panels)
        for i, (name, values) in enumerate(zip(responses, series, strict=True)):
            axes.plot(_times(values, about), values, color=colour(i), linewidth=1.2, label=name, zorder=4 - i, **style)
        axes.set_ylabel(curve.literal(label))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.margins(x=0)
        curve.tidy(axes)
        return axes

    played = list(responses.values())
    for reading, wanted in loops:
        signal = about.readings[reading]
        axes = panel(signal.label, [one.readings[:, reading] for one in played])
        for end in limits.readings[:, reading][np.isfinite(limits.readings[:, reading])]:
            axes.axhline(end, color="#c00000", linewidth=1, linestyle=":", label="limit")
        if wanted is not None:
            set_point = max((one.readings[:, wanted] for one in played), key=len)
            axes.plot(
                _times(set_point, about), set_point, "k--", linewidth=1, drawstyle="steps-post", label="set point"
            )
            errors = [one.readings[:, wanted] - one.readings[:, reading] for one in played]
            _magnify(panel(signal._replace(name="error").label, errors), errors)
    for action, signal in enumerate(actions):
        panel(signal.label, [one.actions[:, action] for one in played], drawstyle="steps-post")
    figure.axes[-1].set_xlabel("time" if about.dt else "step")
    legend = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(legend.values(), legend, loc="outside upper left", ncols=4, frameon=False)
    figure.align_ylabels()
    return figure


def _times(values: Any, about: Description) -> Any:
    return (about.dt or 1) * np.arange(len(values))


def _magnify(axes: Any, errors: list[Any]) -> None:
    usual = 5 * max(float(np.quantile(abs(error), 0.6)) for error in errors)
    if 0 < usual < max(abs(error).max() for error in errors):
        axes.set_ylim(-usual, usual)
        axes.set_ylabel(f"{axes.get_ylabel()},\nmagnified")
