"""No accelerator is used here. XLA's second host device stands in for one that JAX would choose by default."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest
from chores import Chore, train

import upslope
from upslope.compiling import device
from upslope.training.drivers.collector import Collector

TWO_DEVICES = """
import jax, upslope
from chores import Chore, CompiledChore, train
from upslope.evaluation import compiled_evaluation
from upslope.studies import many
from upslope.training import trainer

jax.config.update("jax_default_device", jax.devices()[1])
used, attend, episodes = set(), trainer.Trainer.attend, compiled_evaluation._episodes

def note(tree):
    used.update(one.id for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array) for one in leaf.devices())
    return tree

trainer.Trainer.attend = lambda self: note(self.driver.learner) and attend(self)
compiled_evaluation._episodes = lambda *arguments: note(episodes(*arguments))
for env in (Chore, CompiledChore):
    run = train(env, stop_at=200)
    upslope.evaluate(upslope.resume(run, progress=False).policy, env, 5, max_steps=5)
with upslope.Trainee(Chore.observation_space, Chore.action_space, steps=400, progress=False) as trainee:
    trainee.act(0)
    trainee.observe(0, 1.0)
advance = many._advance
many._advance = lambda *arguments: note(advance(*arguments))
many._advance.lower = advance.lower
upslope.train_many(CompiledChore(length=2), [(upslope.QLearning(), 0)], steps=64, evaluations=2)
assert used == {0}, used
used.clear()
train(CompiledChore, settings={"device": "cpu:2"})
assert used == {2}, used
upslope.train_many(CompiledChore(length=2), [(upslope.QLearning(), 0)], steps=64, evaluations=2, device="cpu:2")
assert used == {2}, used
assert jax.numpy.zeros(1).devices() == {jax.devices()[1]}
"""


@pytest.mark.slow
def test_a_run_stays_on_its_own_device_whichever_is_jaxs_default():
    paths = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", TWO_DEVICES], env=variables, check=True)


def test_the_device_is_chosen_during_a_run_and_left_as_found():
    seen = []
    train(Chore, on_metrics=lambda row: seen.append(jax.config.jax_default_device))
    assert set(seen) == {jax.devices("cpu")[0]}
    with upslope.Trainee(Chore.observation_space, Chore.action_space, progress=False):
        assert jax.config.jax_default_device is None


def test_a_trainee_chooses_the_device_for_each_call(monkeypatch):
    seen, choose = [], Collector.choose
    monkeypatch.setattr(Collector, "choose", lambda self: seen.append(jax.config.jax_default_device) or choose(self))
    with upslope.Trainee(Chore.observation_space, Chore.action_space, progress=False) as trainee:
        trainee.act(0)
    assert seen == [jax.devices("cpu")[0]]


def test_an_accelerator_multiplies_in_full_float32(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda backend: [mock.Mock(platform=backend)])
    monkeypatch.setattr(jax, "default_device", mock.MagicMock())
    with device.on("gpu"):
        assert (jax.config.jax_default_matmul_precision, device.chosen()) == ("float32", "gpu")
    assert (jax.config.jax_default_matmul_precision, device.chosen()) == (None, "cpu")


@pytest.mark.parametrize(
    ("name", "message"), [("tpu", "no tpu device"), ("cpu:99", "no device"), (0, "must be a name")]
)
def test_a_device_that_is_not_there_is_refused_before_anything_is_written(name, message, tmp_path):
    with pytest.raises(upslope.UpslopeError, match=message):
        train(Chore, device=name, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
