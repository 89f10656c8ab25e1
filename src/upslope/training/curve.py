"""A run's learning curve."""

import functools
import importlib
import threading
from pathlib import Path
from typing import Any

import numpy as np

SERIES: dict[str, dict[str, Any]] = {
    "train_return": {"label": "training episodes", "color": "#9ecae1", "marker": ".", "markersize": 3},
    "eval_return": {"label": "evaluation", "color": "#08519c", "marker": "o", "markersize": 4},
}


@functools.cache
def warm_up() -> None:
    """Import Matplotlib in the background, at about the time that the first compile leaves the interpreter idle."""
    timer = threading.Timer(1.2, importlib.import_module, ["matplotlib.figure"])
    timer.daemon = True
    timer.start()


def draw(metrics: list[dict[str, Any]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), dpi=110)
    axes = figure.add_axes((0.14, 0.13, 0.81, 0.78))
    values = []
    for column, style in SERIES.items():
        if points := [(row["step"], row[column]) for row in metrics if row[column] is not None]:
            axes.plot(*zip(*points, strict=True), **style)
            values += [value for _, value in points]
    fit_returns(axes, values)
    if axes.lines:
        axes.legend(frameon=False)
    else:
        axes.text(0.5, 0.5, "No episode has ended yet", ha="center", transform=axes.transAxes)
    axes.set(title=literal(title), ylabel="return")
    label_steps(axes)
    tidy(axes)
    figure.savefig(path, format="png")


def literal(text: str) -> str:
    """A user's text, which Matplotlib would otherwise read as mathematics between dollar signs."""
    return text.replace("$", r"\$")


def fit_returns(axes: Any, returns: list[float]) -> None:
    sizes = [abs(value) for value in returns if value]
    if sizes and max(sizes) > 1000 * (small := float(np.quantile(sizes, 0.1))):
        # An unstable plant's first episodes would flatten the rest.
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(small)))


def label_steps(axes: Any) -> None:
    axes.set(xlabel="environment steps", xlim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params("x", nbins=5)


def tidy(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
