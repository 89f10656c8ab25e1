import enum
import functools
import json
import sys

import gymnasium
import pytest
from probes import DiscretePythonProbe, PythonProbe, small, train

import upslope
from upslope.envs.builtin.pendulum import Pendulum
from upslope.envs.loading import naming
from upslope.envs.loading.source import Source
from upslope.training.settings import recipes

PLANT = "from helper import PendulumEnv\ndef make(g=1.0):\n    return PendulumEnv(g=g)\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text("from gymnasium.envs.classic_control import PendulumEnv\n")
    (tmp_path / "my_plant.py").write_text(PLANT)
    (tmp_path / "broken.py").write_text("import a_package_that_is_missing\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("elsewhere")  # so that sys.path is put back afterwards
    registry = dict(gymnasium.registry)
    yield tmp_path
    for name in ("helper", "my_plant", "constants"):
        sys.modules.pop(name, None)
    for name in ("Plant-v0", "Pendulum-v1", "upslope/Pendulum-v1"):
        gymnasium.registry.pop(name, None)
    gymnasium.registry.update(registry)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def label_of(env, **env_args):
    return json.loads(json.dumps(Source(env, env_args).label()))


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
        ("Hopper-v3", {}, "moved to .* Did you mean 'Hopper-v5'"),
        ("Ant-v2", {}, "Did you mean 'Ant-v5'"),
        ("highway-fast-v0", {}, "as in highway_env:highway-fast-v0"),
        ("FetchReach-v4", {}, "as in gymnasium_robotics:FetchReach-v4"),
        ("Boiler-v4", {}, "^(?!.*Did you mean).*give package:Boiler-v4"),
        ("gymnasium:CartPol-v1", {}, "no id 'CartPol-v1'. Did you mean 'CartPole-v1'"),
        ("gymnasium:Acrobot", {}, "Did you mean 'Acrobot-v1'"),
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
        Source.reopen(None, None, {"name": "trap.py:make", "id": stored, "args": {}})
    assert not (folder / "sprung").exists()


def test_stored_arguments_carry_over_to_the_same_environment_only(folder):
    label = Source("my_plant.py:make", {"g": 3.0}).label()
    assert Source.reopen("my_plant:make", None, label).make().g == 3
    assert Source.reopen("Pendulum-v1", None, label).make().unwrapped.g == 10


def test_arguments_follow_a_factory_however_it_is_named_moved_or_edited(folder, monkeypatch):
    label = label_of("my_plant.py:make", g=3.0)
    assert str(folder) not in str(label)
    write(folder / "moved" / "my_plant.py", PLANT)
    names = ["./my_plant.py:make", f"{folder}/my_plant.py:make", "my_plant:make", "moved/my_plant.py:make"]
    for env in [*names, naming.import_module("my_plant").make]:
        assert Source.reopen(env, None, label).env_args == {"g": 3}
    write(folder / "my_plant.py", PLANT + "# edited\n")
    assert Source.reopen("my_plant.py:make", None, label).env_args == {"g": 3}

    monkeypatch.chdir(folder / "moved")
    write(folder / "moved" / "my_plant.py", PLANT + "# moved and edited, or another plant\n")
    with pytest.raises(upslope.UpslopeError, match="may or may not be the same"):
        Source.reopen("my_plant.py:make", None, label)
    assert Source.reopen("my_plant.py:make", {"g": 2}, label).env_args == {"g": 2}


@pytest.mark.parametrize("other", ["real.py", "real/my_plant.py"])
@pytest.mark.parametrize("released", [False, True])
def test_another_factory_of_the_same_name_gets_its_own_arguments(folder, other, released):
    write(folder / other, PLANT.replace("1.0", "9.8"))
    label = label_of("my_plant.py:make", g=50.0)
    if released:
        del label["definition"]
    assert Source.reopen(f"{other}:make", None, label).make().g == 9.8
    for same in ("./my_plant.py:make", "my_plant:make"):
        assert Source.reopen(same, None, label).make().g == 50


def test_a_built_in_environment_is_not_known_by_its_module(folder):
    assert label_of("upslope/Pendulum-v1", g=3.0) == {
        "name": "upslope/Pendulum-v1",
        "id": "upslope/Pendulum-v1",
        "args": {"g": 3.0},
        "unstored": [],
    }
    label = label_of(Pendulum, g=3.0)
    assert label["definition"] == {"name": "upslope.Pendulum"}
    assert Source.reopen(Pendulum, None, label).make().g == 3
    write(folder / "pendulum.py", PLANT.replace("make", "Pendulum"))
    assert Source.reopen("pendulum.py:Pendulum", None, label).make().g == 1


def closing_over(kind):
    return lambda pay=0: kind(pay=pay)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda pay=0: PythonProbe(pay=pay), lambda pay=0: PythonProbe(pay=-pay)),
        (closing_over(PythonProbe), closing_over(DiscretePythonProbe)),
        (functools.partial(PythonProbe, spread=1), functools.partial(PythonProbe, spread=2)),
    ],
)
def test_nameless_factories_are_told_apart(one, other):
    label = label_of(one, pay=3)
    assert (Source.reopen(one, None, label).env_args, Source.reopen(other, None, label).env_args) == ({"pay": 3}, {})


def test_arguments_come_back_as_they_were_or_are_asked_for():
    env_args = {"size": (4, 4), "walls": [(0, 1), [2]], "gains": {"pid": (1.0, (2, 3))}}
    assert Source.reopen(PythonProbe, None, label_of(PythonProbe, **env_args)).env_args == env_args
    with pytest.raises(upslope.UpslopeError, match="mode, which a file cannot hold"):
        Source.reopen(PythonProbe, None, label_of(PythonProbe, mode=enum.IntEnum("Mode", "HOT COLD").HOT))


BOILER = "from probes import PythonProbe\nfrom constants import PAY\nclass Boiler(PythonProbe):\n    pay = PAY + {}\n"


def test_a_file_is_run_again_only_when_it_or_a_neighbour_is_edited(folder):
    write(folder / "boiler.py", BOILER.format(0))
    write(folder / "constants.py", "PAY = 1")
    assert type(upslope.make("boiler.py:Boiler")) is type(upslope.make("./boiler.py:Boiler"))
    write(folder / "boiler.py", BOILER.format(2))  # within the second, and of the same size
    assert upslope.make("boiler.py:Boiler").pay == 3
    write(folder / "constants.py", "PAY = 5")
    assert upslope.make("boiler.py:Boiler").pay == 7


def test_files_and_neighbours_of_one_name_are_not_confused(folder):
    for pay, place in enumerate(("sim", "real")):
        write(folder / place / "boiler.py", BOILER.format(0))
        write(folder / place / "constants.py", f"PAY = {pay}")
    made = [upslope.make(f"{place}/boiler.py:Boiler") for place in ("sim", "real", "sim")]
    assert [env.pay for env in made] == [0, 1, 0]
    assert type(made[0]) is type(made[2])


@pytest.mark.filterwarnings("ignore:.*Overriding")
def test_two_files_may_register_one_id(folder):
    text = "import gymnasium, probes\ngymnasium.register('Plant-v0', probes.PythonProbe, kwargs={{'pay': {}}})"
    for pay, name in enumerate(("sim.py", "real.py")):
        write(folder / name, text.format(pay))
    sources = [Source(f"{name}:Plant-v0") for name in ("sim.py", "real.py", "sim.py")]
    assert [source.make().unwrapped.p["pay"] for source in sources] == [0, 1, 0]
    assert Source.reopen("real.py:Plant-v0", None, label_of("sim.py:Plant-v0", spread=1)).env_args == {}


@pytest.mark.filterwarnings("ignore:.*Overriding")
@pytest.mark.parametrize("name", ["Pendulum-v1", "upslope/Pendulum-v1"])
def test_an_id_that_the_user_registered_anew_is_theirs_and_has_no_recipe(folder, name):
    assert recipes.suited(Source(name), None)
    gymnasium.register(name, PythonProbe)
    assert isinstance(upslope.make(name).unwrapped, PythonProbe)
    assert not recipes.suited(Source(name), None)


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Annotated(PythonProbe):
        def __init__(self, design: Design = None):  # noqa: F821
            super().__init__()

        def reset(self, *, seed=None, options: Options = None):  # noqa: F821
            return super().reset(seed=seed)

    assert train(Annotated, small(), stop_at=10).policy.origin.steps == 10
