"""Files that earlier releases wrote open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from reference.write import Camera, Everything, answers, model_answer

import upslope
from upslope.storage.files import FORMAT_VERSION
from upslope.training.saving import checkpoint

HERE = Path(__file__).parent
RUNS = sorted(file.parent for file in HERE.glob("format-*/*/policy.safetensors"))
each_run = pytest.mark.parametrize("folder", RUNS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")


def reopened(folder, tmp_path, **options):
    env = {"nested": Everything, "images": Camera}.get(folder.name)
    return upslope.resume(shutil.copytree(folder, tmp_path / "run"), env, progress=False, **options)


def expected(folder):
    return pytest.approx(json.loads((folder.parent / "answers.json").read_text())[folder.name], rel=1e-4, abs=1e-5)


def test_every_format_has_files():
    assert {folder.parent.name for folder in RUNS} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}


@each_run
def test_a_policy_answers_as_it_did(folder):
    assert answers(upslope.load(folder)) == expected(folder)


@each_run
def test_a_checkpoint_opens_with_all_that_it_had_learnt(folder, tmp_path):
    stored = checkpoint.read(folder, None)
    run = reopened(folder, tmp_path, stop_at=stored.steps)
    assert answers(run.policy) == expected(folder)
    assert run.settings.items() >= stored.settings.items()
    for path, array in stored.arrays.items():
        if path in run.arrays and path.startswith(("agent", "rollout")):
            np.testing.assert_array_equal(run.arrays[path], array, path)


@pytest.mark.parametrize("file", sorted(HERE.glob("format-*/model.safetensors")), ids=lambda file: file.parent.name)
def test_a_model_plays_as_it_did(file):
    assert model_answer(file) == expected(file.with_suffix(""))


def test_a_run_from_before_sac_had_an_actor_delay_continues_without_one():
    agent = checkpoint.read(HERE / "format-1" / "sac", None).agent
    assert (agent.actor_delay, agent.layer_norm) == (1, False)


@pytest.mark.slow
@each_run
def test_a_run_continues_to_its_budget(folder, tmp_path):
    run = reopened(folder, tmp_path)
    assert run.steps == 400
    assert answers(run.policy) != expected(folder)
