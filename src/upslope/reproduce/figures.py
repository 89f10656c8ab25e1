"""Our curves with 95% confidence bands, over the paper's."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from upslope.common.arrays import NumpyArray
from upslope.studies.many import Member

# Safe for colour blindness.
DETERMINISTIC = "#0072b2"
STOCHASTIC = "#d55e00"
SKY_BLUE = "#56b4e9"
GREEN = "#009e73"


def subplots(count: int) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(4.4 * count, 4.3), dpi=110, layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
        one.grid(alpha=0.25)
    return figure, axes


def in_thousands(axes: Any) -> None:
    axes.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1000:g}k" if steps else "0")
    axes.set_xlabel("training steps")


def interval(values: NumpyArray) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """The mean of the rows, and its 95% Student's t interval."""
    mean = values.mean(0)
    # `t.interval` would give NaN where all runs are equal, and `sem` would warn.
    runs = len(values)
    half = scipy.stats.t.ppf(0.975, runs - 1) * values.std(0, ddof=1) / np.sqrt(runs) if runs > 1 else 0
    return mean, mean - half, mean + half


def band(axes: Any, members: list[Member], name: str, colour: str, field: str = "returns", cost: bool = False) -> None:
    """Runs that diverged are left out and counted. A cost is averaged geometrically, to suit a logarithmic axis."""
    finished = np.array([getattr(run, field) for run in members if run.diverged_at is None])
    if len(finished) < len(members):
        note = f"{name}: {len(members) - len(finished)} of {len(members)} runs diverged"
        axes.text(0.98, 0.02 + 0.05 * len(axes.texts), note, ha="right", transform=axes.transAxes, color=colour, size=8)
    if len(finished):
        if cost:
            mean, low, high = np.exp(interval(np.log(np.maximum(-finished, 1e-30))))
        else:
            mean, low, high = interval(finished)
        shown = slice(1 if cost else 0, None)  # a logarithmic axis has no step zero
        axes.plot(members[0].steps[shown], mean[shown], color=colour, label=name)
        axes.fill_between(members[0].steps[shown], low[shown], high[shown], color=colour, alpha=0.2, linewidth=0)


def published(task: str, series: str) -> tuple[NumpyArray, NumpyArray]:
    """The steps and values of one of the paper's curves; empty if it has none such."""
    with Path(__file__).with_name("curves.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["task"], row["series"]) == (task, series)]
    return np.array([float(row["step"]) for row in rows]), np.array([float(row["value"]) for row in rows])


def published_final(task: str, series: str) -> float | None:
    _, values = published(task, series)
    return float(values[-1]) if len(values) else None


def overlay(axes: Any, task: str, series: str, colour: str) -> None:
    axes.plot(*published(task, series), color=colour, linestyle=":", linewidth=1.4)


def finish(figure: Figure, path: Path, with_paper: bool = True) -> None:
    handles = {
        label: line for axes in figure.axes for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if with_paper:
        handles["Silver et al. 2014"] = Line2D([], [], color="black", linestyle=":")
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=len(handles), frameon=False)
    figure.savefig(path)
