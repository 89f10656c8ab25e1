import pytest
from probes import PythonProbe

import upslope
from upslope.envs.source import Source

PLANT = "from helper import PendulumEnv\ndef make(g=1.0):\n    return PendulumEnv(g=g)\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text("from gymnasium.envs.classic_control import PendulumEnv\n")
    (tmp_path / "my_plant.py").write_text(PLANT)
    (tmp_path / "broken.py").write_text("import a_package_that_is_missing\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("elsewhere")  # so that sys.path is put back afterwards
    return tmp_path


@pytest.mark.parametrize("name", ["my_plant.py:make", "my_plant:make", "Pendulum-v1", "gymnasium:Pendulum-v1"])
def test_every_way_of_naming_an_environment(folder, name):
    assert Source(name, {"g": 3.0}).make().unwrapped.g == 3


@pytest.mark.parametrize(
    ("env", "env_args", "message"),
    [
        ("pendulum-v0", {}, "Did you mean 'Pendulum-v1'"),
        ("my_plant.py", {}, "my_plant.py:MyEnv"),
        ("absent.py:make", {}, "no file absent.py"),
        ("absent:make", {}, "no module named 'absent'"),
        ("my_plant.py:mak", {}, "Did you mean 'make'"),
        ("my_plant.py:make", {"mass": 1}, "mass"),
        ("Pendulum-v1", {"mass": 1}, "mass"),
        ("upslope/Pendulum-v1", {"mass": 1}, "mass"),
        (type("Old", (PythonProbe,), {"reset": lambda self: 0}), {}, "seed=None"),
        (lambda: 3, {}, "not an environment"),
    ],
)
def test_mistakes_are_named(folder, env, env_args, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        Source(env, env_args).make()


def test_a_failure_inside_the_users_module_is_theirs(folder):
    with pytest.raises(ModuleNotFoundError, match="a_package_that_is_missing"):
        Source("broken:make")


@pytest.mark.parametrize("stored", ["trap:Pendulum-v1", "trap.py:make", None])
def test_a_stored_name_never_runs_code(folder, stored):
    (folder / "trap.py").write_text("open('sprung', 'w')\n")
    with pytest.raises(upslope.UpslopeError, match="Give the environment again"):
        Source.again(None, None, {"name": "trap.py:make", "id": stored, "args": {}})
    assert not (folder / "sprung").exists()


def test_stored_arguments_carry_over_to_the_same_environment_only(folder):
    label = Source("my_plant.py:make", {"g": 3.0}).label()
    assert Source.again("my_plant:make", None, label).make().g == 3
    assert Source.again("Pendulum-v1", None, label).make().unwrapped.g == 10
