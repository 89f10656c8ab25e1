"""A large table of numbers and times, as historians and spreadsheets save one, read by pandas."""

import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from upslope.common.arrays import NumpyArray
from upslope.errors import MissingColumnError, UpslopeError, unknown
from upslope.storage import csv_cells
from upslope.storage.csv_cells import UNIT, tidy

SAMPLE_LINES = 2_000  # that show the decimal mark
ACCOUNTANTS_NEGATIVE = re.compile(r"^\(([\d., ]+)\)$|^([\d., ]+)-$")
WHOLE_SECOND = r"(:\d\d:\d\d)(?![.\d])"
DATE_SHAPES: tuple[dict[str, object], ...] = (
    {"format": "ISO8601"},
    {},
    {"dayfirst": True},
    {"format": "%H:%M:%S"},
    {"format": "%H:%M:%S.%f"},
)


def _name(label: str) -> str:
    parts = UNIT.fullmatch(label)
    return tidy(parts[1] if parts else label)


def read_frame(path: Path, wanted: Sequence[str]) -> tuple[pd.DataFrame, str | None]:
    """The table under the row that names the most of `wanted`; and its decimal mark, if its numbers agree on one."""
    text = csv_cells.text_of(path)
    if not text.strip():
        raise UpslopeError(f"{path} is empty.")
    start = "".join(itertools.islice(io.StringIO(text), SAMPLE_LINES))
    delimiter, line, header = csv_cells.likeliest_header(path, start, wanted, _name)
    for name in wanted:
        if _name(name) not in map(_name, header):
            raise MissingColumnError(f"{path}: {unknown('column', name, filter(None, header))}")
        if [tidy(cell) for cell in header].count(tidy(name)) > 1:
            raise UpslopeError(f"{path} has two columns named {name}.")
    sample = [(number, cells) for number, cells in csv_cells.rows(path, start, delimiter) if number > line]
    for number, cells in sample:
        if any(map(csv_cells.NUMERAL.fullmatch, cells[len(header) :])):
            raise UpslopeError(f"{path}, line {number}: there are more numbers than the header has names.")
    numerals = (cell for _, cells in sample for cell in cells if csv_cells.NUMERAL.fullmatch(cell))
    mark = csv_cells.decimal_mark(numerals, delimiter)
    lines = io.StringIO(text)
    for _ in range(line - 1):
        lines.readline()
    try:
        # With no mark known, every cell stays text, and `numbers` refuses any that could be read two ways.
        table = pd.read_csv(
            lines, sep=delimiter, decimal=mark or ".", dtype=None if mark else str, skipinitialspace=True,
            index_col=False, usecols=range(len(header)), low_memory=False,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        raise UpslopeError(f"{path} is not a table: {error}") from None
    if table.empty:
        raise UpslopeError(f"{path} has no rows under its header.")
    return table, mark


def numbers(column: pd.Series, mark: str | None) -> NumpyArray | None:
    """A cell that is no number, such as `Bad` or `#N/A`, becomes NaN. None for a column that is mostly such."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        return values if np.isfinite(values).any() else None
    codes, cells = pd.factorize(column)

    def number(cell: object) -> float:
        text = ACCOUNTANTS_NEGATIVE.sub(r"-\1\2", " ".join(unicodedata.normalize("NFKC", str(cell)).split()))
        try:
            return csv_cells.number(text, mark)
        except ValueError as error:
            if csv_cells.EITHER_WAY.fullmatch(text):
                raise UpslopeError(f"In the column {column.name!r}, {text!r} {error}.") from None
            return np.nan

    # The first few cells tell a column of text, whose every cell may differ.
    if not np.isfinite([*map(number, cells[:20])]).any():
        return None
    values = np.array([*map(number, cells), np.nan])[codes]
    return values if np.isfinite(values).sum() > (codes >= 0).sum() / 2 else None


def seconds(column: pd.Series) -> NumpyArray | None:
    """From dates or times of day. Of the ways to read them, it takes the one that reads most, and then spans least."""
    if column.head(SAMPLE_LINES).str.contains(r":\d\d[.,]\d", na=False).any():  # whole seconds may lack their ".0"
        column = column.str.replace(r"(:\d\d),", r"\1.", regex=True).str.replace(WHOLE_SECOND, r"\1.0", regex=True)
    found = []
    for shape in DATE_SHAPES:
        with warnings.catch_warnings(action="ignore"):  # that the format had to be guessed
            if pd.to_datetime(column.dropna().head(20), errors="coerce", utc=True, **shape).isna().all():
                continue
            times = pd.to_datetime(column, errors="coerce", utc=True, **shape)
        found.append((times - times.min()).dt.total_seconds().to_numpy(float, na_value=np.nan))
        if "format" in shape:
            break
    return min(found, key=lambda times: (np.isnan(times).sum(), np.nanmax(times)), default=None)
