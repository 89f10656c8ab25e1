import optuna
import pytest
from gymnasium import spaces
from studied import Latch, Licensed

import upslope
from upslope.agents.base import Task
from upslope.agents.registry import AGENTS, agent_class
from upslope.studies import search_spaces, tuning
from upslope.training.settings import config


def test_tuning_beats_bad_defaults_on_fresh_seeds_and_continues_without_repeats(shared_worker, tmp_path):
    seen = []
    options = {"steps": 1_000, "seeds": 2, "check_seeds": 5, "out": tmp_path, "cores": 1, "progress": False}
    options |= {"space": {"discount": (0.3, 1.0)}, "on_run": seen.append}
    myopic = upslope.QLearning(discount=0.3)
    tuned = upslope.tune(Latch, myopic, trials=12, **options)
    assert tuned.improved
    assert tuned.agent.discount > 0.75
    assert {"pruned", "complete"} == {trial.state for trial in tuned.trials}
    searched = {run.seed for run in seen if run.agent.startswith("trial")}
    assert searched == {tuning.FIRST_SEARCH_SEED, tuning.FIRST_SEARCH_SEED + 1}
    assert {run.seed for run in tuned.check.runs} == set(range(5))

    run = upslope.train(Latch, settings=config.read(tmp_path / "best.toml")[0], progress=False)
    assert (run.agent.name, run.agent.discount, run.steps) == ("q-learning", tuned.agent.discount, 1_000)

    seen.clear()
    assert upslope.tune(Latch, myopic, trials=12, **options).data() == tuned.data()
    assert not seen


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_has_a_search_space_of_legal_settings(name):
    kind = agent_class(name)
    actions = spaces.Discrete(2) if kind.takes == "Discrete" else spaces.Box(-1, 1, (1,))
    task = Task.of(spaces.Box(-1, 1, (2,)), actions, None, 1, 100_000)
    agent = kind().ready_for(task)
    space, study = search_spaces.usual_space(agent, ["noise"]), optuna.create_study()
    assert "learning_rate" in space
    assert "noise" not in space
    for _ in range(5):
        trial = study.ask()
        changes = {setting: search_spaces.suggest(trial, setting, domain) for setting, domain in space.items()}
        assert kind(**changes).settings().items() >= changes.items()
        kind(**changes).ready_for(task)


@pytest.mark.parametrize(
    ("agent", "setting", "highest"),
    [
        (upslope.QLearning(), "learning_rate", 1),
        (upslope.Sarsa(), "learning_rate", 1),
        (upslope.QLearning(learning_rate=0.05), "learning_rate", 0.5),
        (upslope.COPDACQ(approximator="tiles"), "value_rate", 1),
        (upslope.COPDACQ(approximator="network"), "value_rate", 20),
    ],
)
def test_no_step_that_is_tried_overshoots_its_target(agent, setting, highest):
    actions = spaces.Discrete(2) if agent.takes == "Discrete" else spaces.Box(-1, 1, (1,))
    ready = agent.ready_for(Task.of(spaces.Box(-1, 1, (2,)), actions, None, 1, 100_000))
    assert search_spaces.usual_space(ready, [])[setting][1] == highest


def test_a_narrow_range_is_searched_between_its_ends():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    assert len({search_spaces.suggest(study.ask(), "discount", (0.9999, 0.99999)) for _ in range(20)}) > 10


@pytest.mark.slow
def test_a_search_that_met_an_outage_ends_as_if_it_had_not(tmp_path):
    def tune(out, on_run=None):
        options = {"trials": 10, "seeds": 1, "check_seeds": 1, "steps": 200, "cores": 1, "progress": False}
        return upslope.tune(Licensed, "q-learning", env_args={"outage": str(outage)}, out=out, on_run=on_run, **options)

    def break_down(run):
        if run.agent == "trial 3":  # the end of a round, when no run is under way
            outage.touch()
        if run.agent == "trial 7":
            outage.unlink()

    outage, again = tmp_path / "outage", []
    assert [trial.number for trial in tune(tmp_path / "study", break_down).trials if trial.error] == [4, 5, 6, 7]
    repeated = tune(tmp_path / "study", again.append)
    assert [run.agent for run in again[:4]] == ["trial 4", "trial 5", "trial 6", "trial 7"]
    assert repeated.trials == tune(None).trials


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"discont": (0.1, 0.9)}, "discount"),
        ({"discount": (0.9, 0.1)}, "from low to high"),
        ({"discount": (0.5, 2.0)}, "discount"),
        ({"discount": 0.5}, "give a range"),
    ],
)
def test_a_bad_search_space_is_explained(space, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        upslope.tune(Latch, "q-learning", space=space)
