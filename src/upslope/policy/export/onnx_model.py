"""A policy as an ONNX model: its inputs and outputs, and the codecs between those and the network."""

import importlib.metadata
import json
import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from onnx import ModelProto, helper

from upslope.common.arrays import NumpyArray
from upslope.nn.symbolic import Symbol, as_operand
from upslope.policy.export.exported import ActuationTrace, Exported, MemoryTrace, RecoveryTrace, finite_bounds
from upslope.policy.export.onnx_graph import Graph, Printer, element_type, forward
from upslope.policy.recovery import AFTER_GAP, FALLBACK, HOLD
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


class _Kept(NamedTuple):
    """The input `memory`: the policy's own, and then any ease and last action. Each part has its NaNs filled in."""

    size: int = 0
    as_given: str = ""  # the policy's own, with its NaNs
    state: str = ""
    ease: str = ""
    last: str = ""


class _Builder:
    """Flags such as `valid` are [batch, 1], so that they broadcast along a row."""

    def __init__(self, policy: Exported) -> None:
        self.policy, self.layout, self.actions = policy, policy.observations.layout, policy.actions
        self.graph = Graph()
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def model(self) -> ModelProto:
        graph, layout, recovery = self.graph, self.layout, self.policy.recovery
        frame, valid = self.frame()
        outside = self.outside(frame, valid)
        if (guards := self.policy.guards) and guards.believed is not None:
            valid = graph("And", valid, graph("Not", graph.any(self.beyond(guards.believed, frame))))
        x, kept, trace = frame, self.kept(frame), RecoveryTrace.of(self.policy)
        inputs = {trace.frame: frame, trace.state: kept.state, trace.ease: kept.ease, trace.last: kept.last}
        if recovery.filters:
            recalled: Any = recovery.recalled(*trace[:4])
            x = graph.join([Printer(graph, inputs).value(recalled), frame])
        elif layout.memory is not None:
            x = graph.join([kept.state, frame])
        if self.actions.choices:
            allowed = self.action_mask(frame, valid)
            valid = graph("And", valid, graph.all(graph.any(allowed, 2, keep=False)))
        output, valid = self.output(x, valid)
        if recovery.eases:
            eased: Any = recovery.eased(trace.output, trace.ease, trace.last)
            output = Printer(graph, inputs | {trace.output: output}).value(eased)
        spare = self.spare(kept, valid)
        output = graph("Where", valid, output, self.spare_scores(spare))
        best = self.best(output, allowed) if self.actions.choices else ""
        given = self.add_actions(output, best, valid, spare)
        if kept.size:
            self.add_next_memory(kept, x, self.agents_action(output, best), given, valid)
        self.add_output("valid", valid, np.bool_, ())
        if self.policy.tells_outside:
            self.add_output("outside", outside, np.bool_, ())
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

    def kept(self, frame: str) -> _Kept:
        graph, memory, recovery = self.graph, self.layout.memory, self.policy.recovery
        own = memory.size if memory else 0
        if not (size := own + recovery.has_state * (1 + self.actions.size)):
            return _Kept()
        kept, whole = _Kept(size), self.add_input("memory", np.float32, (size,))
        if memory is not None:
            trace, given = MemoryTrace.of(memory, self.policy), graph.cut(whole, 0, own)
            initial = Printer(graph, {trace.frame: frame}).batched(trace.initial)
            kept = kept._replace(as_given=given, state=graph("Where", graph("IsNaN", given), initial, given))
        if recovery.has_state:
            rest = graph.cut(whole, own, size)
            rest = graph("Where", graph("IsNaN", rest), np.r_[np.float32(0), recovery.value], rest)
            kept = kept._replace(ease=graph.cut(rest, 0, 1), last=graph.cut(rest, 1, size - own))
        return kept

    def output(self, x: str, valid: str) -> tuple[str, str]:
        """What the network and any actuation give, and whether each row is still valid."""
        graph, vector = self.graph, Vector.of(self.layout)
        output = forward(graph, self.policy.network, x, vector)
        valid = graph("And", valid, self.finite(output))
        if actuation := self.policy.actuation:
            trace = ActuationTrace.of(actuation, self.actions)
            base = forward(graph, actuation.base, x, vector)
            output = Printer(graph, {trace.obs: x, trace.base: base, trace.output: output}).value(trace.action)
            valid = graph("And", valid, self.finite(output))
        return output, valid

    def spare(self, kept: _Kept, valid: str) -> str:
        """The plain action for a fault."""
        graph, recovery = self.graph, self.policy.recovery
        if recovery.source == HOLD:
            return kept.last
        if recovery.source == FALLBACK:
            if not self.policy.is_correction:
                self.add_input("baseline_action", np.float32, (self.actions.size,))
            is_finite = graph("Less", graph("Abs", "baseline_action"), math.inf)
            given = Symbol.input(self.actions.size)
            printer = Printer(graph, {given: graph("Where", is_finite, "baseline_action", recovery.value)})
            return printer.value(as_operand(recovery.bounded(given)))  # type: ignore[arg-type]
        return graph("Add", graph("Mul", graph.cast(valid, np.float32), 0.0), recovery.value)

    def spare_scores(self, spare: str) -> Any:
        """An output in which the spare action's options alone score."""
        graph, actions = self.graph, self.actions
        if not actions.choices:
            return 0.0
        places = np.repeat(np.arange(actions.size, dtype=np.int32), [1] * actions.reals + list(actions.choices))
        options = np.concatenate(
            [np.zeros(actions.reals), *map(np.arange, actions.choices)], dtype=np.float32, casting="unsafe"
        )
        return graph.cast(graph("Equal", graph("Gather", spare, places, axis=1), options), np.float32)

    def add_next_memory(self, kept: _Kept, x: str, action: str, given: str, valid: str) -> None:
        """`given` is the plain action."""
        graph, recovery, trace, parts = self.graph, self.policy.recovery, RecoveryTrace.of(self.policy), []
        last, ease = (
            given if recovery.is_applied or not kept.last else graph("Where", valid, given, kept.last),
            kept.ease,
        )
        if self.layout.memory is not None:
            memory, after_fault = MemoryTrace.of(self.layout.memory, self.policy), kept.as_given
            if recovery.filters:
                unstarted = graph("IsNaN", graph.cut(kept.as_given, 0, 1))
                printer = Printer(graph, {trace.state: kept.state, trace.last: last, trace.ease: kept.ease})
                coasted, faded = map(
                    as_operand, (recovery.coasted(trace.state, trace.last), recovery.faded(trace.ease))
                )
                after_fault = graph("Where", unstarted, kept.as_given, printer.value(coasted))
                ease = graph("Where", valid, printer.value(faded), graph("Where", unstarted, kept.ease, AFTER_GAP))
            stepped = Printer(graph, {memory.obs: x, memory.action: action}).batched(memory.next_state)
            parts.append(graph("Where", valid, stepped, after_fault))
        parts += [ease, last] if recovery.has_state else []
        self.add_output("next_memory", graph.join(parts), np.float32, (kept.size,))

    def beyond(self, ranges: NumpyArray, frame: str) -> str:
        graph, entries = self.graph, self.policy.observations.real_entries
        readings = graph.cut(frame, entries.start, entries.stop)
        return graph("Or", graph("Less", readings, ranges[0]), graph("Greater", readings, ranges[1]))

    def outside(self, frame: str, known: str) -> str:
        """False for a row that is no observation."""
        if not self.policy.tells_outside:
            return ""
        guards, graph = self.policy.guards, self.graph
        return graph("And", known, graph.any(self.beyond(guards.trained, frame)) if guards else graph("Not", known))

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

    def add_actions(self, output: str, best: str, valid: str, spare: str) -> str:
        """Returns the plain action, if the model keeps that."""
        graph = self.graph
        values = {}
        for parts, source in ((self.actions.ranges, output), (self.actions.discrete, best)):
            first = 0
            for part in parts:
                last = first + math.prod(part.space.shape)
                x = graph.cut(source, first, last)
                if isinstance(part, BoxAction):
                    values[part.path] = self.scaled(part, x, valid, graph.cut(spare, first, last))
                else:
                    values[part.path] = graph("Add", x, part.starts)
                first = last
        names = _names("action", self.actions.space)
        for path, leaf in leaves(self.actions.space):
            # Choices are int64 already, and tract cannot give out the result of a cast to that.
            ready = leaf.dtype == np.int64 and not isinstance(leaf, spaces.Box)
            x = values[path] if ready else graph.cast(values[path], leaf.dtype)
            self.add_output(names[path], x, leaf.dtype, leaf.shape)
        if not self.policy.recovery.has_state:
            return ""
        pieces = [values[part.path] for part in self.actions.ranges] + ([best] if best else [])
        return graph.join([graph.cast(piece, np.float32) for piece in pieces])

    def scaled(self, part: BoxAction, x: str, valid: str, spare: str) -> str:
        graph = self.graph
        low, high = finite_bounds(part.space)
        x = graph("Add", graph("Mul", graph.cast(x, np.float64), part.half_range), part.centre)
        # Not every runtime has Where for doubles.
        spare = graph.cast(graph("Where", valid, 0.0, spare), np.float64)
        x = graph("Add", graph("Mul", x, graph.cast(valid, np.float64)), spare)
        return graph("Min", graph("Max", x if part.space.dtype.kind == "f" else graph("Round", x), low), high)

    def add_output(self, name: str, x: str, dtype: Any, shape: tuple[int, ...]) -> None:
        self.graph("Identity", self.graph.reshape(x, *shape), name=name)
        self.outputs.append(_port(name, dtype, shape))
