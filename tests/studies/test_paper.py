import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from upslope.reproduce import bandit, control, figures, octopus
from upslope.reproduce.protocol import CANDIDATES, TUNING_SEEDS, Lab, tuned


def reproduce(*arguments, cwd):
    command = [sys.executable, "-m", "upslope", "reproduce", *arguments, "--json"]
    answer = json.loads(subprocess.check_output(command, cwd=cwd))
    return answer, {(row["task"], row["series"]): row for row in answer["results"]}


@pytest.mark.parametrize("name", ["bandit", *(pytest.param(x, marks=pytest.mark.slow) for x in ("control", "octopus"))])
def test_quick_reproductions_write_a_figure_and_tables(name, tmp_path):
    answer, rows = reproduce(name, "--quick", cwd=tmp_path)
    assert {Path(file).name for file in answer["files"]} == {
        f"{name}.png",
        "curves.csv",
        "summary.csv",
        "settings.toml",
    }
    with (tmp_path / answer["out"] / "curves.csv").open() as file:
        assert {(row["task"], row["series"]) for row in csv.DictReader(file)} == {
            key for key in rows if rows[key]["runs"]
        }
    if name == "bandit":
        assert rows["bandit25", "COPDAC-B"]["median_cost"] < 0.1 < rows["bandit25", "SAC-B"]["median_cost"]
    if name == "control":
        assert rows["pendulum", control.DEFAULTS]["final_return"] > 0


def test_every_series_gets_the_same_tuning():
    searched = [(panel, bandit.candidates()) for panel in bandit.PANELS]
    searched += [(panel, control.candidates(control.DISCOUNTS[panel.key])) for panel in control.PANELS]
    for panel, candidates in searched:
        assert {len(options) for options in candidates.values()} == {CANDIDATES}
        assert tuned(panel).keys() == candidates.keys()
    assert min(TUNING_SEEDS) >= max(bandit.RUNS, control.RUNS)


def test_a_sweep_picks_the_best_and_never_one_that_diverged(tmp_path):
    options = [{"agent": "copdac-b", "learning_rate": rate} for rate in (50.0, 0.0001, 0.1)]
    panel = bandit.PANELS[0]._replace(steps=1000, evaluations=3)
    assert Lab(tmp_path, progress=False).sweep(panel, {"only": options}) == {"only": options[2]}
    with (tmp_path / "sweep.csv").open() as file:
        assert [int(row["diverged"]) > 0 for row in csv.DictReader(file)] == [True, False, False]


def test_bands_are_students_intervals():
    values = np.random.default_rng(0).normal(size=(7, 3))
    expected = scipy.stats.t.interval(0.95, 6, values.mean(0), scipy.stats.sem(values))
    np.testing.assert_allclose(figures.interval(values)[1:], expected)


@pytest.mark.slow
def test_the_full_reproductions(tmp_path):
    rows = {
        key: row for name in ("bandit", "control", "octopus") for key, row in reproduce(name, cwd=tmp_path)[1].items()
    }
    leads = [
        rows[panel.key, "SAC-B"]["median_cost"] / rows[panel.key, "COPDAC-B"]["median_cost"] for panel in bandit.PANELS
    ]
    assert 1 < leads[0] < leads[1] < leads[2]
    assert all(rows[panel.key, control.DEFAULTS]["solved"] >= 29 for panel in control.PANELS)
    assert rows[octopus.NEAR.key, "COPDAC-Q"]["reached"] >= 9
