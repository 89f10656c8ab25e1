"""A policy as one C header: its documentation and entry points, and the codecs between those and the network."""

import hashlib
import math
import re
import textwrap
from typing import Any

import numpy as np
from gymnasium import spaces

from upslope.errors import UpslopeError
from upslope.nn.actuation import Actuation
from upslope.policy.export.c_code import C_TYPES, INDENT, Code, Printer, forward
from upslope.policy.export.exported import ActuationTrace, Exported, MemoryTrace, finite_bounds
from upslope.policy.shapes import Vector
from upslope.spaces.actions import BoxAction, DiscreteAction
from upslope.spaces.nested import Path, counts_and_starts, leaves

SIGNATURE = "/* Exported by upslope"
MOST_STACK = 8192  # bytes; larger working arrays are static
MOST_ENTRIES_LISTED = 12  # of one Box or MultiDiscrete, in the opening comment


def source(policy: Exported, stem: str) -> str:
    if policy.observations.layout.images:
        raise UpslopeError("A C header takes vector observations only, and this policy sees images. Export to .onnx.")
    return _Header(policy, identifier(stem)).text()


def identifier(stem: str) -> str:
    """A prefix for every name in the header, legal in C and in C++."""
    spelt = "".join(letter if letter.isascii() else f"u{ord(letter):x}" for letter in stem)
    words = re.findall("[A-Za-z0-9]+", spelt)
    return "_".join(words if words and words[0][0].isalpha() else ["policy", *words])


def _for_comment(text: str) -> str:
    """Someone else's text, as `ascii` gives it, with nothing that could end a comment, nest in it or be a trigraph."""
    return text.replace("*", r"\x2a").replace("?", r"\x3f")


def _ends(leaf: Any) -> tuple[Any, Any]:
    if isinstance(leaf, spaces.Box):
        return leaf.low.ravel(), leaf.high.ravel()
    counts, starts = counts_and_starts(leaf)
    return starts, starts + (counts - 1)


def _largest(found: list[Any]) -> int:
    """The greatest magnitude of a whole number in these spaces."""
    return max((abs(int(x)) for leaf in found if leaf.dtype.kind != "f" for end in _ends(leaf) for x in end), default=0)


def _array_type(found: list[Any], integers: bool) -> Any:
    """The narrowest dtype for one array that holds members of all these spaces exactly."""
    if _largest([leaf for leaf in found if not isinstance(leaf, spaces.Box)]) > 2**53:
        raise UpslopeError("A C header holds discrete values up to 2^53. Export to .onnx.")
    if integers and all(leaf.dtype.kind != "f" for leaf in found) and _largest(found) < 2**31:
        return np.dtype(np.int32)
    narrow = _largest(found) <= 2**24 and all(leaf.dtype != np.float64 for leaf in found)
    return np.dtype(np.float32 if narrow else np.float64)


def _places(space: Any) -> dict[Path, int]:
    """Where each leaf begins in a flat array."""
    places, size = {}, 0
    for path, leaf in leaves(space):
        places[path] = size
        size += math.prod(leaf.shape)
    return places


def _listing(array: str, space: Any, names: list[str] | None) -> list[str]:
    """What each entry of an array is, for the opening comment."""
    places = _places(space)
    lines = []
    for path, leaf in leaves(space):
        first = places[path]
        low, high = _ends(leaf)
        keys = "".join(f"[{_for_comment(ascii(key))}]" for key in path)
        kind = "real" if leaf.dtype.kind == "f" else "whole"
        if len(low) > MOST_ENTRIES_LISTED and not names:
            span = f"{first}..{first + len(low) - 1}"
            lines.append(f"{array}[{span}]  {kind}, within {low.min()!s} to {high.max()!s}  {keys}")
            continue
        for i, index in enumerate(np.ndindex(leaf.shape)):
            entry = keys + "".join(f"[{axis}]" for axis in index) if keys or len(index) > 1 else ""
            if names:
                entry = _for_comment(ascii(names[first + i]))
            lines.append(f"{array}[{first + i}]  {kind}, {low[i]!s} to {high[i]!s}  {entry}")
    return [INDENT + line for line in lines]


class _Header:
    def __init__(self, policy: Exported, name: str) -> None:
        self.policy, self.name, self.code = policy, name, Code(name)
        self.layout, self.actions = policy.observations.layout, policy.actions
        categories = [part.space for part in policy.observations.parts if part.counts is not None]
        self.observation_dtype = _array_type(categories, integers=False)
        if policy.doubles.any():
            self.observation_dtype = np.dtype(np.float64)
        self.action_dtype = _array_type([leaf for _, leaf in leaves(policy.actions.space)], integers=True)
        self.remembered = self.layout.size - self.layout.frame_size  # numbers in the memory, which come first in x

    def text(self) -> str:
        self.write_body()
        definitions = "\n\n".join([*self.interface(), *self.code.constants, *self.functions()])
        # Two policies under one name then fail to compile together, where a plain guard would drop the second.
        guard = f"{self.name.upper()}_H_{hashlib.sha256(definitions.encode()).hexdigest()[:8].upper()}"
        includes = "#include <math.h>\n#include <stdint.h>"
        return f"{self.comment()}\n#ifndef {guard}\n#define {guard}\n\n{includes}\n\n{definitions}\n\n#endif\n"

    # What the user reads.

    def signature(self, masked: bool = False) -> str:
        parameters = [f"{self.name}_memory *memory"] if self.remembered else []
        parameters.append(f"const {C_TYPES[self.observation_dtype.name]} *observation")
        if self.policy.is_correction:
            parameters.append("const float *baseline_action")
        if masked:
            parameters.append("const uint8_t *mask")
        parameters.append(f"{C_TYPES[self.action_dtype.name]} *action")
        return f"int {self.name}_{'act_masked' if masked else 'act'}({', '.join(parameters)})"

    @property
    def working_bytes(self) -> int:
        return sum(length if kind == "uint8_t" else 4 * length for kind, length in self.code.buffers.values())

    def comment(self) -> str:
        name, policy = self.name, self.policy

        def paragraph(text: str) -> list[str]:
            return ["", *textwrap.wrap(text, 110)]

        lines = ["", f"{INDENT}{self.signature(self.policy.needs_mask)};"]
        lines += paragraph("It takes the raw observation and writes a legal action, in the environment's own units:")
        lines += ["", *_listing("observation", policy.observation_space, policy.names.get("observation"))]
        lines += _listing("action", policy.actions.space, policy.names.get("action"))
        if policy.dt:
            lines += paragraph(f"Call it once a step. In training, a step took {policy.dt:g} units of time.")
        if policy.is_correction:
            lines += paragraph(
                "The policy corrects a baseline. Run that on the same observation first, and pass its action, within "
                "the same limits, as baseline_action. What is written is the whole action, and not the correction."
            )
        lines += paragraph(
            "It returns 0, or 1 for a fault: a reading that is not finite, one so large that the network overflows, or "
            "a discrete one outside its space. The action is then still legal, but is not the policy's: each range "
            "gets its value nearest zero, and each discrete choice its first allowed option."
        )
        if self.actions.choices:
            if not self.policy.needs_mask:
                lines += ["", f"{INDENT}{self.signature(masked=True)};"]
            null = "a fault too: the policy cannot act without one" if self.policy.needs_mask else "no mask"
            lines += paragraph(
                f"The mask has {self.actions.options} flags, one for each option of each discrete choice in turn, and "
                f"nonzero allows. A mask that leaves a choice no option is a fault. A null mask is {null}."
            )
        if policy.mask_in_observation:
            lines += paragraph("The observation's own 'action_mask' is always obeyed.")
        if self.remembered:
            history = self.layout.history
            sees = f"sees its last {history} observations" if history > 1 else "remembers earlier steps"
            lines += paragraph(
                f"The policy {sees}. Keep a {name}_memory for each plant, "
                f"and call {name}_reset(&memory) as each episode begins. A fault leaves the memory as it was."
            )
        where = "on the stack" if self.working_bytes <= MOST_STACK else "in static storage, so calls must not overlap"
        lines += paragraph(
            f"C99 or C++; link with -lm. No heap. {self.code.constant_bytes:,} bytes of constants, and "
            f"{self.working_bytes:,} bytes of working arrays {where}."
        )
        title = _for_comment(policy.title)
        return "\n".join([f"{SIGNATURE}: {title}.", *(f" * {line}".rstrip() for line in lines), " */"])

    def interface(self) -> list[str]:
        name = self.name
        sizes = {
            "OBSERVATION": self.layout.frame_size - self.policy.is_correction * self.actions.size,
            "ACTION": self.actions.size,
        }
        if self.actions.choices:
            sizes["MASK"] = self.actions.options
        pieces = ["\n".join(f"#define {name.upper()}_{what}_SIZE {size}" for what, size in sizes.items())]
        if self.remembered:
            pieces += [
                f"typedef struct {{\n    int started;\n    float past[{self.remembered}];\n}} {name}_memory;",
                f"static inline void {name}_reset({name}_memory *memory) {{\n    int32_t i;\n    memory->started = 0;\n"
                f"    for (i = 0; i < {self.remembered}; i++) memory->past[i] = 0;\n}}",
            ]
        return pieces

    def functions(self) -> list[str]:
        name, masked = self.name, bool(self.actions.choices)
        storage = "static " if self.working_bytes > MOST_STACK else ""
        finite = f"""\
            /* By its bits, because -ffast-math takes isfinite to be always true. */
            static inline int {name}_finite(float value) {{
                uint32_t bits = 0;
                unsigned i;
                for (i = 0; i < sizeof bits; i++) ((unsigned char *)&bits)[i] = ((unsigned char *)&value)[i];
                return (bits & 0x7F800000u) != 0x7F800000u;
            }}"""
        declared = [f"{storage}{kind} {buffer}[{size}] = {{0}};" for buffer, (kind, size) in self.code.buffers.items()]
        declared += ["int32_t i, j = 0, k = 0;", "int fault = 0;", "(void)j, (void)k;"]
        body = "\n".join([*(INDENT + line for line in declared), *self.code.lines])
        pieces = [textwrap.dedent(finite), f"static inline {self.signature(masked)} {{\n{body}\n}}"]
        if masked and not self.policy.needs_mask:
            call = f"{name}_act_masked({'memory, ' if self.remembered else ''}observation, 0, action)"
            pieces.append(f"static inline {self.signature()} {{\n    return {call};\n}}")
        return pieces

    # What the function does.

    def write_body(self) -> None:
        code = self.code
        x = code.buffer("x", self.layout.size)
        memory = None if self.layout.memory is None else MemoryTrace.of(self.layout.memory, self.policy)
        self.read_observation()
        counts = self.check_mask() if self.actions.choices else ""
        with code.block("if (!fault)"):
            if memory is not None:
                self.read_memory(memory)
            output = forward(code, self.policy.network, x, Vector.of(self.layout))
            if self.policy.actuation:
                output = self.actuate(self.policy.actuation, output)
            code.each(self.actions.outputs, f"fault |= !{self.name}_finite({output}[i])")
        # A memory is given the action as `Actions.choose` has it. With no discrete choice, that is the output.
        chosen = output
        if memory is not None and self.actions.choices and memory.next_state.depends_on(memory.action):
            chosen = code.buffer("chosen", self.actions.size)
        self.write_action(output, counts, chosen)
        if memory is not None:
            self.write_memory(memory, chosen)
        code.add("return fault;")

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
        self.code.add("/* The memory */")
        with self.code.block("if (memory->started)"):
            self.code.each(self.remembered, "x[i] = memory->past[i]")
        with self.code.block("else"):
            Printer(self.code, {memory.frame: ("x", self.remembered)}).store(memory.initial, "x")

    def write_memory(self, memory: MemoryTrace, chosen: str) -> None:
        self.code.add("/* The next memory */")
        with self.code.block("if (!fault)"):
            printer = Printer(self.code, {memory.obs: ("x", 0), memory.action: (chosen, 0)})
            printer.store(memory.next_state, "memory->past")
            self.code.add("memory->started = 1;")

    def write_action(self, output: str, counts: str, chosen: str) -> None:
        """`chosen`, if it is not the output itself, is filled with the agent's action."""
        code, places = self.code, _places(self.actions.space)
        code.add("/* The action */")
        first = 0
        for box in self.actions.ranges:
            if len(box.centre):
                self.write_range(box, f"{output}[{first} + i]", places[box.path])
            first += len(box.centre)
        if chosen != output and self.actions.reals:
            code.each(self.actions.reals, f"{chosen}[i] = {output}[i]")
        if self.actions.choices:
            code.add("k = 0;")
        choice = 0
        for part in self.actions.discrete:
            if len(part.counts):
                with code.block(f"for (i = 0; i < {len(part.counts)}; k += {counts}[{choice} + i], i++)"):
                    self.write_choice(part, f"{counts}[{choice} + i]", output, places[part.path])
                    if chosen != output:
                        code.add(f"{chosen}[{self.actions.reals + choice} + i] = (float)best;")
            choice += len(part.counts)

    def read_observation(self) -> None:
        code, seen = self.code, self.policy.observations
        places = _places(seen.space)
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
            code.add(f"if (!mask && !fault) mask = {usual} + (int32_t)x[{self.remembered}] * {self.actions.options};")
        code.add(f"""
            for (i = 0, k = 0; mask && i < {len(self.actions.choices)}; i++) {{
                int any = 0;
                for (j = 0; j < {counts}[i]; j++) any |= mask[k++];
                fault |= !any;
            }}""")
        return counts

    def write_range(self, box: BoxAction, output: str, place: int) -> None:
        least, most = finite_bounds(box.space)
        arrays = {"middle": box.centre, "half_range": box.half_range, "least": least, "most": most}
        centre, half_range, low, high = (f"{self.code.constant(role, array)}[i]" for role, array in arrays.items())
        scaled = f"{centre} + {half_range} * (double){output}"
        narrowed = "(float)" if box.space.dtype == np.float32 and self.action_dtype != np.float32 else ""
        self.code.add(f"""
            for (i = 0; i < {len(box.centre)}; i++) {{
                double value = fault ? 0 : {scaled if box.space.dtype.kind == "f" else f"rint({scaled})"};
                value = value > {high} ? {high} : value > {low} ? value : {low};
                action[{place} + i] = ({C_TYPES[self.action_dtype.name]}){narrowed}value;
            }}""")

    def write_choice(self, part: DiscreteAction, count: str, output: str, place: int) -> None:
        """The part's choice i. k is where its options begin, among all options."""
        starts = self.code.constant("starts", part.starts.astype(self.action_dtype))
        reals = self.actions.reals
        self.code.add(f"""
            int32_t best = -1;
            for (j = 0; j < {count}; j++) {{
                if (mask && !mask[k + j]) continue;
                if (best < 0 || (!fault && {output}[{reals} + k + j] > {output}[{reals} + k + best])) best = j;
            }}
            action[{place} + i] = {starts}[i] + ({C_TYPES[self.action_dtype.name]})(best < 0 ? 0 : best);""")
