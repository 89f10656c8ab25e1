import csv
import json
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from studied import Dial, same_weights

import upslope
from upslope.cli.main import app
from upslope.cli.studies import parse_agents

HOSTILE = ['<script>alert("x")</script>', "=1+cmd|' /C calc'!A0"]
LEARNS, IDLES = upslope.QLearning(), upslope.QLearning(learning_rate=0.0)
QUICK = {"steps": 200, "progress": False}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.sources = []
        self.text = ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def runs_begun(log):
    return len(log.read_text().split())


def test_each_run_is_the_run_alone():
    agent = upslope.COPDACB(horizon=8)
    envs = ["Pendulum-v1", "upslope/Pendulum-v1"]
    found = upslope.compare(envs, [agent], seeds=[3, 4], episodes=3, cores=2, **QUICK)
    assert len({run.score for run in found.runs}) == 4
    for run in found.runs:
        alone = upslope.train(run.env, agent, seed=run.seed, **QUICK)
        assert same_weights(run.policy, alone.policy)
        assert run.score == upslope.evaluate(alone.policy, episodes=3, seed=run.seed).mean
    assert [score.env for score in found.scores] == [None, *envs]


def test_verdicts_and_files_in_which_labels_stay_text(shared_worker, tmp_path):
    agents = {HOSTILE[0]: IDLES, HOSTILE[1]: LEARNS, "twin": LEARNS}
    found = upslope.compare({"<i>$dial$": Dial}, agents, seeds=6, out=tmp_path, cores=1, **QUICK)
    verdicts = {(pair.agent, pair.other): (pair.probability, pair.separated) for pair in found.pairs}
    assert verdicts[HOSTILE[1], HOSTILE[0]] == (1, True)
    assert verdicts[HOSTILE[1], "twin"] == (0.5, False)
    assert f"these seeds cannot separate {HOSTILE[1]} and twin" in str(found)

    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert not page.tags & {"script", "i", "link"}
    assert all(label in page.text for label in [*HOSTILE, "<i>$dial$", "learning_rate"])
    assert [source[:14] for source in page.sources] == ["data:image/png"]
    for name in ("scores", "pairs", "runs", "curves"):
        with (tmp_path / f"{name}.csv").open(encoding="utf-8") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert f"'{HOSTILE[1]}" in cells
        assert not any(cell.startswith("=") for cell in cells)


def test_a_failed_run_is_counted(shared_worker, tmp_path):
    env_args = {"log": str(tmp_path / "log"), "trouble": "raise once"}
    found = upslope.compare(Dial, LEARNS, seeds=4, env_args=env_args, out=tmp_path / "study", cores=1, **QUICK)
    assert [run.score is None for run in found.runs] == [False, True, False, False]
    assert (found.scores[0].runs, found.scores[0].failed) == (4, 1)
    assert "ZeroDivisionError: <b>the sensor" in Page((tmp_path / "study/report.html").read_text("utf-8")).text
    json.dumps(found.data(), allow_nan=False)

    found = upslope.compare(Dial, LEARNS, seeds=4, env_args=env_args, out=tmp_path / "study", cores=1, **QUICK)
    assert (found.scores[0].failed, runs_begun(tmp_path / "log")) == (0, 5)  # it alone was tried again


def test_a_run_whose_worker_dies_is_tried_again(shared_worker, tmp_path):
    env_args = {"log": str(tmp_path / "log"), "trouble": "die once"}
    found = upslope.compare(Dial, LEARNS, seeds=2, env_args=env_args, **QUICK)
    assert (found.scores[0].failed, runs_begun(tmp_path / "log")) == (0, 3)


def test_an_environment_that_exits_fails_only_its_run(shared_worker, tmp_path):
    found = upslope.compare(Dial, LEARNS, seeds=1, env_args={"log": str(tmp_path / "log"), "trouble": "exit"}, **QUICK)
    assert found.runs[0].error == "SystemExit: the plant has tripped"


def test_an_interrupted_study_continues_and_grows_without_repeats(shared_worker, tmp_path):
    log = tmp_path / "log"
    options = {"env_args": {"log": str(log)}, "out": tmp_path / "study", "cores": 1, **QUICK}

    def interrupt(run):
        if run.seed == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        upslope.compare(Dial, LEARNS, seeds=3, on_run=interrupt, **options)
    assert runs_begun(log) == 2
    found = upslope.compare(Dial, LEARNS, seeds=4, **options)
    assert runs_begun(log) == len(found.runs) == 4
    assert same_weights(found.runs[0].policy, upslope.train(Dial, LEARNS, **QUICK).policy)
    with pytest.raises(upslope.UpslopeError, match="a different study"):
        upslope.compare(Dial, LEARNS, seeds=4, **{**options, "steps": 300})
    with pytest.raises(upslope.UpslopeError, match="seeds or trials that this one lacks"):
        upslope.compare(Dial, LEARNS, seeds=2, **options)


def test_the_command_takes_a_file_and_notices_when_its_helper_changes(shared_worker, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("pay.py").write_text("BONUS = 100")
    Path("paid.py").write_text(
        "import gymnasium, pay\n"
        "def make(): return gymnasium.wrappers.TransformReward(gymnasium.make('FrozenLake-v1'), lambda r: pay.BONUS)"
    )
    command = ["compare", "paid.py:make", "--agents", "q-learning:discount=0.5"]
    command += ["--seeds", "1", "--steps", "200", "--out", "study", "--json"]
    with pytest.raises(SystemExit, match=r"^0$"):
        app(command)
    answer = json.loads(capfd.readouterr().out)
    assert answer["scores"][0]["iqm"] > 100
    assert upslope.load(Path("study", answer["runs"][0]["policy"])).origin.steps == 200
    Path("pay.py").write_text("BONUS = 5")
    with pytest.raises(SystemExit, match=r"^2$"):
        app(command)
    assert "environments' code" in capfd.readouterr().err


def test_agents_as_typed():
    found = parse_agents("SAC, td3:hidden=32,32:noise=0.1,ddpg:hidden=8,8", {})
    assert [(one["agent"], one.get("hidden")) for one in found.values()] == [
        ("sac", None),
        ("td3", (32, 32)),
        ("ddpg", (8, 8)),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": ["sac"]}, "needs continuous actions"),
        ({"agents": ["dqn", "dqn"]}, "both called"),
        ({"agents": []}, "at least one agent"),
        ({"seeds": [1, 1]}, "each once"),
        ({"seeds": 10**6}, "seeds"),
        ({"settings": {"seed": 1}}, "its own seeds"),
        ({"settings": {"until_return": 1}}, "whole budget"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(upslope.UpslopeError, match=message):
        upslope.compare(Dial, **{"agents": ["q-learning"], "out": tmp_path / "study", **options})
    assert not (tmp_path / "study").exists()
