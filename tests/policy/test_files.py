"""Writing is whole or nothing, and a damaged or hostile file is refused."""

import contextlib
import copy
import functools
import json
import operator
import os
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from policy.exported import box, untrained
from safetensors import safe_open
from safetensors.numpy import save_file

import upslope
from upslope.nn.layers import LAYERS, Heads
from upslope.policy.policy import Origin
from upslope.spaces.nested import assembled, at, leaves
from upslope.storage import files
from upslope.storage.names import STORED_NAMES

UNIT, GEARS, STATES = box([-1, -1], [1, 1]), spaces.Discrete(3, start=-1), spaces.Discrete(4)
NESTED = spaces.Dict(
    eye=spaces.Box(0, 255, (6, 6), np.uint8), pose=UNIT, more=spaces.Tuple([STATES, spaces.MultiBinary(2)])
)
MIXED = spaces.Tuple([UNIT, spaces.MultiDiscrete([2, 3])])
POLICIES = {
    "plain": untrained("td3", UNIT, UNIT, hidden=(3,)),
    "codes": untrained("dqn", STATES, GEARS, hidden=(3,)),
    "nested": untrained("ppo", NESTED, MIXED, hidden=(3,), filters=(2,), history=2),
    "tiles": untrained("dac", UNIT, UNIT, tilings=2, tiles=2, table_size=64),
    "table": untrained("q-learning", STATES, GEARS, usual_masks=np.tri(4, 3, dtype=bool)),
}


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    policy = POLICIES["plain"]
    policy.save("~/run/policy.safetensors")
    for place in ("~/run", "~/run/policy.safetensors"):
        np.testing.assert_array_equal(upslope.load(place)([0, 1]), policy([0, 1]))
    policy.export("~/p.h")
    (tmp_path / "home" / "mine.h").write_text("int mine;")
    with pytest.raises(upslope.UpslopeError):
        policy.export("~/mine.h")
    assert os.listdir(tmp_path) == ["home"]
    assert sorted(os.listdir(tmp_path / "home")) == ["mine.h", "p.h", "run"]


def test_every_stored_field_is_named_outright():
    for cls in (*LAYERS.values(), Heads, Origin):
        assert len(STORED_NAMES.get(cls, ())) == len(cls.__match_args__), cls


def document_with(name, path, value):
    document = copy.deepcopy(POLICIES[name].document())
    parent = at(document, path[:-1])
    parent[path[-1]] = value(parent[path[-1]]) if callable(value) else value
    return document


def nested(depth, inner, wrap):
    return functools.reduce(lambda part, _: wrap(part), range(depth), inner)


FIRST, CODING, SEEN = ("heads", "action", 0), ("heads", "features", 0), ("observation_space",)
CONV = (*FIRST, "networks", 0, 0)
SWITCHES = {"kind": "MultiBinary", "shape": [2**16]}
OWN = {"kind": "UserModule", "role": "actor", "inputs": 2, "outputs": 2, "weights": []}
# name: the policy, the place in its document, what is put there, and the reason given
HOSTILE = {
    "names code": ("plain", (*FIRST, "kind"), "os.system", "no layer called"),
    "short datum": ("plain", ("datum",), np.ones(1, np.float32), "expected shape"),
    "odd channels": ("plain", ("channels",), ["middle"], "first or last"),
    "needless mask": ("plain", ("mask_from",), "caller", "source of its masks"),
    "names a role": ("plain", FIRST, OWN | {"role": "__class__", "outputs": 3}, "unknown role"),
    "huge module": ("plain", FIRST, OWN | {"inputs": 2**25}, "does not take 2 inputs"),
    "wrong shape": ("plain", (*FIRST, "weight"), np.transpose, "expected shape"),
    "broadcast bias": ("plain", (*FIRST, "bias"), lambda bias: bias[:1], "expected shape"),
    "empty layer": ("plain", (*FIRST, "bias"), np.zeros(0, np.float32), "expected shape"),
    "wrong dtype": ("plain", (*FIRST, "weight"), lambda x: x.astype(np.int8), "expected float32"),
    "NaN weight": ("plain", (*FIRST, "weight"), lambda x: x * np.nan, "not finite"),
    "NaN critic": ("plain", ("heads", "q", 0, "bias"), lambda x: x * np.nan, "not finite"),
    "short critic": ("plain", ("heads", "q"), lambda head: head[:1], "q head gives 3"),
    "zero spread": ("plain", (*CODING, "spread"), np.zeros_like, "divides by zero"),
    "zero knee": ("plain", ("heads", "features", 1, "knee"), np.zeros_like, "knee is not positive"),
    "number for array": ("plain", (*FIRST, "bias"), 0.5, "expected float32"),
    "unknown field": ("plain", (*FIRST, "gain"), 1, "no field called"),
    "long history": ("plain", ("history",), 10**9, "history"),
    "many layers": ("plain", FIRST[:2], lambda head: head + [{"kind": "Relu"}] * 1000, "too long"),
    "huge OneHot": ("codes", (*CODING, "counts"), [10**12], "sizes must be"),
    "large OneHot": ("codes", (*CODING, "counts"), [2**26], "expected shape"),
    "wide Norm": ("codes", CODING[:2], [{"kind": "OneHot", "counts": [2**26]}, {"kind": "Norm"}], "expected shape"),
    "huge Discrete": ("codes", ("action_space", "n"), np.array(2**62), "discrete entry"),
    "negative Discrete": ("codes", ("action_space", "n"), np.array(-1), "damaged"),
    "overflowing start": ("codes", ("action_space", "start"), 2**63 - 1, "overflows"),
    "huge MultiBinary": ("codes", SEEN, SWITCHES | {"shape": [2**20, 2**20]}, "too large"),
    "many MultiBinary": ("codes", SEEN, {"kind": "Tuple", "parts": [SWITCHES] * 10_000}, "too large"),
    "deep spaces": ("codes", SEEN, lambda x: nested(100, x, lambda x: {"kind": "Tuple", "parts": [x]}), "deeply"),
    "deep networks": (
        *("plain", FIRST),
        lambda x: nested(100, x, lambda x: {"kind": "Beside", "cuts": [1, 2], "networks": [[x]]}),
        "deeply",
    ),
    "huge image": ("nested", (*CONV, "geometry"), [2, 2**20, 2**20, 1, 1, 3], "image does not have"),
    "huge stride": ("nested", (*CONV, "geometry"), [2, 6, 6, 1, 2**20, 3], "expected shape"),
    "flat image": ("nested", (*CONV, "geometry"), [2, 1, 36, 1, 1, 3], "kernel is larger"),
    "huge cuts": ("nested", (*CODING, "cuts", 0), 2**25, "do not add up"),
    "tile starts": ("tiles", (*CODING, "starts"), lambda x: x + 1, "outside its table"),
    "tile strides": ("tiles", (*CODING, "strides"), lambda x: x + 2**31, "outside its table"),
    "tile hashes": ("tiles", (*CODING, "hashed"), lambda x: x + 1, "expected shape"),
    "no hashed rows": ("tiles", (*CODING, "hashed"), np.zeros_like, "no hashed rows"),
    "Index counts": ("table", (*CODING, "counts"), [3], "not the observation's"),
    "short table": ("table", (*FIRST, "table"), lambda x: x[:3], "expected shape"),
    "no Index": ("table", CODING[:2], [], "go to Lookup"),
    "short masks": ("table", ("usual_masks",), lambda x: x[:3], "expected shape"),
    "empty masks": ("table", ("usual_masks",), np.zeros_like, "allows no action"),
    "origin": ("plain", ("origin", "env"), {"name": 3}, "origin"),
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "p.safetensors"


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_documents_are_refused(name, file):
    files.write(file, "policy", document_with(*HOSTILE[name][:3]))
    with pytest.raises(upslope.UpslopeError, match=HOSTILE[name][3]):
        upslope.load(file)


@pytest.mark.parametrize("name", ["policy", "best_policy"])
def test_the_policies_in_a_checkpoint_are_checked(name, tmp_path):
    document = dict.fromkeys(["policy", "best_policy"], POLICIES["codes"].document())
    document[name] = document_with(*HOSTILE["huge OneHot"][:3])
    files.write(tmp_path / "checkpoint.safetensors", "checkpoint", document | {"settings": {"agent": "dqn"}})
    with pytest.raises(upslope.UpslopeError, match=r"damaged.*OneHot"):
        upslope.resume(tmp_path)


WEIGHT, BIAS = "heads/action/0/weight", "heads/action/0/bias"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, header: header.update(version="99"), "format version 99.*Upgrade"),
        (lambda arrays, header: header.update(version="0"), "no format version 0"),
        (lambda arrays, header: header.update(upslope="checkpoint"), "not an upslope policy"),
        (lambda arrays, header: header.update(document="[" * 10**6), "damaged"),
        (lambda arrays, header: header.update(document=header["document"].replace(BIAS, WEIGHT)), f"lacks '{WEIGHT}'"),
        (lambda arrays, header: arrays.pop(BIAS), f"lacks '{BIAS}'"),
    ],
    ids=["newer", "older", "another kind", "deep JSON", "array named twice", "missing array"],
)
def test_altered_headers_are_refused(file, change, message):
    POLICIES["plain"].save(file)
    with safe_open(file, "numpy") as opened:
        arrays, header = opened.get_tensors(), opened.metadata()
    change(arrays, header)
    save_file(arrays, file, header)
    with pytest.raises(upslope.UpslopeError, match=message):
        upslope.load(file)


def test_a_cut_off_file_is_refused(file):
    POLICIES["plain"].save(file)
    for length in [file.stat().st_size - 1, *range(file.stat().st_size - 2, 8, -37), 7, 0]:
        os.truncate(file, length)
        with pytest.raises(upslope.UpslopeError, match="damaged"):
            upslope.load(file)


def test_a_pickle_is_not_executed(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "p").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(upslope.UpslopeError, match="not an upslope policy"):
        upslope.load(tmp_path / "p")
    assert not (tmp_path / "sprung").exists()


def test_a_refusal_quotes_little_of_the_file_and_no_control_codes(file):
    files.write(file, "policy", document_with("plain", ("origin",), {"\x1b[2J x" * 10_000: 0}))
    with pytest.raises(upslope.UpslopeError, match=r"^[^\x1b]{1,600}$"):
        upslope.load(file)


CAPPED = """
import resource, sys, psutil, upslope.policy.policy
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for file in sys.argv[1:]:
    try:
        upslope.load(file)
        print("loaded")
    except upslope.UpslopeError as error:
        print("too large" if "more memory" in str(error) else "refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_refusals_need_little_memory(tmp_path):
    for name, (*change, _) in HOSTILE.items():
        files.write(tmp_path / name, "policy", document_with(*change))
    POLICIES["nested"].save(tmp_path / "sound")
    (tmp_path / "long header").write_bytes((2**60).to_bytes(8, "little") + b"{}")
    for name, declared, held in [("false size", 2**40, 0), ("sparse", 2**30, 2**30), ("just too large", 2**26, 2**26)]:
        array = {"dtype": "U8", "shape": [declared], "data_offsets": [0, declared]}
        header = json.dumps(
            {"__metadata__": {"upslope": "policy", "version": "1", "document": '{"$array": "0"}'}, "0": array}
        )
        (tmp_path / name).write_bytes(len(header).to_bytes(8, "little") + header.encode())
        os.truncate(tmp_path / name, 8 + len(header) + held)
    expected = dict.fromkeys([*HOSTILE, "long header", "false size"], "refused")
    expected |= {"sparse": "too large", "just too large": "too large", "sound": "loaded"}
    command = [sys.executable, "-c", CAPPED, *expected]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60).splitlines()
    assert dict(zip(expected, lines, strict=True)) == expected


def least_member(space):
    def least(leaf):
        return leaf.low if isinstance(leaf, spaces.Box) else getattr(leaf, "start", np.zeros(leaf.shape))

    return assembled(space, {path: least(leaf) for path, leaf in leaves(space)})


def assert_refused_or_usable(file):
    try:
        policy = upslope.load(file)
    except upslope.UpslopeError:
        return
    repr(policy)
    space, obs = policy.action_space, least_member(policy.observation_space)
    with contextlib.suppress(upslope.UpslopeError):
        assert space.contains(policy(obs))
    for use in (policy.value, policy.probabilities, lambda obs: policy.q(obs, policy(obs))):
        with contextlib.suppress(upslope.UpslopeError):
            use(obs)
    for suffix in (".h", ".onnx"):
        with contextlib.suppress(upslope.UpslopeError):
            policy.export(file.with_suffix(suffix))


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, part in inner for place in [(*path, key), *places(part, (*path, key))]]


PLACES = [(name, path) for name, policy in POLICIES.items() for path in places(policy.document())]
ODD = [None, True, 0, -1, 1, 2, 3, 1.5, float("nan"), 2**31, 10**30, "", "Relu", "Lookup", [], [0], [2], [[]], {}]
DTYPES = [bool, np.int8, np.uint8, np.uint32, np.int64, np.uint64, np.float16, np.float32, np.float64, np.complex64]
RESHAPES = [np.ravel, np.transpose, np.zeros_like, operator.itemgetter(None), lambda x: x.ravel()[1:], lambda x: x + x]


@pytest.mark.filterwarnings("ignore")
def test_any_change_to_the_document_is_refused_or_leaves_a_usable_policy(file):
    choice = random.Random(0).choice
    for _ in range(600):
        (name, path), (donor, part) = choice(PLACES), choice(PLACES)
        old = at(POLICIES[name].document(), path)
        candidates = [choice(ODD), at(POLICIES[donor].document(), part)]
        if isinstance(old, np.ndarray):
            candidates += [old.astype(choice(DTYPES)), choice(RESHAPES)(old)] * 2
        new = choice(candidates)
        print(name, path, repr(new)[:80])  # a failure shows the last of these
        files.write(file, "policy", document_with(name, path, new))
        assert_refused_or_usable(file)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", POLICIES)
def test_any_change_to_the_bytes_is_refused_or_leaves_a_usable_policy(name, file):
    POLICIES[name].save(file)
    whole, rng = np.frombuffer(file.read_bytes(), np.uint8), np.random.default_rng(0)
    digits = np.flatnonzero((whole >= ord("0")) & (whole <= ord("9")))
    for trial in range(150):
        changed = whole.copy()
        if trial % 2:  # most other changes only break the JSON
            changed[rng.choice(digits)] = ord("0") + rng.integers(10)
        else:
            changed[rng.integers(len(whole))] = rng.integers(256)
        file.write_bytes(changed.tobytes())
        assert_refused_or_usable(file)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half():
        with files.replacing(tmp_path / "p") as temporary:
            temporary.write_text("half")
            raise OSError("No space left on device")

    (tmp_path / "p").write_text("old")
    with pytest.raises(upslope.UpslopeError, match="No space"):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_write_clears_what_a_killed_one_left_and_obeys_the_umask(tmp_path):
    (tmp_path / ".p.partial").mkdir()
    (tmp_path / ".p.partial" / ".tmpAbCdEf").write_text("half")
    (tmp_path / "ordinary").touch()
    POLICIES["plain"].save(tmp_path / "p")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["ordinary", "p"]
    assert (tmp_path / "p").stat().st_mode == (tmp_path / "ordinary").stat().st_mode
