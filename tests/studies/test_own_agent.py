"""An agent that is written outside the package, in every kind of study."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import own_agent
import pytest
from chores import CompiledChore
from probes import probe, train
from studied import Dial, same_weights

import upslope
from upslope.envs.loading.files import import_file

pytestmark = pytest.mark.usefixtures("shared_worker")
SMALL = {"hidden": (8,), "horizon": 16, "exploration_steps": 100.0, "learning_rate": 0.02}
QUICK = {"steps": 200, "progress": False}


def from_a_script(folder, edit=lambda text: text):
    """The class as a script that is run defines it, which no worker can import."""
    (folder / "script.py").write_text(edit(Path(own_agent.__file__).read_text("utf-8")), "utf-8")
    return runpy.run_path(str(folder / "script.py"))["PQN"]


def test_it_is_compared_and_its_study_continues_until_its_code_changes(tmp_path):
    ran = []

    def compare(scripts, seeds):
        agents = {"imported": own_agent.PQN(**SMALL), "script's": scripts(**SMALL)}
        return upslope.compare(Dial, agents, seeds=seeds, out=tmp_path / "study", on_run=ran.append, **QUICK)

    compare(from_a_script(tmp_path), seeds=1)
    found = compare(from_a_script(tmp_path), seeds=2)
    assert [(run.seed, run.error) for run in ran] == [(0, None), (0, None), (1, None), (1, None)]
    alone = upslope.train(Dial, own_agent.PQN(**SMALL), **QUICK).policy
    assert [same_weights(run.policy, alone) for run in found.runs] == [True, True, False, False]
    with pytest.raises(upslope.UpslopeError, match="agents' own classes"):
        compare(from_a_script(tmp_path, lambda text: text.replace("** 2", "** 4")), seeds=2)


def test_it_may_be_in_a_file_that_is_named_and_not_imported(tmp_path):
    shutil.copy(own_agent.__file__, tmp_path / "my_pqn.py")
    agent = {"agent": import_file(tmp_path / "my_pqn.py").PQN, **SMALL}
    [run] = upslope.compare(Dial, [agent], seeds=1, **QUICK).runs
    assert run.error is None
    assert run.agent.startswith("pqn hidden=")


def test_a_scripts_compiled_environment_keeps_its_fields():
    class Paid(CompiledChore):
        rate: float = 1.0

        def step(self, state, action, key):
            state, reward, done = super().step(state, action, key)
            return state, reward + self.rate, done

    [run] = upslope.compare(Paid(length=2, rate=3.0), "q-learning", seeds=1, **QUICK).runs
    assert run.score == 6


@pytest.mark.parametrize("space", [{"learning_rate": (0.01, 0.1)}, None])
def test_it_is_tuned_and_its_search_continues(space, tmp_path):
    ran = []
    options = {"trials": 2, "seeds": 1, "check_seeds": 1, "space": space, "out": tmp_path, "on_run": ran.append}
    tuned, again = (upslope.tune(Dial, own_agent.PQN(**SMALL), **options, **QUICK) for _ in range(2))
    assert [run.error for run in ran] == [None] * 4
    assert again.data() == tuned.data()
    assert isinstance(tuned.agent, own_agent.PQN)
    assert tuned.agent.learning_rate == tuned.best.changes["learning_rate"] != SMALL["learning_rate"]


def test_its_members_are_the_runs_alone(one_batch):
    env = probe("compiled", discrete=True, penalty=1, slope=0.4, spread=1)
    members = [(own_agent.PQN(**SMALL | {"learning_rate": 0.01 * seed}), seed) for seed in range(1, 5)]
    results = upslope.train_many(env, members, steps=200, evaluations=2)
    obs = np.float32([[-0.5], [0.5]])
    for (agent, seed), member in zip(members, results, strict=True):
        alone = train(env, agent, seed=seed, steps=200).policy
        np.testing.assert_allclose(member.policy.value(obs), alone.value(obs), atol=1e-4)
