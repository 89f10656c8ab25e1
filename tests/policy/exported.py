"""Policies to export, and their exports behind the policy's own way of being called."""

import ctypes
import functools
import shutil
import subprocess

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

from upslope.agents import registry
from upslope.agents.base import Task
from upslope.nn.layers import Dense, Lookup, Standardise
from upslope.policy.policy import Origin, Policy
from upslope.spaces.nested import assembled, at, leaves

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wshadow", "-Wconversion", "-Wdouble-promotion"]
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def untrained(name, observation_space, action_space, *, centre=0.0, spread=1.0, usual_masks=None, **settings):
    """The agent's own networks, with random weights and statistics in place of learnt ones. Nothing is compiled."""
    rng = np.random.default_rng(0)
    task = Task.of(observation_space, action_space, settings.get("history"), 1, 10_000)
    agent = registry.agent_class(name)(**settings).ready_for(task)
    heads = jax.tree.map(np.array, agent.heads(agent.init(task, rng), task.actions.size))

    def random(like, size, middle=0.0):
        return (middle + size * rng.uniform(-1, 1, like.shape)).astype(np.float32)

    def change(layer):
        if isinstance(layer, Dense):
            # With no features, readings arrive raw. Large terms that cancel would show only the order of summing.
            size = 1.5 * len(layer.weight) ** -0.5 / (1 if heads.features else max(1, abs(centre)))
            return Dense(random(layer.weight, size), random(layer.bias, 0.05))
        if isinstance(layer, Standardise) and (layer.spread == 255).all():  # for pixels, of which none has been seen
            brightest = max(task.layout.brightest)
            return Standardise(random(layer.centre, brightest / 10), random(layer.spread, brightest / 10, brightest))
        if isinstance(layer, Standardise):
            return Standardise(random(layer.centre, spread / 4, centre), random(layer.spread, spread / 4, spread))
        return Lookup(random(layer.table, 1)) if isinstance(layer, Lookup) else layer

    heads = jax.tree.map(change, heads, is_leaf=lambda x: isinstance(x, Dense | Standardise | Lookup))
    origin = Origin(name, 0, {"name": "Test"})
    return Policy(
        task.observations, task.actions, heads._replace(stochastic=bool(heads.stochastic)), origin, usual_masks
    )


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def stacked(space, members):
    return assembled(
        space, {path: np.array([at(one, path) for one in members], leaf.dtype) for path, leaf in leaves(space)}
    )


def assert_same(space, found, expected):
    """Legal, equal if discrete, and within 1e-5 of the range if not. An entry with no limits counts as ±1."""
    assert all(space.contains(action) for action in found)
    found, expected = stacked(space, found), stacked(space, expected)
    for path, leaf in leaves(space):
        if leaf.dtype.kind != "f":
            np.testing.assert_array_equal(at(found, path), at(expected, path))
            continue
        span = np.nan_to_num(leaf.high.astype(float) - leaf.low, posinf=2)
        assert (abs(at(found, path).astype(float) - at(expected, path)) <= 1e-5 * span).all()


def assert_follows(export, policy, observations, masks=None):
    pairs = list(zip(observations, masks or [None] * len(observations), strict=True))
    expected = [policy(obs, mask) for obs, mask in pairs]
    assert_same(policy.action_space, [export(obs, mask) for obs, mask in pairs], expected)
    assert not export.fault
    return expected


class Onnx:
    """Under ONNX Runtime."""

    def __init__(self, policy, folder, mask_input=False, **options):
        policy.export(file := folder / "p.onnx", mask_input=mask_input, **options)
        onnx.checker.check_model(file, full_check=True)
        graph = onnx.load(file).graph
        self.policy, self.file, self.memory = policy, file, {}
        self.inputs, self.outputs = {port.name: port for port in graph.input}, [port.name for port in graph.output]

    @functools.cached_property
    def session(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(self.file, options)

    def run(self, feed):
        return self.session.run(None, feed)

    def batch(self, observations, **others):
        """The actions one by one, and every output by name."""
        seen, space = self.policy.observations.space, self.policy.action_space
        feed = {}
        for (name, port), (path, _) in zip(self.inputs.items(), leaves(seen), strict=False):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            feed[name] = np.array([at(one, path) for one in observations], dtype)
        if "memory" in self.inputs:
            feed["memory"] = np.full((len(observations), self.memory_size), np.nan, np.float32)
        results = self.run(feed | others)
        parts = dict(zip((path for path, _ in leaves(space)), results, strict=False))
        assert all(parts[path].dtype == leaf.dtype for path, leaf in leaves(space))
        actions = [assembled(space, {path: x[i, ...] for path, x in parts.items()}) for i in range(len(observations))]
        return actions, dict(zip(self.outputs, results, strict=True))

    @property
    def memory_size(self):
        return self.inputs["memory"].type.tensor_type.shape.dim[1].dim_value

    def __call__(self, obs, mask=None, fallback=None):
        masks = {} if mask is None else {"action_mask": np.array([mask], bool)}
        masks |= {} if fallback is None else {"baseline_action": np.float32([fallback])}
        actions, outputs = self.batch([obs], **masks, **self.memory)
        self.memory = {"memory": outputs["next_memory"]} if "next_memory" in outputs else {}
        self.fault = not outputs["valid"][0]
        self.outside = outputs["outside"][0] if "outside" in outputs else None
        return actions[0]

    def reset(self, action=None):
        self.memory = {}
        if action is not None:
            self.memory = {"memory": np.float32([[*[np.nan] * (self.memory_size - 1 - len(action)), 2, *action]])}


class OpenCV(Onnx):
    """Under a second runtime."""

    @functools.cached_property
    def session(self):
        return pytest.importorskip("cv2", minversion="5").dnn.readNetFromONNX(str(self.file))

    def run(self, feed):
        for name, value in feed.items():
            self.session.setInput(value, name)
        return self.session.forward(self.outputs)


class C:
    """It passes every number as a double, so that the same few lines of C serve any header."""

    def __init__(self, policy, folder, compiler=("gcc", "-std=c99", "-O1"), mask_input=False):
        policy.export(folder / "p.h", mask_input=mask_input)
        comment = (folder / "p.h").read_text().partition("*/")[0]
        given, taken = (comment.partition(f" *{name}")[0].split()[-1] for name in ("observation", "action"))
        remembers, masked = "p_memory" in comment, bool(policy.actions.choices)
        memory = "&memory, " if remembers else ""
        plain = f"p_act({memory}o, a)" if "p_act(" in comment else f"p_act_masked({memory}o, 0, a)"
        if "baseline_action" in comment:  # the baseline's action follows the observation
            plain = f"p_act({memory}o, o + P_OBSERVATION_SIZE, a)"
        size = policy.observations.layout.frame_size + policy.has_fallback * policy.actions.size
        self.takes = given
        (folder / "shim.c").write_text(f"""
            #include "p.h"
            {"static p_memory memory;" if remembers else ""}
            #ifdef __cplusplus
            extern "C"
            #endif
            int call(const double *in, const uint8_t *mask, double *out) {{
                {given} o[{size}]; {taken} a[P_ACTION_SIZE]; int i, fault;
                (void)mask;
                if (!in && out) {{
                    for (i = 0; i < P_ACTION_SIZE; i++) a[i] = ({taken})out[i];
                    {"p_take_over(&memory, a);" if "p_take_over" in comment else ""}
                    return 0;
                }}
                if (!in) {{ {"p_reset(&memory);" if remembers else ""} return p_self_test(); }}
                for (i = 0; i < {size}; i++) o[i] = ({given})in[i];
                fault = {f"mask ? p_act_masked({memory}o, mask, a) : {plain}" if masked else plain};
                for (i = 0; i < P_ACTION_SIZE; i++) out[i] = (double)a[i];
                return fault + 2 * {"p_outside(o)" if policy.guards else 0};
            }}
            """)
        # Linking apart keeps -ffast-math from switching this whole process to flush-to-zero.
        subprocess.run([*compiler, *STRICT, "-fPIC", "-c", "shim.c"], cwd=folder, check=True)
        subprocess.run(["gcc", "-shared", "shim.o", "-o", "p.so", "-lm"], cwd=folder, check=True)
        self.policy, self.call = policy, ctypes.CDLL(str(folder / "p.so")).call
        self.reset()

    def reset(self, action=None):
        assert not self.call(None, None, None if action is None else np.array(action, float).ctypes), "its self-test"

    def __call__(self, obs, mask=None, fallback=()):
        parts = [np.ravel(at(obs, path)) for path, _ in leaves(self.policy.observations.space)]
        flat = np.concatenate([*parts, fallback], dtype=float)
        out, values = np.full(self.policy.actions.size, np.nan), {}
        answer = self.call(flat.ctypes, None if mask is None else np.array(mask, np.uint8).ctypes, out.ctypes)
        self.fault, self.outside = bool(answer % 2), answer > 1
        for path, leaf in leaves(self.policy.action_space):
            piece, out = np.split(out, [np.prod(leaf.shape, dtype=int)])
            values[path] = piece.reshape(leaf.shape).astype(leaf.dtype)
            assert (values[path].ravel() == piece).all()
        return assembled(self.policy.action_space, values)


both_formats = pytest.mark.parametrize("exported", [Onnx, pytest.param(C, marks=needs_gcc)])
every_runtime = pytest.mark.parametrize("exported", [Onnx, OpenCV, pytest.param(C, marks=needs_gcc)])


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
