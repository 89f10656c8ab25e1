"""A run's learning curve."""

import functools
import importlib
import math
import threading
from pathlib import Path
from typing import Any

import numpy as np

BASELINE_COLUMN = "baseline_return"  # of the metrics, in a run that has a baseline
BASELINE: dict[str, Any] = {"label": "baseline", "color": "#444444", "linestyle": "--"}
SERIES: dict[str, dict[str, Any]] = {
    "train_return": {"label": "training episodes", "color": "#9ecae1", "marker": ".", "markersize": 3},
    "eval_return": {"label": "evaluation", "color": "#08519c", "marker": "o", "markersize": 4},
}
CUT_OFF: dict[str, Any] = {
    "label": "evaluation, cut off unfinished",
    "color": "#d94801",
    "marker": "x",
    "linestyle": "",
    "markersize": 8,
}
# A return bends the axis if its distance from the median is this many times that of four returns in five,
FAR_BESIDE_MOST = 8
# or this many times the width of the middle half.
FAR_BESIDE_HALF = 100
TICKS = 7


@functools.cache
def warm_up() -> None:
    """Import Matplotlib in the background, at about the time that the first compile leaves the interpreter idle."""
    timer = threading.Timer(1.2, importlib.import_module, ["matplotlib.figure"])
    timer.daemon = True
    timer.start()


def draw(metrics: list[dict[str, Any]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), dpi=110)
    axes = figure.add_axes((0.16, 0.13, 0.79, 0.78))
    values = []
    for column, style in SERIES.items():
        if points := [(row["step"], row[column]) for row in metrics if row[column] is not None]:
            axes.plot(*zip(*points, strict=True), **style)
            values += [value for _, value in points]
    mark_cut_off(axes, metrics)
    values += mark_baseline(axes, metrics)
    axes.ticklabel_format(axis="y", useOffset=False)
    fit_returns(axes, values)
    if axes.lines:
        axes.legend(frameon=False)
    else:
        axes.text(0.5, 0.5, "No episode has ended yet", ha="center", transform=axes.transAxes)
    axes.set(title=literal(title), ylabel="return" if axes.get_yscale() == "linear" else "return (uneven scale)")
    label_steps(axes)
    tidy(axes)
    figure.savefig(path, format="png")


def mark_cut_off(axes: Any, metrics: list[dict[str, Any]]) -> None:
    if cut := [(row["step"], row["eval_return"]) for row in metrics if row.get("eval_capped")]:
        axes.plot(*zip(*cut, strict=True), **CUT_OFF)


def mark_baseline(axes: Any, metrics: list[dict[str, Any]], **style: Any) -> list[float]:
    """Returns what it drew. The line starts at step 0, so that one evaluation shows too."""
    points = [(row["step"], row[BASELINE_COLUMN]) for row in metrics if row.get(BASELINE_COLUMN) is not None]
    if points:
        axes.plot(*zip((0, points[0][1]), *points, strict=True), **BASELINE | style)
    return [value for _, value in points]


def literal(text: str) -> str:
    """A user's text, which Matplotlib would otherwise read as mathematics between dollar signs."""
    return text.replace("$", r"\$")


def fit_returns(axes: Any, returns: list[float]) -> None:
    """Where a few far returns would flatten the rest, make the axis linear among the rest and ever tighter beyond."""
    values = np.array(returns, float)
    values = values[np.isfinite(values)]
    if len(np.unique(values)) < 3:
        return
    centre = float(np.median(values))
    distances = abs(values - centre)
    width = 2 * float(np.quantile(distances[distances > 0], 0.5, method="lower"))
    most = np.quantile(distances[distances > 0], 0.8, method="lower")
    if distances.max() < min(FAR_BESIDE_MOST * most, FAR_BESIDE_HALF * width):
        return

    def forward(value: Any) -> Any:
        return np.arcsinh(np.arcsinh((value - centre) / width) / 2)  # twice, for an unstable plant's −10²⁵

    def inverse(height: Any) -> Any:
        return centre + width * np.sinh(2 * np.sinh(height))

    axes.set_yscale("function", functions=(forward, inverse))
    heights = np.linspace(forward(values.min()), forward(values.max()), 2 * TICKS + 1)
    # Each tick is the roundest number in the middle of its stretch of the axis.
    stretches = inverse(heights[1::2, None] + np.array([[-0.5, 0.5]]) * (heights[1] - heights[0]))
    ticks = [_roundest(low, high) for low, high in stretches.tolist()]
    axes.set_yticks(ticks, [_tick_label(tick) for tick in ticks])


def _tick_label(tick: float) -> str:
    text = f"{tick:,.12g}" if abs(tick) < 1e7 else np.format_float_scientific(tick, trim="-")
    return text.replace("-", "\N{MINUS SIGN}")


def _roundest(low: float, high: float) -> float:
    digits = -math.ceil(math.log10(max(abs(low), abs(high))))
    while not low <= round((low + high) / 2, digits) <= high:
        digits += 1
    return round((low + high) / 2, digits) + 0.0  # which is never a negative zero


def label_steps(axes: Any) -> None:
    axes.set(xlabel="environment steps", xlim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params("x", nbins=5)


def tidy(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
