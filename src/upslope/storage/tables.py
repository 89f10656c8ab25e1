"""A large table, as historians and spreadsheets save one, read by pandas."""

import io
import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from upslope.common.arrays import NumpyArray
from upslope.errors import MissingColumnError, UpslopeError, unknown
from upslope.storage import csv_cells
from upslope.storage.csv_cells import UNIT, tidy

SAMPLE_LINES = 2_000  # that show the decimal mark
SPARE_CELLS = 8  # empty ones, that a row may have beyond its header
EVERY_LINE: dict[str, Any] = {"na_filter": False, "skip_blank_lines": False}
INVISIBLE = re.compile(r"[\x00-\x1f\u200b\ufeff]")  # would make two states of one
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


def _start(text: str) -> str:
    return "\n".join(text.split("\n", SAMPLE_LINES)[:SAMPLE_LINES])


def read_frame(path: Path, wanted: Sequence[str]) -> tuple[pd.DataFrame, str | None]:
    """The table under the row that names the most of `wanted`; and its decimal mark, if its numbers agree on one."""
    text = csv_cells.text_of(path)
    if not text.strip():
        raise UpslopeError(f"{path} is empty.")
    start = _start(text)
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
    # With no mark known, every cell stays text, and `numbers` refuses any that could be read two ways.
    options = {"decimal": mark or ".", "dtype": None if mark else str, "usecols": range(len(header))}
    table = _parsed(path, text, line - 1, delimiter, **options)
    if table.empty:
        raise UpslopeError(f"{path} has no rows under its header.")
    return table, mark


def read_cells(
    path: Path, labels: Sequence[str], amounts: Sequence[str], optional: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    """These columns, with the rows' line numbers for an index; and the delimiter.

    They are text, unless all amounts are plain numbers. Labels that are plain whole numbers are then numbers too.
    A last column is named after the first of `optional`. It is any of those that the file has, and may be empty.
    """
    text = csv_cells.text_of(path).replace("\0", "\x01")  # at which pandas would silently end a cell
    start, columns = _start(text), (*labels, *amounts)
    delimiter, line, header = csv_cells.likeliest_header(path, start, columns, tidy)
    header = list(map(tidy, header))
    for column in columns:
        if (count := header.count(tidy(column))) != 1:
            found = f"{count} columns" if count else "no column"
            raise MissingColumnError(
                f"{path}, line {line}: the header has {found} named {column}. It needs {', '.join(columns)}."
            )
    places = ([header.index(tidy(column)) for column in group] for group in (labels, amounts))
    raw = _plain_rows(path, text, line, delimiter, len(header), *places)
    if raw is None:
        names = range(len(header) + SPARE_CELLS)
        raw = _parsed(path, text, line - 1, delimiter, dtype=object, names=names, **EVERY_LINE).iloc[1:]
    lines = line + np.arange(1, len(raw) + 1)

    def cells(place: int, as_text: bool = True) -> NumpyArray:
        if raw[place].dtype.kind in "if" and not as_text:
            return raw[place].to_numpy()
        codes, distinct = pd.factorize(raw[place])
        # A mark of byte order, like the header, comes again where two files were joined.
        return np.array([" ".join(str(cell).removeprefix("\ufeff").split()) for cell in distinct], object)[codes]

    def refuse(rows: NumpyArray, why: str) -> None:
        if rows.any():
            raise UpslopeError(f"{path}, line {lines[rows.argmax()]}: {why}")

    for place in range(len(header), raw.shape[1]):
        refuse(cells(place) != "", f"there are more cells than columns. Quote any cell that holds {delimiter!r}.")
    picked = {column: cells(header.index(tidy(column)), as_text=False) for column in columns}
    for texts in (column for column in picked.values() if column.dtype == object):
        if hidden := INVISIBLE.search("".join(texts)):
            holds = np.array([hidden[0] in cell for cell in texts])
            refuse(holds, f"a cell holds the invisible character {hidden[0]!r}. Remove it.")
    filled = np.array([column != "" for column in picked.values()])
    broken = filled.any(0) & ~filled.all(0)
    broken[broken] = [not str(cell).lstrip().startswith("#") for cell in raw[0].to_numpy()[broken]]
    for column, has in zip(columns, filled, strict=True):
        refuse(broken & ~has, f"the {column} is empty.")
    kept, first = filled.all(0), picked[columns[0]]
    spellings = [cell for cell in pd.unique(first) if isinstance(cell, str) and tidy(cell) == tidy(columns[0])]
    for row in np.flatnonzero(spellings and pd.Index(first, object).isin(spellings)):  # the header again, perhaps
        kept[row] &= any(tidy(str(column[row])) != tidy(name) for name, column in picked.items())
    if not kept.any():
        raise UpslopeError(f"{path} has no rows under its header.")
    picked[optional[0]] = next((cells(header.index(name)) for name in optional if name in header), np.array(""))
    table = pd.DataFrame({name: pd.Series(column, lines, column.dtype) for name, column in picked.items()})
    return table[kept], delimiter


def _plain_rows(
    path: Path, text: str, line: int, delimiter: str, width: int, labels: list[int], amounts: list[int]
) -> pd.DataFrame | None:
    """The rows after `line`, if pandas can tell their numbers by itself, which is much quicker."""
    rows = (cells for number, cells in csv_cells.rows(path, _start(text), delimiter) if number > line)
    sample = (cells[place] for cells in rows for place in amounts if place < len(cells))
    if csv_cells.decimal_mark(sample, delimiter) != ".":
        return None
    body = text.split("\n", line)[-1].rstrip().encode()
    try:
        raw = pd.read_csv(
            io.BytesIO(body), sep=delimiter, header=None, skipinitialspace=True, low_memory=False, **EVERY_LINE
        )
    except pd.errors.ParserError, pd.errors.EmptyDataError:
        return None
    if raw.shape[1] != width or not all(raw[place].dtype.kind in "if" for place in amounts):
        return None
    kinds = {str(raw[place].dtype) for place in labels}
    is_exact = kinds == {"str"} or (kinds <= {"str", "int64"} and not _has_padded_number(body, delimiter))
    return raw if is_exact and all(np.isfinite(raw[place]).all() for place in amounts) else None


def _has_padded_number(text: bytes, delimiter: str) -> bool:
    """Whether a cell may begin as 01, +1 or -0 does. As a label, that is not the plain number."""
    codes = np.frombuffer(b"\n" + text + b"\n\n\n", np.uint8)
    before = np.flatnonzero((codes[:-3] == ord(delimiter)) | (codes[:-3] <= ord('"')))  # with spaces and new lines
    first, second, third = (codes[offset:][before] for offset in (1, 2, 3))
    is_padded = (first == ord("0")) & (second >= ord("0")) & (second <= ord("9"))
    is_signed = (first == ord("+")) | ((first == ord("-")) & (second == ord("0")) & (third != ord(".")))
    return bool((is_padded | is_signed).any())


def _parsed(path: Path, text: str, skipped: int, delimiter: str, **options: Any) -> pd.DataFrame:
    """Skipped lines are left blank, so that pandas' messages count lines as the user does."""
    rest = text.split("\n", skipped)[-1]
    try:
        return pd.read_csv(
            io.StringIO("\n" * skipped + rest), sep=delimiter, skiprows=skipped, skipinitialspace=True,
            index_col=False, low_memory=False, **options,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        reason = str(error).rpartition("error: ")[2].strip()
        raise UpslopeError(f"{path} is not a table: {reason}. Is a quotation mark left open, or missing?") from None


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
