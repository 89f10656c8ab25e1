"""Reading an MDP from a CSV file with a row for each outcome."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from upslope.errors import UpslopeError
from upslope.storage import csv_cells
from upslope.tabular.readers.outcomes import Outcome, tabulate
from upslope.tabular.tables import SUM_TOLERANCE

COLUMNS = ("state", "action", "next_state", "probability", "reward")
ENDING_COLUMNS = ("terminated", "done")  # as in a copy of Gymnasium's table P
FLAGS = dict.fromkeys(csv_cells.YES, True) | dict.fromkeys(("false", "no", "0", "0.0", ""), False)


class CsvRow(NamedTuple):
    line: int
    state: str
    action: str
    next_state: str
    probability: float
    reward: float
    terminated: bool


def read(file: str | os.PathLike[str], start: Any) -> dict[str, Any]:
    """The arguments of `MDP`, but for the discount."""
    path = Path(file).expanduser()
    by_action = defaultdict(list)
    for row in _rows(path):
        by_action[row.state, row.action].append(row)
    rows = [row for group in by_action.values() for row in _distribution(path, group)]
    _refuse_misspelt_states(path, rows)
    states = _numbered([row.state for row in rows] + [row.next_state for row in rows])
    actions = _numbered(row.action for row in rows)
    if start is not None and str(start) not in states:
        raise UpslopeError(f"start is {start!r}, but {path} has no such state.")
    outcomes: list[Outcome] = [
        (states[row.state], actions[row.action], states[row.next_state], row.probability, row.reward, row.terminated)
        for row in rows
    ]
    parts = tabulate(outcomes, len(states), len(actions))
    return parts | {
        "start": None if start is None else states[str(start)],
        "terminal": ~parts["available"].any(1),
        "states": _labels(states),
        "actions": _labels(actions),
    }


def _rows(path: Path) -> list[CsvRow]:
    table, delimiter = csv_cells.read(path, COLUMNS, ENDING_COLUMNS)
    mark = csv_cells.decimal_mark((cell for _, cells in table for cell in cells[3:5]), delimiter)

    def number(line: int, column: str, cell: str) -> float:
        # No probability is in the thousands, so its mark is never in doubt.
        probability_mark = "," if "," in cell else "."
        try:
            value = csv_cells.number(cell, mark if column == "reward" else probability_mark)
        except ValueError as error:
            raise UpslopeError(f"{path}, line {line}: the {column} {cell!r} {error}.") from None
        if column == "probability" and not 0 <= value <= 1 + SUM_TOLERANCE:
            raise UpslopeError(f"{path}, line {line}: the probability {cell!r} is not from 0 to 1, or 0% to 100%.")
        return value

    def outcome(line: int, chance: str, reward: str, ends: str) -> tuple[float, float, bool]:
        if ends.lower() not in FLAGS:
            raise UpslopeError(f"{path}, line {line}: whether the episode ends must be true or false, not {ends!r}.")
        return number(line, "probability", chance), number(line, "reward", reward), FLAGS[ends.lower()]

    return [
        CsvRow(line, state, action, successor, *outcome(line, *rest))
        for line, (state, action, successor, *rest) in table
    ]


def _distribution(path: Path, rows: list[CsvRow]) -> list[CsvRow]:
    """One action's rows. Identical ones add up if that makes a total of 1, and are copies if dropping them does."""
    if abs((total := math.fsum(row.probability for row in rows)) - 1) <= SUM_TOLERANCE:
        return rows
    distinct = list({row[1:]: row for row in rows}.values())
    if abs(math.fsum(row.probability for row in distinct) - 1) <= SUM_TOLERANCE:
        return distinct
    lines = ", ".join(str(row.line) for row in rows[:10]) + (", ..." if len(rows) > 10 else "")
    hint = " If they were rounded, write fractions such as 1/3." if abs(total - 1) < 0.02 else ""
    raise UpslopeError(
        f"{path}, {'lines' if len(rows) > 1 else 'line'} {lines}: in state {rows[0].state!r}, "
        f"action {rows[0].action!r}, the probabilities sum to {total:.7g}, not 1.{hint}"
    )


def _refuse_misspelt_states(path: Path, rows: list[CsvRow]) -> None:
    """A state with no rows is terminal, so 'Worn' for 'worn' or '1.0' for '1' would silently change the answer."""

    def plain(label: str) -> str:
        whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", label)
        return whole[1] if whole else re.sub("[ _]", "", unicodedata.normalize("NFKC", label).casefold())

    acting = dict.fromkeys(row.state for row in rows)
    spellings = {plain(state): state for state in acting}
    for row in rows:
        if row.next_state not in acting and (meant := spellings.get(plain(row.next_state))):
            raise UpslopeError(
                f"{path}, line {row.line}: the next state {row.next_state!r} has no rows, but {meant!r} has. "
                f"Spell them alike, or if it is a terminal state, rename it."
            )


def _are_whole(labels: Iterable[str]) -> bool:
    return all(re.fullmatch("0|-?[1-9][0-9]{0,14}", label) for label in labels)


def _numbered(labels: Iterable[str]) -> dict[str, int]:
    """Each label's index: whole numbers go in rising order, and words in order of appearance."""
    distinct = list(dict.fromkeys(labels))
    if _are_whole(distinct):
        distinct.sort(key=int)
    return {label: index for index, label in enumerate(distinct)}


def _labels(numbered: dict[str, int]) -> list[Any]:
    return list(map(int, numbered)) if _are_whole(numbered) else list(numbered)
