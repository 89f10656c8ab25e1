"""A policy as an ONNX model: its inputs and outputs, and the codecs between those and the network."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from onnx import ModelProto, helper

import upslope
from upslope.nn.features import needs_doubles
from upslope.policy.export.bounds import finite_bounds
from upslope.policy.export.onnx_graph import Graph, element_type, forward
from upslope.policy.policy import Policy
from upslope.policy.shapes import Signal
from upslope.spaces.actions import BoxAction
from upslope.spaces.nested import Path, leaves

OPSET, IR_VERSION = 13, 7  # those of ONNX 1.8, from 2020


def model(policy: Policy, needs_mask: bool) -> ModelProto:
    return _Builder(policy, needs_mask).model()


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

    def __init__(self, policy: Policy, needs_mask: bool) -> None:
        self.policy, self.layout, self.actions, self.graph = policy, policy.observations.layout, policy.actions, Graph()
        self.needs_mask = needs_mask
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def model(self) -> ModelProto:
        graph, layout = self.graph, self.layout
        frame, valid = self.frame()
        x, remembered = frame, (layout.history - 1) * layout.frame_size
        if remembered:
            memory = self.take("memory", np.float32, (remembered,))
            opening = graph("Tile", frame, [1, layout.history - 1])
            x = graph.join([graph("Where", graph("IsNaN", memory), opening, memory), frame])
        if self.actions.choices:
            allowed = self.action_mask(frame, valid)
            valid = graph("And", valid, graph.all(graph.any(allowed, 2, keep=False)))
        output = forward(graph, self.policy.network, x, Signal.of(layout))
        valid = graph("And", valid, self.finite(output))
        output = graph("Where", valid, output, 0.0)
        self.give_actions(output, self.best(output, allowed) if self.actions.choices else "", valid)
        if remembered:
            kept = graph("Where", valid, graph.cut(x, layout.frame_size, layout.size), memory)
            self.give("next_memory", kept, np.float32, (remembered,))
        self.give("valid", valid, np.bool_, ())
        return helper.make_model(
            helper.make_graph(graph.nodes, "policy", self.inputs, self.outputs, graph.constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="upslope",
            producer_version=upslope.__version__,
            doc_string=ascii(self.policy),
        )

    def frame(self) -> tuple[str, str]:
        """The frame, which is zeros for a row that is no observation, and whether each row is one."""
        graph, seen, pieces, checks = self.graph, self.policy.observations, [], []
        names, fine = _names("observation", seen.space), np.zeros(self.layout.frame_size, bool)
        fine[seen.real_entries] = needs_doubles(seen.datum, self.policy.heads.features, self.layout)
        doubled = {part.path for part, span in seen.spans() if fine[span].any()}
        for path, leaf in leaves(seen.space):
            self.take(names[path], np.float64 if path in doubled and leaf.dtype.kind == "f" else leaf.dtype, leaf.shape)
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

    def take(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        self.inputs.append(_port(name, dtype, shape))
        return name

    def action_mask(self, frame: str, known: str) -> str:
        """Flags as [batch or 1, choices, options]. `known` says for which rows the frame is an observation."""
        graph, policy, (places, exists) = self.graph, self.policy, self.actions.grid
        masks = [self.take("action_mask", np.bool_, (self.actions.options,))] if self.needs_mask else []
        if policy.mask_from == "observation":
            masks.append(
                graph("Greater", graph("Abs", graph("Gather", frame, policy.observations.mask_entries, axis=1)), 0.0)
            )
        elif policy.usual_masks is not None and not self.needs_mask:
            usual = graph("Gather", policy.usual_masks, graph.cast(graph.reshape(frame), np.int64))
            masks.append(graph("Or", usual, graph("Not", known)))
        allowed = graph.constant(exists[None])
        for mask in masks:
            allowed = graph("And", graph("Gather", mask, places, axis=1), allowed)
        return allowed

    def best(self, output: str, allowed: str) -> str:
        scores = self.graph("Gather", output, self.actions.reals + self.actions.grid[0], axis=1)
        return self.graph("ArgMax", self.graph("Where", allowed, scores, -math.inf), axis=2, keepdims=0)

    def give_actions(self, output: str, best: str, valid: str) -> None:
        graph, values = self.graph, {}
        for parts, source in ((self.actions.ranges, output), (self.actions.discrete, best)):
            first = 0
            for part in parts:
                last = first + math.prod(part.space.shape)
                x, first = graph.cut(source, first, last), last
                values[part.path] = (
                    self.scaled(part, x, valid) if isinstance(part, BoxAction) else graph("Add", x, part.starts)
                )
        names = _names("action", self.actions.space)
        for path, leaf in leaves(self.actions.space):
            # Choices are int64 already, and tract cannot give out the result of a cast to that.
            ready = leaf.dtype == np.int64 and not isinstance(leaf, spaces.Box)
            x = values[path] if ready else graph.cast(values[path], leaf.dtype)
            self.give(names[path], x, leaf.dtype, leaf.shape)

    def scaled(self, part: BoxAction, x: str, valid: str) -> str:
        graph, (low, high) = self.graph, finite_bounds(part.space)
        x = graph("Add", graph("Mul", graph.cast(x, np.float64), part.half_range), part.centre)
        x = graph("Mul", x, graph.cast(valid, np.float64))
        return graph("Min", graph("Max", x if part.space.dtype.kind == "f" else graph("Round", x), low), high)

    def give(self, name: str, x: str, dtype: Any, shape: tuple[int, ...]) -> None:
        self.graph("Identity", self.graph.reshape(x, *shape), name=name)
        self.outputs.append(_port(name, dtype, shape))
