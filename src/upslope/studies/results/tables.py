"""Tables of results as text, HTML and CSV. In each, a label stays text."""

import csv
import html
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

from upslope.reports.columns import table
from upslope.storage.spreadsheet import as_text
from upslope.studies.saving.study_folder import write_text


class ResultTable(NamedTuple):
    header: tuple[str, ...]
    rows: list[Any]  # of text

    def __str__(self) -> str:
        return "\n".join(table([self.header, *self.rows]))

    def html(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        return f"<table>{line('th', self.header)}{''.join(line('td', row) for row in self.rows)}</table>"


def number(value: float, style: str = ".4g") -> str:
    return "failed" if value == -math.inf else format(value, ",.0f" if 1e3 <= abs(value) < 1e12 else style)


def marked(text: str, capped: int) -> str:
    return f"{text} (cut off)" if capped else text


def interval(low: float, high: float, style: str = ".4g") -> str:
    if math.isnan(low):
        return "none, from one seed"
    return "failed" if high == -math.inf else f"{number(low, style)} to {number(high, style)}"


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    if rows:
        text = io.StringIO()
        lines = [rows[0], *(row.values() for row in rows)]
        csv.writer(text).writerows(["" if cell is None else as_text(cell) for cell in line] for line in lines)
        write_text(path, text.getvalue())
