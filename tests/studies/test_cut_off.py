"""Episodes with no time limit, in studies: whole where training saw one end, and marked everywhere where not."""

import csv

import pytest
from chores import Chore, CompiledChore, train

import upslope
from upslope.studies.results import charts

QUICK = {"episodes": 2, "cores": 1, "progress": False}


def column(path, name="capped"):
    with path.open(encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.slow
def test_a_comparison_scores_long_episodes_whole_and_marks_those_cut_off(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    envs = {"long": lambda: Chore(10_200, bonus=7), "endless": lambda: Chore(wage=1)}
    options = {"seeds": 1, "steps": 10_400, "settings": {"eval_every": 10_000}, "out": "~/study", **QUICK}
    agents, out = {"one": "q-learning", "two": "q-learning"}, tmp_path / "study"
    upslope.compare(envs, agents, **options)
    found = upslope.compare(envs, agents, **options)  # from the folder
    assert [(run.score, run.episodes, run.capped) for run in found.runs] == [(7, 2, 0)] * 2 + [(10_000, 1, 1)] * 2
    assert upslope.evaluate(found.runs[0].policy, envs["long"], 1).mean == 7
    for env, marks in ((None, 3), ("long", 0), ("endless", 3)):  # two scores and a verdict
        assert "".join(map(str, found.tables(env))).count("(cut off)") == marks
    assert "In 2 of 4 runs an episode was cut off" in str(found)
    assert "10,000 (cut off)" in (out / "report.html").read_text("utf-8")
    assert column(out / "scores.csv") == ["1", "1", "0", "0", "1", "1"]
    assert column(out / "pairs.csv") == ["2", "0", "2"]
    assert column(out / "runs.csv") == ["0", "0", "1", "1"]
    assert column(out / "curves.csv") == ["True", "False"] * 2 + ["True"] * 4
    panels = charts.draw([found.runs_of("long", "one")]).axes
    rings = [line for axes in panels for line in axes.lines if line.get_markerfacecolor() == "none"]
    assert [len(line.get_xdata()) for line in rings] == [1, 1, 0]


def test_a_search_marks_scores_that_were_cut_off(shared_worker, tmp_path):
    pytest.importorskip("optuna")
    few = {"trials": 1, "seeds": 1, "check_seeds": 1, "steps": 200, "space": {"discount": (0.5, 0.9)}}
    tuned = upslope.tune(Chore, "q-learning", out=tmp_path, **few, **QUICK)
    assert "cut off" in tuned.verdict
    assert "cut off" in (tmp_path / "best.toml").read_text()
    assert column(tmp_path / "trials.csv") == ["1"]
    assert "0 (cut off)" in tuned._trials_html()


def test_members_of_a_sweep_are_scored_whole_once_they_have_seen_an_episode_end():
    env = CompiledChore(length=10_100, bonus=3.0)
    [member] = upslope.train_many(env, [(upslope.QLearning(), 0)], steps=12_000, evaluations=3)
    assert (member.returns.tolist(), member.capped.tolist()) == ([0, 0, 3], [1, 1, 0])
    assert upslope.evaluate(member.policy, env, 1).mean == 3


def test_a_plot_marks_evaluations_that_were_cut_off(tmp_path):
    train(Chore, out=tmp_path)
    with pytest.warns(UserWarning, match="Predicted values are left out"):
        figure = upslope.plot(tmp_path)
    assert "cut off" in figure.axes[0].get_legend().get_texts()[0].get_text()


def test_a_study_takes_no_device():
    with pytest.raises(upslope.UpslopeError, match="A study runs on the CPU"):
        upslope.compare(Chore, ["q-learning"], settings={"device": "gpu"})
