import sys
from unittest import mock

import pytest
from probes import probe
from rich import console

import upslope
from upslope.agents.base import Task
from upslope.reports.progress import Progress
from upslope.training.run import latest_return_text
from upslope.training.settings.in_use import in_use
from upslope.training.settings.plan import make_plan


def test_a_notebook_gets_one_output_that_is_updated_in_place_with_text_escaped(monkeypatch):
    notebook = mock.Mock()
    monkeypatch.setitem(sys.modules, "IPython.display", notebook)
    monkeypatch.setattr(console, "_is_jupyter", lambda: True)
    progress = Progress(shown=True)
    progress.show(1, 1, "first")
    progress.show(2, 2, "<b>second")
    notebook.display.assert_called_once()
    [update] = notebook.display.return_value.update.call_args_list
    assert update.args[0]["text/html"] == '<progress value="2" max="2"></progress> <code>&lt;b&gt;second</code>'


@pytest.mark.parametrize(
    ("agent", "discrete", "shown", "hidden"),
    [
        (upslope.SAC(), False, {"hidden", "target_entropy"}, {"filters"}),
        (upslope.DQN(), True, {"prioritised"}, {"filters", "priority_power", "correction"}),
        (upslope.PPO(), True, {"clip"}, {"filters", "noise"}),
        (upslope.COPDACQ(), False, {"tilings", "critic_rate"}, {"hidden", "activation", "squash"}),
        (upslope.StochasticAC(approximator="network"), False, {"hidden"}, {"tiles", "table_size", "critic_rate"}),
    ],
)
def test_only_settings_that_apply_are_shown(agent, discrete, shown, hidden):
    env = probe("python", discrete)()
    task = Task.of(env.observation_space, env.action_space, 1, 1, 50_000)
    names = in_use(make_plan(agent.ready_for(task), {}), task).keys()
    assert shown <= names
    assert not hidden & names


def test_a_return_is_shown_with_the_digits_in_which_it_changes():
    rows = [{"step": i, "episodes": 1, "train_return": 0, "eval_return": 50_000 + 0.21 * i} for i in range(3)]
    assert latest_return_text(rows, 1) == "50000.42"
