"""A study's folder continues only for the same study."""

import collections
import dataclasses
import datetime
import decimal
import importlib
import json
import math
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest
from studied import Dial
from studies import released

import upslope
from upslope import toolkit
from upslope.envs.loading.source import Source
from upslope.studies.code.bundle import EnvBundle
from upslope.studies.code.copier import Copier
from upslope.studies.code.fingerprint import Fingerprint
from upslope.studies.entries import entries
from upslope.studies.saving import format_one as format_one_study
from upslope.studies.saving import format_one_digest
from upslope.studies.saving.identity import Identity, changed_settings
from upslope.studies.saving.study_folder import StudyFolder
from upslope.tabular import MDP


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float


STEEL, BRASS = SimpleNamespace(density=8), SimpleNamespace(density=9)
# Pairs that format 1 took for the same.
ALIKE = {
    "slots": (Slotted(1), Slotted(2)),
    "date": (datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
    "Decimal": (decimal.Decimal("0.1"), decimal.Decimal("0.2")),
    "deque": (collections.deque([1]), collections.deque([2])),
    "Generator": (np.random.default_rng(0), np.random.default_rng(1)),
    "Random": (random.Random(0), random.Random(1)),
    "nested": ([None, [1, 23]], [None, [12, 3]]),
    "floats": (SimpleNamespace(x=(1.5, 12.5)), SimpleNamespace(x=(1.51, 2.5))),
    "keys": ({1: 23}, {12: 3}),
    "builtin": (math.sin, math.cos),
    "repeats": ([STEEL, BRASS, STEEL], [STEEL, BRASS, BRASS]),
    "masked": (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0])),
    "objects": (np.array([None, 1]), np.array([None, 2])),
    "bytearray": (bytearray(b"a"), bytearray(b"b")),
}
OTHERS = {
    "order": ({"heat": 1, "cool": 2}, {"cool": 2, "heat": 1}),
    "dtype": (np.zeros(2), np.zeros(2, int)),
    "layer": (toolkit.Relu(), toolkit.Tanh()),
    "built-in agent": (upslope.QLearning, upslope.Sarsa),
    "built-in environment": (upslope.make("upslope/Octopus-v0"), upslope.make("upslope/OctopusRoaming-v0")),
    "MDP": (MDP(np.ones((1, 1, 1)), [[1]]), MDP(np.ones((1, 1, 1)), [[2]])),
    "key": (jax.random.key(0), jax.random.key(1)),
    "lambda": (lambda x: x + 1, lambda x: x + 2),
}


def digest(env, **env_args):
    return EnvBundle.of(Source(env, env_args)).bundle.digest


def hold(folder, agent="q-learning", **env_args):
    """Open a folder as `compare` would, and run nothing."""
    listed = entries(Dial, {"it": agent}, 200, None, env_args)
    held = StudyFolder(folder, Identity("compare", listed, {}), [0])
    held.begin()
    held.release()


@pytest.mark.parametrize("kind", ALIKE | OTHERS)
def test_a_changed_argument_is_a_different_study(kind, tmp_path):
    one, other = (ALIKE | OTHERS)[kind]
    hold(tmp_path, trouble=one)
    hold(tmp_path, trouble=one)
    with pytest.raises(upslope.UpslopeError, match="a different study: its environments' code or arguments"):
        hold(tmp_path, trouble=other)


@pytest.mark.parametrize("kind", ALIKE)
def test_format_one_knows_what_it_could_not_see(kind):
    one, other = (format_one_digest.Digest({"design": value}) for value in ALIKE[kind])
    assert one.text == other.text
    assert one.blind_spot
    assert other.blind_spot


def test_what_cannot_be_hashed_equals_nothing():
    unpicklable = (number for number in range(3))
    assert Fingerprint.of(unpicklable).digest != Fingerprint.of(unpicklable).digest


SCRIPT = """
import abc, dataclasses, enum, functools, logging, sys, typing
import equinox, gymnasium, jax, numpy as np
from math import sin
from upslope.studies.code.copier import Copier
from upslope.studies.code.fingerprint import Fingerprint
from upslope.studies.saving.format_one_digest import Digest

GAIN, LOG = 1, logging.getLogger("plant")

class Mode(enum.Enum):
    HEAT, COOL = 1, 2

class Limits(typing.NamedTuple):
    low: float = 0.0

@dataclasses.dataclass(slots=True)
class Design:
    names: frozenset = frozenset({"a", "b", "c", "d"})
    log: list = dataclasses.field(default_factory=list)

class Part(abc.ABC):
    @abc.abstractmethod
    def gain(self): ...

class Net(equinox.Module):
    weights: jax.Array
    def __call__(self, x): return self.weights * x * GAIN

class Plant(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (84, 84))
    def __init__(self): super().__init__()
    @property
    def gain(self): return sin(GAIN) if self.mode in {"x", "y", "z"} else np.cos(0)
    @staticmethod
    def twice(x): return 2 * x

values = [Mode.HEAT, Limits(), Design(), Part, LOG, gymnasium.make("CartPole-v1")]
using_gain = [Plant, Plant(), Net(jax.numpy.ones(2)), jax.jit(lambda x: x * GAIN), functools.partial(Plant.gain.fget)]
before = [Fingerprint.of(value).digest for value in values + using_gain]
assert Digest(Plant).blind_spot is None
GAIN = 2
assert not set(before) & {Fingerprint.of(value).digest for value in using_gain}
print(*before)
"""


@pytest.mark.slow
def test_a_scripts_own_classes_have_one_digest_in_every_process():
    def digests(seed):
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed})

    assert (first := digests("1")) == digests("2")
    assert b"unknown" not in first


@pytest.mark.parametrize("place", ["project", "site-packages"])
def test_the_code_behind_a_registered_id_counts_even_before_it_is_imported(place, tmp_path, monkeypatch):
    package = tmp_path / place / "boilers"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from boilers.physics import Boiler")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setitem(
        gymnasium.registry, "Boiler-v0", gymnasium.envs.registration.EnvSpec("Boiler-v0", "boilers:Boiler")
    )
    (package / "physics.py").write_text("class Boiler: loss = 1")
    importlib.invalidate_caches()
    try:
        assert (first := digest("Boiler-v0")) == digest("Boiler-v0")
        (package / "physics.py").write_text("class Boiler: loss = 20")
        assert digest("Boiler-v0") != first
    finally:
        del sys.modules["boilers"], sys.modules["boilers.physics"]


def test_a_setting_that_is_newer_than_the_study_must_be_at_its_default(tmp_path):
    hold(tmp_path)
    about = json.loads((tmp_path / "study.json").read_text())
    del about["identity"]["settings"][0]["exploration"], about["identity"]["settings"][0]["exploration_steps"]
    (tmp_path / "study.json").write_text(json.dumps(about))
    hold(tmp_path)
    with pytest.raises(upslope.UpslopeError, match="exploration differs"):
        hold(tmp_path, upslope.QLearning(exploration=0.5))


def test_a_subclass_is_another_agent(tmp_path):
    class Mine(upslope.QLearning):
        pass

    hold(tmp_path, Mine())
    hold(tmp_path, Mine())
    with pytest.raises(upslope.UpslopeError, match="agents' own classes"):
        hold(tmp_path, upslope.QLearning())


@contextmanager
def moved_and_renamed(*kinds):
    """As a later version might have these classes."""
    home = sys.modules["upslope.moved"] = ModuleType("upslope.moved")
    names = {kind: (kind.__module__, kind.__name__, vars(kind).get("__firstlineno__")) for kind in kinds}
    for kind in kinds:
        kind.__module__ = home.__name__
        kind.__name__ = kind.__qualname__ = f"Renamed{kind.__name__}"
        setattr(home, kind.__name__, kind)
    try:
        yield
    finally:
        del sys.modules[home.__name__]
        for kind, (module, name, line) in names.items():
            kind.__module__ = module
            kind.__firstlineno__ = line  # which Python drops when a class moves
            kind.__name__ = kind.__qualname__ = name


def test_no_key_or_identity_depends_on_the_names_of_upslopes_modules_or_classes(monkeypatch):
    class Mine(upslope.QLearning):
        layer = toolkit.Tanh

    def described():
        listed = entries(envs, [upslope.Sarsa(), Mine()], 200, None, None)
        keys = [job.key for entry in listed for job in entry.jobs([0], 1)]
        return keys, Identity("compare", listed, {}).data(), digest("upslope/CartPole-v1")

    mdp = released.mdp()
    cartpole = upslope.make("upslope/CartPole-v1")
    envs = [mdp, Dial(trouble=[cartpole, upslope.Env])]
    before = described()
    assert "unknown" not in str(before)
    monkeypatch.setattr(gymnasium.spec("upslope/CartPole-v1"), "entry_point", "upslope.envs.base:make")
    kinds = [upslope.Agent, upslope.QLearning, upslope.Sarsa, upslope.Env, toolkit.Tanh, Copier]
    with moved_and_renamed(*kinds, MDP, type(mdp.as_env()), type(cartpole)):
        assert described() == before


def test_no_digest_depends_on_the_names_of_upslopes_fields():
    for ours in (upslope.make("upslope/LinearQuadratic-v0"), released.mdp().as_env(), Copier(Dial())):
        before = Fingerprint.of(ours).digest
        for name in list(vars(ours)):
            vars(ours)[f"renamed_{name}"] = vars(ours).pop(name)
        assert Fingerprint.of(ours).digest == before


def test_a_scripts_agent_keeps_its_digest_when_its_base_gains_a_setting():
    def subclass_of(base):
        class Mine(base):
            gain: float = 1.0

        return Fingerprint.of(Mine).digest

    class Earlier(upslope.Agent):
        __module__, __qualname__ = "upslope.agents", "Base"

    class Later(upslope.Agent):
        __module__, __qualname__ = "upslope.agents", "Base"
        added: int = 1

    assert subclass_of(Earlier) == subclass_of(Later) != subclass_of(upslope.QLearning)


READER = """
from pathlib import Path
from studied import Dial

class Priced(Dial):
    def __init__(self, model):
        super().__init__()

    def reset(self, *, seed=None, options=None):
        Path("prices.csv").read_text()
        Path("scratch.txt").write_text(str(seed))
        Path("scratch.txt").read_text()
        return super().reset(seed=seed)
"""


def test_changed_data_is_a_different_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"priced.py": READER, "prices.csv": "1", "model.xml": "1"}.items():
        Path(name).write_text(text)
    ran = []
    options = {"seeds": 1, "env_args": {"model": "model.xml"}, "out": "study", "on_run": ran.append, **released.QUICK}
    upslope.compare("priced.py:Priced", "q-learning", **options)
    assert [Path(path).name for path in ran[0].inputs] == ["model.xml", "prices.csv"]
    for name in ("prices.csv", "model.xml"):
        Path(name).write_text("2")
        with pytest.raises(upslope.UpslopeError, match=f"its runs read {name}, which has since changed"):
            upslope.compare("priced.py:Priced", "q-learning", **options)
        Path(name).write_text("1")
    upslope.compare("priced.py:Priced", "q-learning", **options)
    assert len(ran) == 1


@pytest.fixture
def format_one(shared_worker, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "copy"))


def test_a_format_one_comparison_continues_and_says_that_it_is_mixed(format_one):
    stored, ran = [json.loads(file.read_text()) for file in Path("compared/runs").glob("*.json")], []
    for _ in range(2):
        found = released.compare("compared", seeds=3, on_run=ran.append)
        assert [run.seed for run in ran] == [2]  # which had failed
        assert {run.score for run in found.runs[:2]} == {run["score"] for run in stored if run["error"] is None}
        assert "2 of 3 runs are from an earlier upslope" in str(found)
    assert [upslope.load(Path("compared", run["policy"]))(1) for run in found.data()["runs"]] == [1, 1, 1]


def test_a_format_one_comparison_continues_whatever_settings_its_agents_have_gained(format_one):
    ran = []
    for _ in range(2):
        released.compare("mixed", agents=released.MIXED, on_run=ran.append)
    assert not ran


def test_a_format_one_comparison_finds_its_runs_on_an_mdp_and_a_registered_id(format_one):
    ran = []
    assert [run.version for run in released.built_in("built-in", on_run=ran.append).runs] == [1, 1]
    assert not ran


@pytest.mark.parametrize("name", released.UNSTARTED)
def test_format_one_is_recognised_for_each_kind_of_environment_and_agent(name, format_one):
    if name == "script" and sys.version_info[:2] != (3, 14):
        pytest.skip("The digest is of Python 3.14's bytecode.")
    if name == "wrapped" and not gymnasium.__version__.startswith("1.4."):
        pytest.skip("The digest is of the attributes of Gymnasium 1.4's wrappers.")
    released.begin(name)
    assert json.loads(Path("unstarted", name, "study.json").read_text())["version"] == 2


def test_a_format_one_search_continues_over_the_ranges_that_it_began_with(format_one):
    best, ran = Path("tuned/best.toml").read_text(), []
    with pytest.raises(upslope.UpslopeError, match="search space"):
        released.tune("tuned", space={"learning_rate": (0.1, 1.0)})
    for _ in range(2):
        tuned = released.tune("tuned", on_run=ran.append)
        assert not ran
        assert f"learning_rate = {tuned.agent.learning_rate}" in best


@pytest.mark.parametrize(
    ("folder", "changes", "message"),
    [
        ("dated", {"env_args": released.DATED}, "did not record a date in full"),
        ("nested", {"env_args": {"design": SimpleNamespace(sizes=[12, 3])}}, "did not record a list of numbers"),
        ("compared", {"env_args": {"design": SimpleNamespace()}}, "environments' code or arguments"),
        ("compared", {"settings": {"discount": 0.5}}, "discount differs"),
        ("compared", {"agents": ["sarsa"]}, "see its agents"),
    ],
)
def test_a_format_one_study_that_may_differ_is_left_as_it_is(folder, changes, message, format_one):
    before = {file: file.read_bytes() for file in Path(folder).rglob("*.*")}
    with pytest.raises(upslope.UpslopeError, match=message):
        released.compare(folder, seeds=3, **changes)
    assert before == {file: file.read_bytes() for file in Path(folder).rglob("*.*")}
    assert all(upslope.load(file)(1) == 1 for file in Path(folder).rglob("*.safetensors"))


def test_a_format_one_study_from_before_sac_had_an_actor_delay_is_recognised():
    then = upslope.SAC(batch_size=64, layer_norm=False, target_rate=0.01, actor_delay=1)
    [entry] = map(format_one_study.as_then, entries("Pendulum-v1", then, 2000, None, None))
    stored = json.loads((Path(__file__).parent / "format-1" / "sac.json").read_text())
    assert not changed_settings(entry, stored)
    assert format_one_digest.Digest(entry.plan, settings=stored).text == "ec7d98e1db97740070cc"
