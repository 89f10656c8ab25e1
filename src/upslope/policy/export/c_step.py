"""The body of a C header's `act`: the codecs around the network, the guards, and the memory."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.nn.actuation import Actuation
from upslope.nn.symbolic import as_operand
from upslope.policy.export.c_code import C_TYPES, Code, Printer, forward
from upslope.policy.export.exported import ActuationTrace, Exported, MemoryTrace, RecoveryTrace, finite_bounds
from upslope.policy.recovery import AFTER_GAP, FALLBACK, HOLD
from upslope.policy.shapes import Vector
from upslope.spaces.actions import BoxAction, DiscreteAction
from upslope.spaces.nested import Path, counts_and_starts, leaves

NEAR_ZERO = 16  # half ranges; an action whose middle is further out is scaled in double precision


def ends_of(leaf: Any) -> tuple[Any, Any]:
    if isinstance(leaf, spaces.Box):
        return leaf.low.ravel(), leaf.high.ravel()
    counts, starts = counts_and_starts(leaf)
    return starts, starts + (counts - 1)


def _largest(found: list[Any]) -> int:
    """The greatest magnitude of a whole number in these spaces."""
    return max(
        (abs(int(x)) for leaf in found if leaf.dtype.kind != "f" for end in ends_of(leaf) for x in end), default=0
    )


def _array_type(found: list[Any], integers: bool) -> Any:
    """The narrowest dtype for one array that holds members of all these spaces exactly."""
    if _largest([leaf for leaf in found if not isinstance(leaf, spaces.Box)]) > 2**53:
        raise UpslopeError("A C header holds discrete values up to 2^53. Export to .onnx.")
    if integers and all(leaf.dtype.kind != "f" for leaf in found) and _largest(found) < 2**31:
        return np.dtype(np.int32)
    narrow = _largest(found) <= 2**24 and all(leaf.dtype != np.float64 for leaf in found)
    return np.dtype(np.float32 if narrow else np.float64)


def places_in(space: Any) -> dict[Path, int]:
    """Where each leaf begins in a flat array."""
    places, size = {}, 0
    for path, leaf in leaves(space):
        places[path] = size
        size += math.prod(leaf.shape)
    return places


class Step:
    def __init__(self, policy: Exported, name: str) -> None:
        self.policy, self.name, self.code = policy, name, Code(name)
        self.layout, self.actions, self.recovery = policy.observations.layout, policy.actions, policy.recovery
        categories = [part.space for part in policy.observations.parts if part.counts is not None]
        self.observation_dtype = _array_type(categories, integers=False)
        if policy.doubles.any():
            self.observation_dtype = np.dtype(np.float64)
        self.action_dtype = _array_type([leaf for _, leaf in leaves(policy.actions.space)], integers=True)
        self.remembered = self.layout.size - self.layout.frame_size  # numbers in the memory, which come first in x
        self.trace = RecoveryTrace.of(policy)
        self.write_body()

    def write_body(self) -> None:
        code = self.code
        x = code.buffer("x", self.layout.size)
        memory = None if self.layout.memory is None else MemoryTrace.of(self.layout.memory, self.policy)
        self.read_observation()
        if (guards := self.policy.guards) and guards.believed is not None:
            self.check_readings(guards.believed)
        counts = self.check_mask() if self.actions.choices else ""
        with code.block("if (!fault)"):
            if memory is not None:
                self.read_memory(memory)
            output = forward(code, self.policy.network, x, Vector.of(self.layout))
            if self.policy.actuation:
                output = self.actuate(self.policy.actuation, output)
            code.each(self.actions.outputs, f"fault |= !{self.name}_finite({output}[i])")
            if self.recovery.eases:
                eased = self.recovery.eased(self.trace.output, self.trace.ease, self.trace.last)
                output = self.print(eased, code.buffer("eased", self.actions.size), output=output)
        # A memory is given the action as `Actions.choose` has it. With no discrete choice, that is the output.
        chosen = output
        if memory is not None and self.actions.choices and memory.next_state.depends_on(memory.action):
            chosen = code.buffer("chosen", self.actions.size)
        self.write_spare()
        self.write_action(output, counts, chosen)
        if self.recovery.has_state:
            with code.block("" if self.recovery.is_applied else "if (!fault)"):
                code.each(self.actions.size, "memory->last[i] = plain[i]")
                code.add("memory->has_last = 1;")
        if memory is not None:
            self.write_memory(memory, chosen)
        code.add("return fault;")

    def print(self, expression: Any, array: str, state: str = "", output: str = "") -> str:
        """Store one of the recovery's expressions. Returns `array`."""
        places = (state, 0), ("memory->ease", 0), ("memory->last", 0), ("x", self.remembered), (output, 0)
        Printer(self.code, dict(zip(self.trace, places, strict=True))).store(as_operand(expression), array)
        return array

    def check_readings(self, believed: NumpyArray) -> None:
        largest, reading = np.finfo(np.float32).max, f"x[{self.remembered} + i]"
        least, most = (self.code.constant("believed", end) for end in np.clip(believed, -largest, largest))
        self.code.each(self.layout.reals, f"fault |= {reading} < {least}[i] || {reading} > {most}[i]")

    def write_spare(self) -> None:
        """The plain action for a fault. It is also where the action that is given ends up."""
        code, recovery, size = self.code, self.recovery, self.actions.size
        code.add("/* The action on a fault */")
        value = f"{code.constant('on_fault', recovery.value)}[i]" if recovery.value.any() else "0"
        if recovery.source == FALLBACK:
            value = f"{self.name}_finite(baseline_action[i]) ? baseline_action[i] : {value}"
        elif recovery.source == HOLD:
            value = f"memory->has_last ? memory->last[i] : {value}"
        code.each(size, f"{code.buffer('plain', size)}[i] = {value}")
        if recovery.source == FALLBACK and recovery.bounds is not None:
            self.print(recovery.bounded(self.trace.output), "plain", output="plain")

    def actuate(self, actuation: Actuation, output: str) -> str:
        code, size, trace = self.code, self.actions.size, ActuationTrace.of(actuation, self.actions)
        code.each(size, f"{code.buffer('output', size)}[i] = {output}[i]")
        code.each(size, f"fault |= !{self.name}_finite(output[i])")
        base = forward(code, actuation.base, "x", Vector.of(self.layout))
        code.add("/* What reaches the actuator */")
        printer = Printer(code, {trace.obs: ("x", 0), trace.base: (base, 0), trace.output: ("output", 0)})
        printer.store(trace.action, code.buffer("applied", size))
        return "applied"

    def read_memory(self, memory: MemoryTrace) -> None:
        code = self.code
        state = code.buffer("state", self.remembered) if self.recovery.filters else "x"
        code.add("/* The memory */")
        with code.block("if (memory->started)"):
            code.each(self.remembered, f"{state}[i] = memory->past[i]")
        with code.block("else"):
            Printer(code, {memory.frame: ("x", self.remembered)}).store(memory.initial, state)
        if self.recovery.filters:
            code.each(self.remembered, "x[i] = state[i]")
            with code.block(f"if (memory->ease[0] >= {AFTER_GAP}f)"):
                self.print(self.recovery.recalled(*self.trace[:4]), "x", state)

    def write_memory(self, memory: MemoryTrace, chosen: str) -> None:
        code, recovery = self.code, self.recovery
        code.add("/* The next memory */")
        with code.block("if (!fault)"):
            Printer(code, {memory.obs: ("x", 0), memory.action: (chosen, 0)}).store(memory.next_state, "memory->past")
            code.add("memory->started = 1;")
            if recovery.filters:
                self.print(recovery.faded(self.trace.ease), "memory->ease")
        if recovery.filters:
            with code.block("else if (memory->started)"):
                code.each(self.remembered, "state[i] = memory->past[i]")
                self.print(recovery.coasted(self.trace.state, self.trace.last), "memory->past", "state")
                code.add(f"memory->ease[0] = {AFTER_GAP}f;")

    def write_action(self, output: str, counts: str, chosen: str) -> None:
        """`chosen`, if it is not the output itself, is filled with the agent's action."""
        code, places = self.code, places_in(self.actions.space)
        code.add("/* The action */")
        first = 0
        for box in self.actions.ranges:
            if len(box.centre):
                self.write_range(box, output, first, places[box.path])
            first += len(box.centre)
        if chosen != output and self.actions.reals:
            code.each(self.actions.reals, f"{chosen}[i] = {output}[i]")
        if self.actions.choices:
            code.add("k = 0;")
        choice = 0
        for part in self.actions.discrete:
            if len(part.counts):
                with code.block(f"for (i = 0; i < {len(part.counts)}; k += {counts}[{choice} + i], i++)"):
                    self.write_choice(part, f"{counts}[{choice} + i]", output, choice, places[part.path])
                    if chosen != output:
                        code.add(f"{chosen}[{self.actions.reals + choice} + i] = (float)best;")
            choice += len(part.counts)

    def read_observation(self) -> None:
        code, seen = self.code, self.policy.observations
        places = places_in(seen.space)
        code.add("/* The observation */")
        for part, span in seen.spans():
            if not part.size:
                continue
            is_baselines = self.policy.is_correction and part.path == (1,)
            value = "baseline_action[i]" if is_baselines else f"observation[{places[part.path]} + i]"
            entry = f"x[{self.remembered + span.start} + i]"
            with code.block(f"for (i = 0; i < {part.size}; i++)"):
                if seen.offsets[span].any():
                    datum = code.constant("datum", seen.offsets[span].astype(self.observation_dtype))
                    value = f"({value} - {datum}[i])"
                if part.counts is not None:
                    assert part.starts is not None
                    value = f"({value} - {code.constant('starts', part.starts.astype(self.observation_dtype))}[i])"
                code.add(f"{entry} = (float){value};\nfault |= !{self.name}_finite({entry});")
                if part.counts is not None:
                    counts = code.constant("counts", part.counts.astype(np.float32))
                    code.add(f"fault |= {entry} < 0 || {entry} >= {counts}[i] || {entry} > floorf({entry});")

    def check_mask(self) -> str:
        """Returns the array of how many options each choice has."""
        code = self.code
        counts = code.constant("options", np.array(self.actions.choices, np.int32))
        code.add("/* The mask */")
        if self.policy.needs_mask:
            code.add("fault |= !mask;")
        if self.policy.mask_in_observation:
            entries = code.constant("mask_entries", self.remembered + self.policy.observations.mask_entries)
            allowed = code.buffer("allowed", self.actions.options, "uint8_t")
            code.each(self.actions.options, f"{allowed}[i] = fabsf(x[{entries}[i]]) > 0 && (!mask || mask[i])")
            code.add(f"mask = {allowed};")
        elif self.policy.usual_masks is not None:
            usual = code.constant("usual_masks", self.policy.usual_masks.astype(np.uint8))
            allowed, options = code.buffer("allowed", self.actions.options, "uint8_t"), self.actions.options
            with code.block("if (!mask && !fault)"):
                code.each(options, f"{allowed}[i] = {usual}[(int32_t)x[{self.remembered}] * {options} + i]")
                code.add(f"mask = {allowed};")
        code.add(f"""
            for (i = 0, k = 0; mask && i < {len(self.actions.choices)}; i++) {{
                int any = 0;
                for (j = 0; j < {counts}[i]; j++) any |= mask[k++];
                fault |= !any;
            }}""")
        return counts

    def write_range(self, box: BoxAction, output: str, first: int, place: int) -> None:
        is_near_zero = (abs(box.centre) <= NEAR_ZERO * box.half_range)[box.half_range > 0].all()
        dtype = np.dtype(np.float32 if box.space.dtype == self.action_dtype == np.float32 and is_near_zero else float)
        least, most = finite_bounds(box.space)
        arrays = {"middle": box.centre, "half_range": box.half_range, "least": least, "most": most}
        centre, half_range, low, high = (
            f"{self.code.constant(role, array.astype(dtype))}[i]" for role, array in arrays.items()
        )
        kind, plain = C_TYPES[dtype.name], f"plain[{first} + i]"
        scaled = f"fault ? ({kind}){plain} : {centre} + {half_range} * ({kind}){output}[{first} + i]"
        narrowed = "(float)" if box.space.dtype == np.float32 and self.action_dtype != np.float32 else ""
        self.code.add(f"""
            for (i = 0; i < {len(box.centre)}; i++) {{
                {kind} value = {scaled if box.space.dtype.kind == "f" else f"{self.name.upper()}_RINT({scaled})"};
                value = value > {high} ? {high} : value > {low} ? value : {low};
                action[{place} + i] = ({C_TYPES[self.action_dtype.name]}){narrowed}value;
                {plain} = (float)value;
            }}""")

    def write_choice(self, part: DiscreteAction, count: str, output: str, first: int, place: int) -> None:
        """The part's choice i. k is where its options begin, among all options."""
        starts = self.code.constant("starts", part.starts.astype(self.action_dtype))
        reals = self.actions.reals
        plain, scores = f"plain[{reals + first} + i]", f"{output}[{reals} + k + "
        self.code.add(f"""
            int32_t best = -1;
            for (j = 0; j < {count}; j++) {{
                if (mask && !mask[k + j]) continue;
                if (best < 0 || (fault ? j == (int32_t){plain} : {scores}j] > {scores}best])) best = j;
            }}
            {plain} = (float)(best < 0 ? 0 : best);
            action[{place} + i] = {starts}[i] + ({C_TYPES[self.action_dtype.name]})(best < 0 ? 0 : best);""")
