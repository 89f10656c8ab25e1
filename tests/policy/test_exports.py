import json
import shutil
import subprocess
import sys

import equinox as eqx
import numpy as np
import onnx
import pytest
from gymnasium import spaces
from policy.exported import (
    STRICT,
    C,
    Onnx,
    OpenCV,
    assert_follows,
    assert_same,
    both_formats,
    box,
    every_runtime,
    needs_gcc,
    samples,
    untrained,
)
from policy.test_filters import pid
from policy.test_guards import controller

import upslope
from upslope.agents import registry
from upslope.cli.main import app
from upslope.nn import layers
from upslope.policy.export.c_header import identifier
from upslope.policy.policy import Origin

SENSORS, LOPSIDED = box([950, 950, 1000], [1050, 1050, 1000]), box([0, -5, 100], [1, -1, 300])
UNIT, OFFSET = box([-1, -1], [1, 1]), spaces.Discrete(3, start=-1)
STATES, GRID = spaces.Discrete(19, start=2), spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[-1, 0], [7, 1]])
NESTED = spaces.Dict(
    [("z", spaces.Tuple([STATES, box([-2.0], [3.0], np.float64)])), ("a", UNIT), ("m", spaces.MultiBinary((2, 3)))]
)
MIXED = spaces.Dict([("valve", LOPSIDED), ("gear", OFFSET), ("more", spaces.Tuple([GRID, box([-0.1], [0.1], float)]))])
CASES = {
    "offsets": ("dqn", STATES, OFFSET, {}),
    "table": ("q-learning", spaces.Tuple([STATES, GRID]), OFFSET, {}),
    "table with history": ("sarsa", STATES, OFFSET, {"history": 2}),
    "nested": ("ppo", NESTED, MIXED, {}),
    "nested with history": ("a2c", NESTED, MIXED, {"history": 3, "activation": "sigmoid"}),
    "history": ("td3", UNIT, LOPSIDED, {"history": 4}),
    "tiles with history": ("dac", UNIT, LOPSIDED, {"history": 2, "tiles": 3}),
    "hashed tiles": ("copdac-q", box([-1] * 4, [1] * 4), LOPSIDED, {"table_size": 1001}),
    "grids": ("ppo", GRID, GRID, {}),
    "switches": ("reinforce", spaces.MultiBinary(3), spaces.MultiBinary((2, 3)), {}),
    "float64": ("ppo", box([[-9, -9]] * 2, [[9, 9]] * 2, float), box([[-0.1]] * 2, [[0.1]] * 2, float), {}),
    "integers": ("sac", box([-3, 0], [3, 9], np.int16), box([-4, 10], [7, 12], np.int64), {}),
    "bytes": ("ppo", box([0, 0], [3, 9], np.uint8), box([0], [5], np.uint8), {}),
    "scalars": ("ppo", box(-1, 1), box(2, 3), {}),
    "unbounded": ("ppo", UNIT, box([-np.inf, 0.1, -np.inf], [np.inf, np.inf, -0.1]), {}),
    "far offsets": ("dqn", spaces.Discrete(5, start=2**40 + 1), spaces.Discrete(3, start=-(2**40) - 1), {}),
    "wide": ("dqn", spaces.Discrete(3000), OFFSET, {"hidden": (4,)}),
}


def case(name):
    agent, observation_space, action_space, settings = CASES[name]
    return untrained(agent, observation_space, action_space, **settings)


def actions_for(name):
    return OFFSET if registry.agent_class(name).takes == "Discrete" else LOPSIDED


@pytest.fixture(scope="module")
def observations():
    return samples(SENSORS, 1000)


@pytest.mark.parametrize("name", registry.AGENTS)
@both_formats
def test_every_agent_with_its_default_networks(name, exported, observations, tmp_path):
    untrained(name, SENSORS, actions_for(name), centre=1000, spread=20).save(tmp_path / "p")
    policy = upslope.load(tmp_path / "p")
    export = exported(policy, tmp_path)
    expected = assert_follows(export, policy, observations[: 100 if exported is Onnx else 1000])
    assert name.endswith("-b") or len(np.unique(expected, axis=0)) > 1
    if exported is Onnx:
        found = [action for i in range(0, 1000, 7) for action in export.batch(observations[i : i + 7])[0]]
        assert_same(policy.action_space, found, list(policy(np.array(observations))))


@pytest.mark.slow
@needs_gcc
@pytest.mark.parametrize("name", registry.AGENTS)
def test_every_agent_after_training(name, tmp_path):
    env = "MountainCar-v0" if actions_for(name) is OFFSET else "upslope/Pendulum-v1" if name == "apg" else "Pendulum-v1"
    steps = 5000 if name in ("apg", "svg", "ppo", "reinforce") else 2500
    policy = upslope.train(env, registry.agent_class(name)(), steps=steps, eval_every=0, progress=False).policy
    for exported in (Onnx, C):
        assert_follows(exported(policy, tmp_path), policy, samples(policy.observation_space, 1000))


@pytest.mark.parametrize("name", CASES)
@every_runtime
def test_every_kind_of_space(name, exported, tmp_path):
    case(name).save(tmp_path / "p")
    policy = upslope.load(tmp_path / "p")
    export, observations = exported(policy, tmp_path), samples(policy.observation_space, 60)
    for episode in (observations[:50], observations[50:]):
        expected = assert_follows(export, policy, episode)
        export.reset()
        policy.reset()
    if exported is Onnx and policy.observations.layout.history == 1:
        assert_same(policy.action_space, export.batch(episode)[0], expected)


@both_formats
def test_every_layer_is_covered_and_scores_keep_their_values(exported, tmp_path):
    """An argmax hides a wrong Norm, Dueling, Expand or Scale, so here their output is the action."""
    policy = untrained("ppo", UNIT, box([-np.inf] * 3, [np.inf] * 3))
    dense = layers.Dense(np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32), np.ones(4, np.float32))
    in_units = layers.Expand(np.float32(3)), layers.Scale(np.float32(-0.3))
    policy.network = (dense, layers.Norm(), layers.Dueling(), *in_units)
    assert_follows(exported(policy, tmp_path), policy, samples(UNIT, 50))
    cases = [policy, *map(case, ("table", "nested with history", "history", "hashed tiles")), image_policy("atari")]
    cases += [pid(), controller()]  # whose exports test_filters.py and test_guards.py run
    exportable = layers.LAYERS.keys() - {"Expectation"}  # which is only ever in a critic
    assert all(any(f"{name}(" in repr(one.network) for one in cases) for name in exportable)


@both_formats
def test_tiles_agree_on_their_edges_and_far_outside_the_box(exported, tmp_path):
    policy = untrained("copdac-q", box([-1.2, -0.07], [0.6, 0.07]), LOPSIDED)
    tiles, rng = policy.network[0], np.random.default_rng(0)
    edges = (tiles.low + (rng.integers(11, size=(20, 10, 2)) - tiles.offsets) / tiles.density).reshape(-1, 2)
    far = rng.normal(size=(200, 2)) * 10 ** rng.uniform(0, 12, (200, 1))
    assert_follows(exported(policy, tmp_path), policy, list(np.concatenate([edges, far], dtype=np.float32)))


def image_policy(name):
    def image(*shape, dtype=np.uint8):
        return spaces.Box(0, 255 if dtype is np.uint8 else 1, shape, dtype)

    space = {
        "atari": image(84, 84),
        "channels first": image(3, 37, 42),
        "stacked": image(2, 15, 14, 3),
        "flags": image(10, 10, 4, dtype=np.bool_),
        "with vectors": spaces.Dict(eye=image(16, 19, 3), map=image(7, 7), pose=UNIT, room=STATES),
    }[name]
    return untrained("ppo", space, LOPSIDED, activation="relu")


@pytest.mark.parametrize("name", ["atari", "channels first", "stacked", "flags", "with vectors"])
@pytest.mark.parametrize("runtime", [Onnx, OpenCV])
def test_images_go_to_onnx_and_not_to_c(name, runtime, tmp_path):
    image_policy(name).save(tmp_path / "p")
    policy = upslope.load(tmp_path / "p")
    expected = assert_follows(runtime(policy, tmp_path), policy, samples(policy.observation_space, 6))
    assert np.ptp(expected, axis=0)[2] > 1e-3 * 200
    with pytest.raises(upslope.UpslopeError, match=r"images.*\.onnx"):
        policy.export(tmp_path / "p.h")
    assert not (tmp_path / "p.h").exists()


@every_runtime
def test_masks(exported, tmp_path):
    policy, rng = case("nested"), np.random.default_rng(0)
    masks = [np.concatenate([rng.permutation(n) <= rng.integers(n) for n in policy.actions.choices]) for _ in range(50)]
    export, observations = exported(policy, tmp_path, mask_input=True), samples(NESTED, 50)
    assert_follows(export, policy, observations, masks)
    masks[0][:3] = False
    assert MIXED.contains(export(observations[0], masks[0]))
    assert export.fault


@every_runtime
def test_the_usual_masks_hold_unless_one_is_given(exported, tmp_path):
    policy = untrained("q-learning", STATES, OFFSET, usual_masks=np.eye(3, dtype=bool)[np.arange(19) % 3], history=2)
    export, states = exported(policy, tmp_path), list(range(2, 21))
    usual = assert_follows(export, policy, states)
    assert usual == [i % 3 - 1 for i in range(19)]
    assert (export(99), export.fault) == (-1, True)
    (folder := tmp_path / "masked").mkdir()
    policy.reset()
    assert assert_follows(exported(policy, folder, mask_input=True), policy, states, [np.ones(3, bool)] * 19) != usual


@every_runtime
def test_a_policy_that_needs_a_mask_cannot_be_run_without_one(exported, tmp_path):
    policy, masks = untrained("dqn", UNIT, OFFSET, history=2), list(np.eye(3, dtype=bool))
    policy.mask_from = "caller"
    export = exported(policy, tmp_path)
    assert assert_follows(export, policy, samples(UNIT, 3), masks) == [-1, 0, 1]
    if exported is C:
        assert "p_act(" not in (tmp_path / "p.h").read_text()
        assert (export([0, 0]), export.fault) == (-1, True)  # with a null mask
    else:
        assert list(export.inputs) == ["observation", "memory", "action_mask"]


@every_runtime
def test_a_mask_in_the_observation_is_obeyed(exported, tmp_path):
    policy = untrained("dqn", spaces.Dict(action_mask=spaces.MultiBinary(3), pose=UNIT), OFFSET, history=2)
    policy.mask_from = "observation"
    export = exported(policy, tmp_path)
    seen = [{"action_mask": flags, "pose": [0, 1]} for flags in np.eye(3, dtype=int)]
    assert assert_follows(export, policy, seen) == [-1, 0, 1]
    export({"action_mask": [0, 0, 0], "pose": [0, 1]})
    assert export.fault


@every_runtime
@pytest.mark.parametrize(
    ("level", "dtype", "takes"),
    [(20, np.float64, "float"), (1e9, np.float64, "double"), (-1e6, np.float32, "double"), (2e9, np.int64, "double")],
)
def test_readings_far_from_zero_are_taken_as_doubles(level, dtype, takes, exported, tmp_path):
    readings = (level + np.random.default_rng(0).uniform(-3, 3, (20, 2))).astype(int if dtype is np.int64 else float)
    space = spaces.Dict(gauges=box([-4e9] * 2, [4e9] * 2, dtype), room=STATES)
    policy = untrained("td3", space, LOPSIDED, history=2)
    policy.observations.measure_from(np.float32([level, level]))
    export = exported(policy, tmp_path)
    expected = assert_follows(export, policy, [{"gauges": reading, "room": 3} for reading in readings])
    assert len(np.unique(expected, axis=0)) > 15
    assert exported is not C or export.takes == takes


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@both_formats
@pytest.mark.parametrize("name", ["history", "hashed tiles", "unbounded", "integers", "table with history", "offsets"])
def test_a_bad_observation_is_a_fault_with_a_legal_action_and_is_forgotten(name, exported, tmp_path):
    policy = case(name)
    export, space = exported(policy, tmp_path), policy.observation_space
    if space == STATES:
        readings, fallback = [1, 21, -(2**62), 2**62, *([2.5, np.nan] if exported is C else [])], -1
    else:
        readings = [
            np.full(space.shape, x) for x in (np.nan, np.inf, -np.inf) if space.dtype.kind == "f" or exported is C
        ]
        fallback = np.clip(0, policy.action_space.low, policy.action_space.high)
    for reading, obs in zip(readings, samples(space, 9), strict=False):
        np.testing.assert_array_equal(export(reading), fallback)
        assert export.fault
        assert_follows(export, policy, [obs])
    if space.dtype.kind == "f":
        assert all(policy.action_space.contains(export(np.full(space.shape, x))) for x in (3.4e38, -3.4e38, 1e20))


@both_formats
def test_limits_that_a_float_cannot_hold(exported, tmp_path):
    space = spaces.Tuple([box([-0.1], [0.1], float), box([-(2**63)], [2**63 - 1], np.int64), box([0.1], [np.inf])])
    policy = untrained("ppo", UNIT, space)
    policy.network = (layers.Dense(np.full((2, 3), 1e30, np.float32), np.zeros(3, np.float32)),)
    export = exported(policy, tmp_path)
    for sign in (1, -1):
        action = export([sign, sign])
        assert space.contains(action)
        assert (action[0], np.sign(action[1])) == (sign * 0.1, sign)


@pytest.mark.parametrize("runtime", [Onnx, OpenCV])
def test_onnx_has_real_inputs_and_resets_each_row_apart(runtime, tmp_path):
    policy = untrained("ppo", UNIT, spaces.Tuple([LOPSIDED, OFFSET]), history=3)
    export, (first, second) = runtime(policy, tmp_path), np.split(np.array(samples(UNIT, 4)), 2)
    assert list(export.inputs) == ["observation", "memory"]
    assert not export.inputs.keys() & {constant.name for constant in onnx.load(export.file).graph.initializer}
    memory = export.batch(first)[1]["next_memory"]
    memory[1] = np.nan
    policy(first[0])
    carried_on = policy(second[0])
    policy.reset()
    assert_same(policy.action_space, export.batch(second, memory=memory)[0], [carried_on, policy(second[1])])


@needs_gcc
@pytest.mark.parametrize("compiler", [("g++", "-std=c++11", "-O2"), ("gcc", "-O3", "-ffast-math"), ("gcc", "-std=c99")])
def test_other_compilers_and_flags(compiler, tmp_path):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    for name in ("nested with history", "hashed tiles"):
        (folder := tmp_path / name).mkdir()
        policy = case(name)
        export = C(policy, folder, compiler)
        assert_follows(export, policy, samples(policy.observation_space, 20))
    assert LOPSIDED.contains(export(np.full(4, np.nan)))
    assert export.fault


def compiles(folder, *headers):
    (folder / "main.c").write_text(
        "".join(f'#include "{name}"\n' for name in headers) + "int main(void) { return 0; }\n"
    )
    return subprocess.run(["gcc", "-std=c99", *STRICT, "-fsyntax-only", "main.c"], cwd=folder).returncode == 0


@needs_gcc
def test_policies_share_a_program_unless_they_share_a_name(tmp_path):
    for name, file in [("table", "2 fast-é.h"), ("nested", "int.h"), ("history", "other/int.h")]:
        case(name).export(tmp_path / file)
    assert compiles(tmp_path, "2 fast-é.h", "int.h", "int.h")
    assert not compiles(tmp_path, "int.h", "other/int.h")
    assert list(map(identifier, ["left-arm.v2", "2 é", "__", "_Bool"])) == [
        "left_arm_v2",
        "policy_2_ue9",
        "policy",
        "Bool",
    ]


@both_formats
def test_names_stay_text(exported, tmp_path):
    nasty = ["*/\n#error sprung\n/*", '"??/', "\\", "\ud800\0", "a.b", "1", 1]
    space = spaces.Dict([*((key, OFFSET) for key in nasty), ("a", spaces.Dict(b=UNIT))])
    policy = untrained("ppo", space, space)
    policy.origin = Origin(nasty[0], 5, {"name": "".join(nasty[:4])})
    assert_follows(exported(policy, tmp_path), policy, samples(space, 5))


def test_the_header_uses_no_heap_and_little_stack(tmp_path):
    untrained("sac", SENSORS, LOPSIDED).export(tmp_path / "small.h")
    case("wide").export(tmp_path / "wide.h")
    small, wide = ((tmp_path / name).read_text() for name in ("small.h", "wide.h"))
    assert [line[9:] for line in small.splitlines() if "#include" in line] == [
        "<math.h>",
        "<stdint.h>",
        "<avr/pgmspace.h>",
    ]
    assert ("alloc" in small + wide, "static float" in small, "static float" in wide) == (False, False, True)


@pytest.mark.parametrize("suffix", [".h", ".onnx"])
def test_a_users_own_actor_is_refused_and_their_critic_is_no_obstacle(suffix, tmp_path):
    def make(inputs, outputs, key):
        return eqx.nn.Linear(inputs, outputs, key=key)

    with pytest.raises(upslope.UpslopeError, match="actor is your own code"):
        untrained("td3", UNIT, LOPSIDED, actor=make).export(tmp_path / f"p{suffix}")
    untrained("td3", UNIT, LOPSIDED, critic=make, hidden=(4,)).export(tmp_path / f"p{suffix}")


@pytest.mark.parametrize("suffix", [".h", ".onnx"])
def test_only_an_earlier_export_is_replaced(suffix, tmp_path):
    policy, file = case("grids"), tmp_path / f"p{suffix}"
    policy.save(file)
    with pytest.raises(upslope.UpslopeError, match="not an earlier export"):
        upslope.load(file).export(file)
    upslope.load(file).export(file := tmp_path / f"q{suffix}")
    before = file.read_bytes()
    case("switches").export(file)
    assert file.read_bytes() != before
    with pytest.raises(upslope.UpslopeError, match="Could not write"):
        policy.export(file / f"r{suffix}")
    assert len(list(tmp_path.iterdir())) == 2


def test_the_command(tmp_path, capfd, monkeypatch):
    def command(*arguments):
        with pytest.raises(SystemExit) as exit_:
            app(["export", str(tmp_path), "--to", *map(str, arguments)])
        return exit_.value.code, *capfd.readouterr()

    case("grids").save(tmp_path / "policy.safetensors")
    status, out, _ = command(file := tmp_path / "new" / "p.h", "--json")
    footprint = case("grids").export(tmp_path / "again.h")._asdict()
    assert (status, json.loads(out)) == (0, {"out": str(file), "format": "c", "bytes": file.stat().st_size} | footprint)
    assert "bytes of RAM" in command(file, "--on-fault", "Hold")[1]
    assert "it is the last one again" in " ".join(file.read_text().replace("*", "").split())
    status, _, err = command(tmp_path / "policy.safetensors")
    assert (status, "must end in .onnx" in err) == (2, True)
    monkeypatch.setitem(sys.modules, "onnx", None)
    status, _, err = command(tmp_path / "p.onnx")
    assert (status, "pip install 'upslope[onnx]'" in err) == (2, True)


def test_exporting_needs_no_jax(tmp_path):
    case("nested").save(tmp_path / "p")
    code = (
        "import sys, upslope; p = upslope.load('p'); p.export('p.h'); p.export('p.onnx'); print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"
