"""A policy as an ONNX model: its inputs and outputs, and the codecs between those and the network."""

import importlib.metadata
import json
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from onnx import ModelProto, helper

from upslope.policy.export.exported import ActuationTrace, Exported, MemoryTrace, finite_bounds
from upslope.policy.export.onnx_graph import Graph, Printer, element_type, forward
from upslope.policy.shapes import Vector
from upslope.spaces.actions import BoxAction
from upslope.spaces.nested import Path, leaves

OPSET, IR_VERSION = 13, 7  # those of ONNX 1.8, from 2020


def model(policy: Exported) -> ModelProto:
    return _Builder(policy).model()


def _version() -> str:
    try:
        return importlib.metadata.version("upslope")
    except importlib.metadata.PackageNotFoundError:  # run from a folder of sources
        return ""


def _names(root: str, space: Any) -> dict[Path, str]:
    """`root`, then each key after a dot. Different paths can spell the same, so a repeat gains an underscore."""
    paths: dict[str, Path] = {}
    for path, _ in leaves(space):
        name = ".".join(map(str, (root, *path))).replace("\0", "_").encode(errors="replace").decode()
        while name in paths:
            name += "_"
        paths[name] = path
    return {path: name for name, path in paths.items()}


def _port(name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, element_type(dtype), ["batch", *map(int, shape)])


class _Builder:
    """Flags such as `valid` are [batch, 1], so that they broadcast along a row."""

    def __init__(self, policy: Exported) -> None:
        self.policy, self.layout, self.actions = policy, policy.observations.layout, policy.actions
        self.graph = Graph()
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def model(self) -> ModelProto:
        graph, layout = self.graph, self.layout
        frame, valid = self.frame()
        x = frame
        if layout.memory is not None:
            memory = MemoryTrace.of(layout.memory, self.policy)
            state = self.add_input("memory", np.float32, (layout.memory.size,))
            initial = Printer(graph, {memory.frame: frame}).batched(memory.initial)
            x = graph.join([graph("Where", graph("IsNaN", state), initial, state), frame])
        if self.actions.choices:
            allowed = self.action_mask(frame, valid)
            valid = graph("And", valid, graph.all(graph.any(allowed, 2, keep=False)))
        output = forward(graph, self.policy.network, x, Vector.of(layout))
        valid = graph("And", valid, self.finite(output))
        if actuation := self.policy.actuation:
            trace = ActuationTrace.of(actuation, self.actions)
            base = forward(graph, actuation.base, x, Vector.of(layout))
            output = Printer(graph, {trace.obs: x, trace.base: base, trace.output: output}).value(trace.action)
            valid = graph("And", valid, self.finite(output))
        output = graph("Where", valid, output, 0.0)
        best = self.best(output, allowed) if self.actions.choices else ""
        self.add_actions(output, best, valid)
        if layout.memory is not None:
            inputs = {memory.obs: x}
            if memory.next_state.depends_on(memory.action):
                inputs[memory.action] = self.agents_action(output, best)
            next_state = graph("Where", valid, Printer(graph, inputs).batched(memory.next_state), state)
            self.add_output("next_memory", next_state, np.float32, (layout.memory.size,))
        self.add_output("valid", valid, np.bool_, ())
        model = helper.make_model(
            helper.make_graph(graph.nodes, "policy", self.inputs, self.outputs, graph.constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="upslope",
            producer_version=_version(),
            doc_string=self.policy.title,
        )
        about = {f"{what}_names": names for what, names in self.policy.names.items()} | {"dt": self.policy.dt}
        helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items() if value})
        return model

    def frame(self) -> tuple[str, str]:
        """The frame, which is zeros for a row that is no observation, and whether each row is one."""
        graph, seen = self.graph, self.policy.observations
        names = _names("observation", self.policy.observation_space)
        if self.policy.is_correction:
            names = {(0, *path): name for path, name in names.items()} | {(1,): "baseline_action"}
        doubles = np.zeros(self.layout.frame_size, bool)
        doubles[seen.real_entries] = self.policy.doubles
        doubled = {part.path for part, span in seen.spans() if doubles[span].any()}
        for path, leaf in leaves(seen.space):
            self.add_input(
                names[path], np.float64 if path in doubled and leaf.dtype.kind == "f" else leaf.dtype, leaf.shape
            )
        pieces, checks = [], []
        for part, span in seen.spans():
            if not part.size:
                continue
            dtype = np.int64 if part.counts is not None else np.float64 if part.path in doubled else np.float32
            x = graph.cast(names[part.path], dtype)
            if part.axes:
                x = graph("Transpose", x, perm=[0, *(axis + 1 for axis in part.axes)])
            x = graph.reshape(x, part.size)
            if seen.offsets[span].any():
                x = graph.cast(graph("Sub", x, seen.offsets[span].astype(dtype)), np.float32)
            if part.counts is None:
                checks.append(self.finite(x))
            else:
                x = graph.cast(graph("Sub", x, part.starts), np.float32)
                within = graph("And", graph("Greater", x, -1.0), graph("Less", x, part.counts.astype(np.float32)))
                checks.append(graph.all(within))
            pieces.append(x)
        valid = graph.all(graph.join(checks))
        return graph("Where", valid, graph.join(pieces), 0.0), valid

    def finite(self, x: str) -> str:
        return self.graph.all(self.graph("Less", self.graph("Abs", x), math.inf))

    def add_input(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        self.inputs.append(_port(name, dtype, shape))
        return name

    def action_mask(self, frame: str, known: str) -> str:
        """Flags as [batch or 1, choices, options]. `known` says for which rows the frame is an observation."""
        graph, policy = self.graph, self.policy
        places, exists = self.actions.grid
        masks = [self.add_input("action_mask", np.bool_, (self.actions.options,))] if policy.needs_mask else []
        if policy.mask_in_observation:
            masks.append(
                graph("Greater", graph("Abs", graph("Gather", frame, policy.observations.mask_entries, axis=1)), 0.0)
            )
        elif policy.usual_masks is not None and not policy.needs_mask:
            usual = graph("Gather", policy.usual_masks, graph.cast(graph.reshape(frame), np.int64))
            masks.append(graph("Or", usual, graph("Not", known)))
        allowed = graph.constant(exists[None])
        for mask in masks:
            allowed = graph("And", graph("Gather", mask, places, axis=1), allowed)
        return allowed

    def best(self, output: str, allowed: str) -> str:
        scores = self.graph("Gather", output, self.actions.reals + self.actions.grid[0], axis=1)
        return self.graph("ArgMax", self.graph("Where", allowed, scores, -math.inf), axis=2, keepdims=0)

    def agents_action(self, output: str, best: str) -> str:
        """As `Actions.choose` gives it."""
        pieces = [self.graph.cut(output, 0, self.actions.reals)] if self.actions.reals else []
        if self.actions.choices:
            pieces.append(self.graph.cast(best, np.float32))
        return self.graph.join(pieces)

    def add_actions(self, output: str, best: str, valid: str) -> None:
        graph = self.graph
        values = {}
        for parts, source in ((self.actions.ranges, output), (self.actions.discrete, best)):
            first = 0
            for part in parts:
                last = first + math.prod(part.space.shape)
                x = graph.cut(source, first, last)
                first = last
                values[part.path] = (
                    self.scaled(part, x, valid) if isinstance(part, BoxAction) else graph("Add", x, part.starts)
                )
        names = _names("action", self.actions.space)
        for path, leaf in leaves(self.actions.space):
            # Choices are int64 already, and tract cannot give out the result of a cast to that.
            ready = leaf.dtype == np.int64 and not isinstance(leaf, spaces.Box)
            x = values[path] if ready else graph.cast(values[path], leaf.dtype)
            self.add_output(names[path], x, leaf.dtype, leaf.shape)

    def scaled(self, part: BoxAction, x: str, valid: str) -> str:
        graph = self.graph
        low, high = finite_bounds(part.space)
        x = graph("Add", graph("Mul", graph.cast(x, np.float64), part.half_range), part.centre)
        x = graph("Mul", x, graph.cast(valid, np.float64))
        return graph("Min", graph("Max", x if part.space.dtype.kind == "f" else graph("Round", x), low), high)

    def add_output(self, name: str, x: str, dtype: Any, shape: tuple[int, ...]) -> None:
        self.graph("Identity", self.graph.reshape(x, *shape), name=name)
        self.outputs.append(_port(name, dtype, shape))
