"""The benchmark's own side runs. Nothing here judges a time."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parent.parent / "benchmarks" / "run.py"


@pytest.mark.parametrize("row", ["12", *(pytest.param(row, marks=pytest.mark.slow) for row in ("4", "14", "15b"))])
def test_each_kind_of_row_gives_a_figure(row):
    table = subprocess.check_output([sys.executable, RUN, "--alone", "--repeats=1", f"--rows={row}"], encoding="utf-8")
    assert re.fullmatch(rf"\| {row} \|[^|]+\|[^|]+\| [\d,.]+ \(.*", table.splitlines()[-1])
