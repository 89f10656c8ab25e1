"""`upslope.plot`: learning curves and diagnostics of finished runs, or of runs still going."""

import csv
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.lines import Line2D

from upslope.common.arrays import ceil_div
from upslope.envs.loading.source import Source
from upslope.errors import UpslopeError
from upslope.plotting import maps, predictions
from upslope.policy.policy import Policy, load
from upslope.reports import curve
from upslope.storage.files import replacing
from upslope.studies.results.charts import NotebookFigure, colour
from upslope.training.run import Run
from upslope.training.saving.folder import METRICS_FILE, SETTINGS_FILE
from upslope.training.settings import config

FORMATS = (".png", ".svg", ".pdf")
NOT_DIAGNOSTICS = (
    "discount",
    "step",
    "seconds",
    "episodes",
    "updates",
    "train_return",
    "eval_return",
    "eval_capped",
    curve.BASELINE_COLUMN,
)
TITLES = {"temperature": "Entropy weight"}  # SAC's α, which a reader would take for the plant's temperature
COLUMNS = 3
MOST_RUNS = 30
MOST_MAPPED = 4  # runs whose policies get maps

type Panel = Callable[[Any], None]
"""Draws on the axes that it is given."""


class RunData(NamedTuple):
    label: str
    metrics: list[dict[str, Any]]
    discount: float | None
    policy: Policy | None
    source: Source | None


def plot(
    *runs: Run | str | os.PathLike[str],
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> NotebookFigure:
    """A Matplotlib figure of runs or run folders, also written to `out` if that is given.

    It shows returns, the agents' losses, predicted values against real returns and, where observations have two
    entries, maps of the policy and the value. Real returns come from a few new episodes, which need `env` unless the
    run used a registered id. A warning says why any panel is left out.
    """
    if not 1 <= len(runs) <= MOST_RUNS:
        raise UpslopeError(f"plot takes from 1 to {MOST_RUNS} runs. For many seeds, see compare.")
    if out is not None and Path(out).suffix.lower() not in FORMATS:
        raise UpslopeError(f"The picture's name must end in {', '.join(FORMATS)}, and {out} does not.")
    opened = [_open(run, env, env_args) for run in runs]
    played = {
        i: predictions.play(one.policy, one.source, one.discount)
        for i, one in enumerate(opened)
        if one.policy and not one.policy.actuation and one.source and one.discount is not None
    }
    diagnostics = dict.fromkeys(name for one in opened for row in one.metrics[:1] for name in row)
    panels: list[Panel] = [partial(_returns, opened)]
    panels += [partial(_diagnostic, opened, name) for name in diagnostics if name not in NOT_DIAGNOSTICS]
    if any(len(one.predicted) for one in played.values()):
        panels.append(partial(predictions.draw, played))
    for i, one in enumerate(opened[:MOST_MAPPED]):
        if one.policy:
            title = curve.literal(one.label[-40:]) + "\n" if len(opened) > 1 else ""
            panels += maps.panels(one.policy, played[i].frames if i in played else None, title)
    figure = _figure(panels, [one.label for one in opened])
    if out is not None:
        with replacing(Path(out)) as temporary:
            figure.savefig(temporary, format=Path(out).suffix[1:].lower())
    return figure


def _open(run: Any, env: Any, env_args: Mapping[str, Any] | None) -> RunData:
    policy = source = None
    if isinstance(run, Run):
        label = str(run.out or f"{run.agent.name} on {run.policy.origin.env['name']}, seed {run.plan.seed}")
        metrics = run.metrics
        settings = run.settings
        policy = run.policy
        if env is None and not env_args and run.source and not run.source.instance:
            source = run.source
    elif isinstance(run, str | os.PathLike) and ((folder := Path(run).expanduser()) / METRICS_FILE).is_file():
        label = str(run)
        metrics = _read(folder / METRICS_FILE)
        settings, _ = config.read(folder / SETTINGS_FILE)
    else:
        raise UpslopeError(f"{run} is not a run, or a run folder with {METRICS_FILE}.")
    try:
        policy = policy or load(run)
        source = source or Source.reopen(env, env_args, policy.origin.env)
    except UpslopeError as error:
        if env is not None:
            raise
        warnings.warn(f"Predicted values are left out for {label}. {error}", stacklevel=3)
    risen = metrics[-1].get("discount") if metrics else None
    return RunData(label, metrics, risen or settings.get("discount"), policy, source)


def _read(path: Path) -> list[dict[str, Any]]:
    try:
        whole_lines = path.read_text("utf-8").split("\n")[:-1]  # a run that is going may be writing the last
        rows = [
            {name: float(cell) if cell else None for name, cell in row.items()} for row in csv.DictReader(whole_lines)
        ]
    except (OSError, ValueError, TypeError, csv.Error) as error:
        raise UpslopeError(f"Cannot read {path}: {error}") from None
    if any(row.get("step") is None for row in rows):
        raise UpslopeError(f"{path} is not a run's metrics: a row has no step.")
    return rows


def _figure(panels: list[Panel], labels: list[str]) -> NotebookFigure:
    columns = 2 if len(panels) == 4 else min(COLUMNS, len(panels))
    rows = ceil_div(len(panels), columns)
    figure = NotebookFigure(figsize=(4.6 * columns, 3.5 * rows + 0.25 * len(labels)), dpi=110, layout="constrained")
    for i, panel in enumerate(panels):
        panel(figure.add_subplot(rows, columns, i + 1))
    keys = [Line2D([], [], color=colour(i)) for i in range(len(labels))]
    figure.legend(keys, list(map(curve.literal, labels)), loc="outside upper left", frameon=False)
    return figure


def _series(axes: Any, opened: list[RunData], name: str, **style: Any) -> list[float]:
    values = []
    for i, one in enumerate(opened):
        if points := [(row["step"], row[name]) for row in one.metrics if row.get(name) is not None]:
            axes.plot(*zip(*points, strict=True), color=colour(i), **style)
            values += [value for _, value in points]
    return values


def _returns(opened: list[RunData], axes: Any) -> None:
    values = _series(axes, opened, "train_return", alpha=0.3, linewidth=1)
    values += _series(axes, opened, "eval_return", marker="o", markersize=4)
    curve.mark_cut_off(axes, [row for one in opened for row in one.metrics])
    for i, one in enumerate(opened):
        values += curve.mark_baseline(axes, one.metrics, color=colour(i))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False)
    curve.fit_returns(axes, values)
    _finish(axes, "return (pale: training episodes)")


def _diagnostic(opened: list[RunData], name: str, axes: Any) -> None:
    sizes = [value for value in _series(axes, opened, name, linewidth=1) if value]  # zero until learning starts
    if sizes and 0 < 100 * min(sizes) < max(sizes):
        axes.set_yscale("log", nonpositive="mask")
    _finish(axes, TITLES.get(name) or curve.literal(name.replace("_", " ")))


def _finish(axes: Any, title: str) -> None:
    axes.set_title(title, size=11)
    curve.tidy(axes)
    curve.label_steps(axes)
