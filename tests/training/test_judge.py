"""Scores during a run: whole episodes where they can be had, marks where not, and a best chosen on equal terms."""

import csv
import shutil
from pathlib import Path

import gymnasium
import pytest
from chores import Chore, CompiledChore, train

import upslope
from upslope.reports import progress
from upslope.training import trainer
from upslope.training.scoring.evaluator import Evaluator

LONG = {"length": 10_500, "wage": -1 / 1024, "bonus": -5.0}
WHOLE = -10_500 / 1024 - 5


def evaluations(run):
    return [(row["eval_return"], row["eval_capped"]) for row in run.metrics if row["eval_return"] is not None]


@pytest.mark.parametrize("env", [Chore, CompiledChore])
def test_an_episode_is_scored_whole_once_training_has_seen_one_so_long(env, tmp_path):
    options = {"env_args": LONG, "steps": 12_000, "eval_every": 6_000, "out": tmp_path, "until_return": -1}
    paused = train(env, stop_at=11_000, eval_episodes=1, **options)
    assert (paused.steps, paused.capped) == (11_000, 1)  # the part of an episode did not count as reaching −1
    run = upslope.resume(tmp_path, env, progress=False)
    assert evaluations(run) == [(-600 / 1024, 1), (WHOLE, 0)]
    assert (run.best_return, run.capped) == (WHOLE, 0)
    result = upslope.evaluate(upslope.load(tmp_path), env, 1)
    assert (result.mean, result.capped) == (WHOLE, 0)


def test_a_time_limit_inside_a_vector_is_found_by_training():
    def make():
        return gymnasium.vector.SyncVectorEnv([lambda: gymnasium.wrappers.TimeLimit(Chore(wage=1), 10_010)])

    assert evaluations(train(make, steps=10_020, eval_every=10_020)) == [(10_010, 0)]


def test_an_endless_task_is_evaluated_briefly_and_marked(capsys, tmp_path):
    made = []

    def make():
        made.append(Chore(wage=1))
        return made[-1]

    run = upslope.train(make, steps=6_000, out=tmp_path)
    assert [env.steps for env in made] == [6_000, 600]
    assert evaluations(run) == [(200, 1)] * 3
    err = capsys.readouterr().err
    assert "cap of 200 steps" in err
    assert "return 200 (cut off)" in err
    with (tmp_path / "metrics.csv").open() as file:
        assert list(csv.DictReader(file))[-1]["eval_capped"] == "1"


def test_an_endless_vectors_copies_share_the_cap():
    def make():
        return gymnasium.vector.SyncVectorEnv([lambda: Chore(wage=1)] * 2)

    assert evaluations(train(make, steps=4_000, eval_every=4_000)) == [(200, 2)]


def test_the_time_left_counts_the_evaluations_to_come(monkeypatch):
    shown = {}
    monkeypatch.setattr(trainer, "RATE_SECONDS", 0)
    monkeypatch.setattr(Evaluator, "seconds", 3600.0)
    monkeypatch.setattr(progress.Progress, "show", lambda self, done, total, text: shown.update({done: text}))
    train(Chore, steps=600)
    assert [shown[step].split()[-2][:4] for step in (200, 400, 600)] == ["2:00", "1:00", "0:00"]


def test_only_an_mdps_discount_becomes_the_agents():
    assert train(CompiledChore(**LONG), stop_at=0).agent.discount == 0.99


@pytest.mark.parametrize(
    ("first", "then", "before", "after"),
    [
        ({"eval_env": lambda: Chore(2, wage=50), "env_args": {"length": 2, "wage": 1}}, {}, 100, 2),
        ({"env_args": {"length": 2, "wage": 50}}, {"env_args": {"wage": 1}}, 100, 2),
        ({"env_args": {"length": 2, "wage": 1}}, {"env": lambda: Chore(4, wage=-1)}, 2, -4),
    ],
)
def test_a_resumed_runs_best_is_scored_again_on_the_new_terms(first, then, before, after, tmp_path, capsys):
    assert train(Chore, out=tmp_path, stop_at=200, **first).best_return == before
    run = upslope.resume(tmp_path, **{"env": Chore} | then)
    assert f"scored again on the present terms: {after}, where it had {before}." in capsys.readouterr().err
    assert (run.best_return, upslope.load(tmp_path / "best.safetensors").origin.steps) == (after, 400)


def test_on_the_same_terms_nothing_is_said(tmp_path, capsys):
    train(Chore, env_args={"length": 2, "wage": 1}, out=tmp_path, stop_at=200)
    upslope.resume(tmp_path, Chore)
    assert "best" not in capsys.readouterr().err


def test_until_return_is_met_by_the_latest_policy_and_not_by_an_old_best(tmp_path):
    train(Chore, env_args={"length": 2, "wage": 1}, steps=1_000, until_return=10, out=tmp_path, stop_at=300)
    run = upslope.resume(tmp_path, Chore, env_args={"wage": 5}, progress=False)
    assert (run.steps, run.reached, run.mean_return) == (400, True, 10)


def test_a_best_that_cannot_be_scored_again_is_set_aside(tmp_path, capsys):
    train(Chore(2, wage=1), eval_env=Chore(2, wage=50), out=tmp_path, stop_at=200)
    run = upslope.resume(tmp_path, Chore(2, wage=1))
    assert "chosen afresh" in capsys.readouterr().err
    assert (run.best_return, run.mean_return) == (2, 2)
    assert upslope.load(tmp_path / "best-200.safetensors").origin.steps == 200


def test_the_metrics_of_format_1_gain_the_new_columns(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "reference" / "format-1" / "q-learning", tmp_path / "run")
    run = upslope.resume(folder, stop_at=200, progress=False)
    for row in run.metrics:  # as a format-1 run holds them
        del row["eval_capped"]
    upslope.resume(run, progress=False)
    with (folder / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["step"], "eval_capped" in row, None in row) for row in rows] == [
        (step, True, False) for step in ("200", "400")
    ]
    assert upslope.resume(folder, progress=False).steps == 400
