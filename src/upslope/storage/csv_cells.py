"""The header of a CSV file, as spreadsheets save one, and the numbers in its cells."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from upslope.errors import UpslopeError

DELIMITERS = ",;\t|"
TITLE_LINES = 50  # the most that may come before the header
YES = ("true", "yes", "1", "1.0")  # as a flag is written
UNIT = re.compile(r"\s*(.+?)\s*[\[(]([^\[\]]*[^\[\]\d\s][^\[\]]*)[\])]\s*")  # but an index, as in y[0], is no unit
NUMERAL = re.compile(r"[+\-−]?[\d., '’]*\d(?:[eE][+-]?\d+)?\s?%?")
PLAIN = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]+)?")
# Thousands set apart by one mark, and perhaps a fraction after another: 1,234,567.8 or 1 234,5
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '’])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d*)?")
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is a little over one, or over a thousand


def text_of(path: Path) -> str:
    try:
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UpslopeError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UpslopeError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [" ".join(cell.split()) for cell in cells]
    except csv.Error as error:
        raise UpslopeError(f"{path}, line {reader.line_num}: {error}. Is a quotation mark left open?") from None


def tidy(name: str) -> str:
    return name.lower().replace(" ", "").replace("_", "").replace("-", "")


def with_unit_in_brackets(label: str) -> str:
    """`Angle (rad)` and `Angle[rad]` become `Angle [rad]`."""
    parts = UNIT.fullmatch(label)
    return f"{parts[1]} [{parts[2].strip()}]" if parts else " ".join(label.split())


def likeliest_header(
    path: Path, text: str, columns: Sequence[str], plain: Callable[[str], str]
) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the first row that names the most columns, or else of the first widest."""
    wanted = set(map(plain, columns))
    candidates = [
        (delimiter, line, cells)
        for delimiter in DELIMITERS
        for line, cells in itertools.islice(rows(path, text, delimiter), TITLE_LINES + 1)
    ]
    return max(
        candidates,
        key=lambda row: (len(wanted.intersection(map(plain, row[2]))), sum(map(_is_word, row[2]))),
        default=(",", 1, []),
    )


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _bare(cell: str) -> str:
    return cell.replace("−", "-").removesuffix("%").strip()


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that the file's unmistakable numbers use, if they agree."""
    marks, cells = set(), list(cells)
    has_comma = "," in "".join(cells)
    for text in map(_bare, cells):
        if "." in marks and not has_comma:  # no later cell can disagree
            break
        if grouped := GROUPED.fullmatch(text):
            marks.add(grouped[2])
        elif text.count(".") + text.count(",") == 1:  # and so no date, such as 31.01.2024
            marks.update(mark for mark in ".," if mark in text)
    marks.discard(None)
    if not marks and delimiter == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def number(cell: str, mark: str | None) -> float:
    """Reads 0.25, 0,25, 25%, 1/4 and 1,234.5. Raises ValueError, with the reason, for anything else."""
    if mark == "." and PLAIN.fullmatch(cell):  # nearly every cell of a large file
        return float(cell)
    text = _bare(cell)
    if either := EITHER_WAY.fullmatch(text):
        if mark is None:
            raise ValueError(f"could be {text.replace(',', '.')}0 or {text.replace(either[1], '')}. Write one of those")
        text = text if either[1] == mark else text.replace(either[1], "")
    elif grouped := GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    numerator, slash, denominator = text.replace(",", ".").partition("/")
    try:
        value = float(numerator) / (float(denominator) if slash else 1) / (100 if cell.endswith("%") else 1)
    except ValueError, ZeroDivisionError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("is not a finite number")
    return value
