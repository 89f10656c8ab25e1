"""A plant's log, from CSV files or DataFrames, as unbroken stretches of evenly spaced steps."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.models.tracking import place_among, signals_called
from upslope.storage import tables
from upslope.storage.csv_cells import YES, tidy, with_unit_in_brackets

# Columns that are no readings, by the names that they go by.
ROLES = {
    "time": ("time", "timestamp", "datetime", "date"),
    "episode": ("episode",),
    "reward": ("reward",),
    "trip": ("terminated", "tripped"),
    "ending": ("truncated", "done"),
}
DATE_OR_TIME = r"\d:\d\d|\d[-/.]\d\d?[-/.]\d"
JITTER = 0.25  # of a step, in a column that is to be taken for the times without being called so
REGULAR = (0.5, 1.5)  # of the usual step; any other interval between rows is a gap
LONGEST_HOLE = 3  # missing readings in a row that are interpolated


class Stretch(NamedTuple):
    """A row has the readings, the action that was then applied, and what that step paid."""

    readings: NumpyArray
    actions: NumpyArray
    rewards: NumpyArray | None
    trips: NumpyArray  # whether the step terminated its episode


class Log(NamedTuple):
    name: str
    readings: tuple[str, ...]  # labels, as are the next
    actions: tuple[str, ...]
    stretches: list[Stretch]
    dt: float | None  # in seconds, if the times are dates


def read(given: Any, actions: Sequence[str], others: Sequence[str], roles: Mapping[str, str | None]) -> Log:
    """`others` are names of readings that the user gave, and `roles` names any of the columns in ROLES."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if not parts:
        raise UpslopeError("The list of logs is empty.")
    logs = [_one(part, actions, others, roles) for part in parts]
    first = logs[0]
    for other in logs[1:]:
        if (sorted(other.readings), other.actions) != (sorted(first.readings), first.actions):
            raise UpslopeError(f"{other.name} has the columns {other.readings}, but {first.name} has {first.readings}.")
        if first.dt and other.dt and abs(other.dt / first.dt - 1) > 0.05:
            raise UpslopeError(f"{other.name} has a step of {other.dt:g}, but {first.name} has one of {first.dt:g}.")
    stretches = [
        stretch._replace(readings=stretch.readings[:, [log.readings.index(label) for label in first.readings]])
        for log in logs
        for stretch in log.stretches
    ]
    if len({stretch.rewards is None for stretch in stretches}) > 1:
        raise UpslopeError("Some of the logs have a reward, and some have none.")
    return first._replace(stretches=stretches)


def _one(given: Any, actions: Sequence[str], others: Sequence[str], roles: Mapping[str, str | None]) -> Log:
    name, table, mark = _table(given, [*actions, *others])
    labels = tuple(table.columns)
    signals = signals_called(labels)
    places, tracked = ([place_among(signals, key) for key in keys] for keys in (actions, others))
    if len(set(places)) < len(places):
        raise UpslopeError("actions names one column twice.")
    numbers = [tables.numbers(table.iloc[:, place], mark) for place in range(len(labels))]
    for place in (*places, *tracked):
        if numbers[place] is None:
            raise UpslopeError(f"{name}: the column {signals[place].name!r} holds no numbers.")
    having = _roles(table, numbers, roles, {*places, *tracked})
    apart = {*places, *itertools.chain(*having.values())}
    seen = [place for place, values in enumerate(numbers) if values is not None and place not in apart]
    if not seen:
        raise UpslopeError(f"{name} has no column of readings beside its actions.")
    paid = [place for place in having["reward"][:1] if numbers[place] is not None]
    values = np.column_stack([np.asarray(numbers[place]) for place in (*seen, *places, *paid)])
    filled = np.isfinite(values)
    half = filled.any(1).sum() / 2
    for place, count in zip(seen, filled.sum(0), strict=False):
        if count < half:
            raise UpslopeError(f"{name}: the column {signals[place].name!r} is mostly empty. Remove it, or fill it in.")

    times = _times([table.iloc[:, place] for place in having["time"]], mark, name)
    rows = _steps(table.iloc[:, places[0]], values, times, name)
    breaks, dt = _gaps(None if times is None else times[rows], len(rows), name)
    for place in having["episode"]:
        breaks[1:] |= np.diff(pd.factorize(table.iloc[rows, place].astype(str).str.strip())[0]) != 0
    trips, ends = (_flagged(table.iloc[rows, having[role]]) for role in ("trip", "ending"))
    breaks[1:] |= (trips | ends)[:-1]
    stretches = []
    for whole in np.split(np.column_stack([values[rows], trips]), np.flatnonzero(breaks)):
        for part in _unbroken(whole, len(seen)):
            readings, applied, rest = np.split(part, [len(seen), len(seen) + len(places)], 1)
            stretches.append(Stretch(readings, applied, rest[:, 0] if paid else None, rest[:, -1] > 0))
    return Log(name, tuple(labels[i] for i in seen), tuple(labels[i] for i in places), stretches, dt)


def _flagged(columns: pd.DataFrame) -> NumpyArray:
    """For each row, whether any of these columns says yes."""
    said = [column.astype(str).str.strip().str.lower().isin(YES) for _, column in columns.items()]
    return np.any([np.zeros(len(columns), bool), *said], 0)


def _table(given: Any, wanted: Sequence[str]) -> tuple[str, pd.DataFrame, str | None]:
    """With its name before it, and its decimal mark after."""
    mark: str | None = "."
    if isinstance(given, pd.DataFrame):
        name = "The DataFrame"
        table = given.reset_index(names=given.index.name or "time") if _has_own_index(given) else given
    elif isinstance(given, str | os.PathLike):
        name = Path(given).name
        table, mark = tables.read_frame(Path(given).expanduser(), wanted)
    else:
        raise UpslopeError(f"A log is a CSV file's path, a DataFrame or a list of those, not {given!r}.")
    table = table.rename(columns=lambda label: with_unit_in_brackets(str(label)))
    return name, table.loc[:, ~table.columns.str.startswith("Unnamed: ")], mark  # pandas' name for one that has none


def _roles(
    table: pd.DataFrame, numbers: list[NumpyArray | None], named: Mapping[str, str | None], taken: set[int]
) -> dict[str, list[int]]:
    """The places of the columns in each of ROLES."""
    signals = signals_called(tuple(table.columns))
    having = {role: [place_among(signals, key)] for role, key in named.items() if key is not None}
    free = [place for place in range(len(signals)) if place not in {*taken, *itertools.chain(*having.values())}]
    for role, names in ROLES.items():
        having.setdefault(role, [place for place in free if tidy(signals[place].name) in names])
    free = [place for place in free if place not in itertools.chain(*having.values())]
    if not having["time"]:  # by any name, dates are the times; or else a column that counts evenly is
        dates = [place for place in free if numbers[place] is None and _holds_dates(table.iloc[:, place])]
        having["time"] = dates[:2] or [place for place in free if _counts_evenly(numbers[place])][:1]
    return having


def _holds_dates(column: pd.Series) -> bool:
    return column.dtype.kind in "mM" or column.dropna().head(20).astype(str).str.contains(DATE_OR_TIME).mean() > 0.5


def _counts_evenly(values: NumpyArray | None) -> bool:
    if values is None or len(steps := np.diff(values[np.isfinite(values)])) < 2 or not (usual := np.median(steps)):
        return False
    return bool((abs(steps / usual - 1) < JITTER).mean() > 0.95)


def _steps(action: pd.Series, values: NumpyArray, times: NumpyArray | None, name: str) -> NumpyArray:
    """The rows that are steps of the plant, in order."""
    has_numbers = np.isfinite(values).any(1)
    if times is None:
        # Of the other rows, one that says `Bad` was a step. An empty one, or the header again, was none.
        words = action[~has_numbers].fillna("").astype(str).map(with_unit_in_brackets)
        has_numbers[~has_numbers] = ~words.isin(("", action.name))
        return np.flatnonzero(has_numbers)
    if (unread := np.isnan(times[has_numbers]).mean()) > 0.05:
        raise UpslopeError(f"{name}: {unread:.0%} of its rows have no time that can be read. Write all in one way.")
    rows = np.flatnonzero(has_numbers & np.isfinite(times))
    if len(rows) < 2:
        return rows
    rows = rows[::-1] if np.median(np.diff(times[rows])) < 0 else rows
    return rows[np.r_[True, (np.diff(times[rows]) != 0) | (np.diff(values[rows], axis=0) != 0).any(1)]]


def _has_own_index(table: pd.DataFrame) -> bool:
    return isinstance(table.index, pd.DatetimeIndex | pd.TimedeltaIndex) or table.index.name is not None


def _times(columns: list[pd.Series], mark: str | None, name: str) -> NumpyArray | None:
    """A date and a time of day may be in two columns."""
    if not columns:
        return None
    if columns[-1].dtype.kind in "mM":
        return (columns[-1] - columns[-1].min()).dt.total_seconds().to_numpy(float, na_value=np.nan)
    if (numbers := tables.numbers(columns[-1], mark)) is not None:
        return numbers
    text = (
        columns[0].astype(str).str.cat([column.astype(str) for column in columns[1:]], sep=" ")
        if columns[1:]
        else columns[0]
    )
    if (seconds := tables.seconds(text)) is None:
        raise UpslopeError(
            f"{name}: cannot read the time {text.dropna().iloc[0]!r}. Write it as 2024-12-31 23:59:59, or in seconds."
        )
    return seconds


def _gaps(times: NumpyArray | None, count: int, name: str) -> tuple[NumpyArray, float | None]:
    """Which rows do not follow one step after the row before; and the length of a step."""
    if times is None or count < 2:
        return np.zeros(count, bool), None
    intervals = np.diff(times)
    usual = np.median(intervals)
    regular = (REGULAR[0] * usual < intervals) & (intervals < REGULAR[1] * usual)
    if regular.mean() < 0.8:
        raise UpslopeError(
            f"{name}: only {regular.mean():.0%} of its rows follow each other at an even pace. Resample it at the "
            f"controller's own period, with times that are finer than that."
        )
    return np.r_[False, ~regular], float(f"{intervals[regular].mean():.4g}")


def _unbroken(values: NumpyArray, readings: int) -> Iterator[NumpyArray]:
    """Short holes in the readings are filled. A longer one, or any in an action, breaks the stretch."""
    if not np.isfinite(values).all():
        values = values.copy()
        for column in values.T[:readings]:
            known = np.flatnonzero(np.isfinite(column))
            for hole in np.flatnonzero((np.diff(known) > 1) & (np.diff(known) <= LONGEST_HOLE + 1)):
                first, last = known[hole], known[hole + 1]
                column[first : last + 1] = np.linspace(column[first], column[last], last - first + 1)
    whole = np.isfinite(values).all(1)
    for part in np.split(values, np.flatnonzero(np.diff(whole)) + 1):
        if len(part) > 1 and np.isfinite(part[0]).all():
            yield part
