import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from upslope.cli.main import app
from upslope.reproduce import bandit, control, figures, octopus
from upslope.reproduce.protocol import CANDIDATES, TUNING_SEEDS, Lab, tuned


@pytest.fixture
def reproduce(one_batch, tmp_path, monkeypatch, capfd):
    def command(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            app(["reproduce", *arguments, "--json"])
        answer = json.loads(capfd.readouterr().out)
        return answer, {(row["task"], row["series"]): row for row in answer["results"]}

    monkeypatch.chdir(tmp_path)
    return command


@pytest.mark.parametrize("name", ["bandit", *(pytest.param(x, marks=pytest.mark.slow) for x in ("control", "octopus"))])
def test_quick_reproductions_write_a_figure_and_tables(name, reproduce, tmp_path, monkeypatch):
    monkeypatch.setattr(bandit, "BENCHMARKS", bandit.BENCHMARKS[1:2])  # each size of action is three more programs
    answer, rows = reproduce(name, "--quick")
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
    searched = [(benchmark, bandit.candidates()) for benchmark in bandit.BENCHMARKS]
    searched += [(benchmark, control.candidates(control.DISCOUNTS[benchmark.key])) for benchmark in control.BENCHMARKS]
    for benchmark, candidates in searched:
        assert {len(options) for options in candidates.values()} == {CANDIDATES}
        assert tuned(benchmark).keys() == candidates.keys()
    assert min(TUNING_SEEDS) >= max(bandit.RUNS, control.RUNS)


def test_a_sweep_picks_the_best_and_never_one_that_diverged(one_batch, tmp_path):
    options = [{"agent": "copdac-b", "learning_rate": rate} for rate in (50.0, 0.0001, 0.1)]
    benchmark = bandit.BENCHMARKS[1]._replace(steps=1000, evaluations=3)
    assert Lab(tmp_path, progress=False).sweep(benchmark, {"only": options}) == {"only": options[2]}
    with (tmp_path / "sweep.csv").open() as file:
        assert [int(row["diverged"]) > 0 for row in csv.DictReader(file)] == [True, False, False]


def test_bands_are_students_intervals():
    values = np.random.default_rng(0).normal(size=(7, 3))
    expected = scipy.stats.t.interval(0.95, 6, values.mean(0), scipy.stats.sem(values))
    np.testing.assert_allclose(figures.interval(values)[1:], expected)


@pytest.mark.slow
def test_the_full_reproductions(reproduce):
    rows = {key: row for name in ("bandit", "control", "octopus") for key, row in reproduce(name)[1].items()}
    leads = [
        rows[benchmark.key, "SAC-B"]["median_cost"] / rows[benchmark.key, "COPDAC-B"]["median_cost"]
        for benchmark in bandit.BENCHMARKS
    ]
    assert 1 < leads[0] < leads[1] < leads[2]
    assert all(rows[benchmark.key, control.DEFAULTS]["solved"] >= 29 for benchmark in control.BENCHMARKS)
    assert rows[octopus.NEAR.key, "COPDAC-Q"]["reached"] >= 9
