"""Reading an MDP from a CSV file with a row for each outcome."""

import itertools
import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.storage import csv_cells, tables
from upslope.tabular.readers.outcomes import Outcomes, tabulate
from upslope.tabular.tables import SUM_TOLERANCE

LABELS, AMOUNTS = ("state", "action", "next_state"), ("probability", "reward")
ENDING_COLUMNS = ("terminated", "done")  # as in a copy of Gymnasium's table P
WHOLE = re.compile("0|-?[1-9][0-9]{0,14}")
FLAGS = dict.fromkeys(csv_cells.YES, True) | dict.fromkeys(("false", "no", "0", "0.0", ""), False)


def read(file: str | os.PathLike[str], start: Any) -> dict[str, Any]:
    """The arguments of `MDP`, but for the discount."""
    path = Path(file).expanduser()
    rows = _rows(path)
    # Labels that are words are numbered as they first appear, with each action's rows taken together.
    pair = rows.groupby(["state", "action"], sort=False).ngroup().to_numpy()
    order = np.argsort(pair, kind="stable")
    rows = _distributions(path, rows.iloc[order], pair[order])
    ends = rows["state"], rows["next_state"]
    both, states = _numbered(
        np.concatenate([end if ends[0].dtype == ends[1].dtype else end.astype(str) for end in ends])
    )
    (state, successor), (action, actions) = np.split(both, 2), _numbered(rows["action"].to_numpy())
    _refuse_misspelt_states(path, rows, states, np.bincount(state, minlength=len(states)) > 0)
    if start is not None and str(start) not in states:
        raise UpslopeError(f"start is {start!r}, but {path} has no such state.")
    outcomes = Outcomes(state, action, successor, *(rows[name].to_numpy() for name in rows.columns[3:]))
    parts = tabulate(outcomes, len(states), len(actions))
    return parts | {
        "start": None if start is None else states.index(str(start)),
        "terminal": ~parts["available"].any(1),
        "states": _labels(states),
        "actions": _labels(actions),
    }


def _rows(path: Path) -> pd.DataFrame:
    """Indexed by line number."""
    table, delimiter = tables.read_cells(path, LABELS, AMOUNTS, ENDING_COLUMNS)
    written = (table[column].to_numpy() for column in AMOUNTS if table[column].dtype == object)
    mark = csv_cells.decimal_mark(itertools.chain(*written), delimiter)

    def refusal(column: str, cell: str, why: str) -> UpslopeError:
        return UpslopeError(f"{path}, line {(table[column] == cell).idxmax()}: {why}.")

    def number(column: str, cell: str) -> float:
        # No probability is in the thousands, so its mark is never in doubt.
        try:
            return csv_cells.number(cell, mark if column == "reward" else "," if "," in cell else ".")
        except ValueError as error:
            raise refusal(column, cell, f"the {column} {cell!r} {error}") from None

    def flag(column: str, cell: str) -> bool:
        if cell.lower() not in FLAGS:
            raise refusal(column, cell, f"whether the episode ends must be true or false, not {cell!r}")
        return FLAGS[cell.lower()]

    def converted(column: str, convert: Callable[[str, str], float]) -> NumpyArray:
        if table[column].dtype.kind in "if":
            return table[column].to_numpy(float)
        codes, cells = pd.factorize(table[column].to_numpy())
        return np.array([convert(column, cell) for cell in cells.tolist()])[codes]

    chances = converted("probability", number)
    if (wrong := (chances < 0) | (chances > 1 + SUM_TOLERANCE)).any():
        cell = table["probability"].iloc[wrong.argmax()]
        text = cell if isinstance(cell, str) else f"{cell:.15g}"
        raise refusal("probability", cell, f"the probability {text!r} is not from 0 to 1, or 0% to 100%")
    return table.assign(
        probability=chances, reward=converted("reward", number), terminated=converted("terminated", flag)
    )


def _distributions(path: Path, rows: pd.DataFrame, pair: NumpyArray) -> pd.DataFrame:
    """An action's identical rows add up if that makes a total of 1, and are copies if dropping them does."""
    chances, copies = rows["probability"].to_numpy(), np.zeros(len(rows), bool)
    totals = np.bincount(pair, chances)
    suspect = (abs(totals - 1) > SUM_TOLERANCE)[pair]
    copies[suspect] = rows[suspect].duplicated()
    if (wrong := abs(np.bincount(pair, chances * ~copies) - 1) > SUM_TOLERANCE).any():
        total, found = totals[wrong.argmax()], rows[pair == wrong.argmax()]
        lines = ", ".join(map(str, found.index[:10])) + (", ..." if len(found) > 10 else "")
        hint = " If they were rounded, write fractions such as 1/3." if abs(total - 1) < 0.02 else ""
        raise UpslopeError(
            f"{path}, {'lines' if len(found) > 1 else 'line'} {lines}: in state {str(found['state'].iloc[0])!r}, "
            f"action {str(found['action'].iloc[0])!r}, the probabilities sum to {total:.7g}, not 1.{hint}"
        )
    return rows[~copies]


def _refuse_misspelt_states(path: Path, rows: pd.DataFrame, states: list[str], has_rows: NumpyArray) -> None:
    """A state with no rows is terminal, so 'Worn' for 'worn' or '1.0' for '1' would silently change the answer."""

    def plain(label: str) -> str:
        whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", label)
        return whole[1] if whole else re.sub("[ _]", "", unicodedata.normalize("NFKC", label).casefold())

    labels = np.array(states, object)
    spellings = {} if has_rows.all() else {plain(state): state for state in labels[has_rows]}
    for state in labels[~has_rows]:
        if meant := spellings.get(plain(state)):
            line = (rows["next_state"].astype(str) == state).idxmax()
            raise UpslopeError(
                f"{path}, line {line}: the next state {state!r} has no rows, but "
                f"{meant!r} has. Spell them alike, or if it is a terminal state, rename it."
            )


def _are_whole(labels: list[str]) -> bool:
    return all(map(WHOLE.fullmatch, labels))


def _numbered(cells: NumpyArray) -> tuple[NumpyArray, list[str]]:
    """Each cell's index, and the labels: whole numbers go in rising order, and words in order of appearance."""
    codes, distinct = pd.factorize(cells)
    if not _are_whole(labels := list(map(str, distinct.tolist()))):
        return codes, labels
    order = np.argsort(distinct.astype(np.int64))
    return np.argsort(order)[codes], [labels[place] for place in order.tolist()]


def _labels(labels: list[str]) -> list[Any]:
    return list(map(int, labels)) if _are_whole(labels) else labels
