"""A policy as one C header: its documentation, its names and its entry points."""

import hashlib
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.policy.export import c_platform
from upslope.policy.export.c_code import C_TYPES, DIGEST, INDENT, literal
from upslope.policy.export.c_step import Step, ends_of, places_in
from upslope.policy.export.examples import examples
from upslope.policy.export.exported import Exported, Footprint
from upslope.policy.recovery import FALLBACK, HOLD, TAKEOVER
from upslope.spaces.nested import NO_LIMIT, leaves
from upslope.spaces.signals import Signals

SIGNATURE = "/* Exported by upslope"
MOST_STACK = 8192  # bytes; larger working arrays are static
MOST_ENTRIES_LISTED = 12  # of one Box or MultiDiscrete, in the opening comment
MOST_NAMED = 100  # signals of an observation or an action
TOLERANCE = 1e-3  # of an action's half range, in the self-test


def source(policy: Exported, stem: str) -> tuple[str, Footprint]:
    if policy.observations.layout.images:
        raise UpslopeError("A C header takes vector observations only, and this policy sees images. Export to .onnx.")
    header = _Header(policy, identifier(stem))
    return header.text(), header.footprint


def identifier(stem: str) -> str:
    """A prefix for every name in the header, legal in C and in C++."""
    spelt = "".join(letter if letter.isascii() else f"u{ord(letter):x}" for letter in stem)
    words = re.findall("[A-Za-z0-9]+", spelt)
    return "_".join(words if words and words[0][0].isalpha() else ["policy", *words])


def _for_comment(text: str) -> str:
    """Someone else's text, as `ascii` gives it, with nothing that could end a comment, nest in it or be a trigraph."""
    return text.replace("*", r"\x2a").replace("?", r"\x3f")


def _listing(array: str, space: Any, names: list[str] | None) -> list[str]:
    """What each entry of an array is, for the opening comment."""
    places = places_in(space)
    lines = []
    for path, leaf in leaves(space):
        first = places[path]
        low, high = ends_of(leaf)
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
        self.policy, self.name, self.step = policy, name, Step(policy, name)
        self.layout, self.actions, self.code = policy.observations.layout, policy.actions, self.step.code
        self.remembered, self.has_memory = self.step.remembered, bool(self.step.remembered or policy.recovery.has_state)
        self.observation_type = C_TYPES[self.step.observation_dtype.name]
        self.action_type = C_TYPES[self.step.action_dtype.name]
        self.observation_size = self.layout.frame_size - policy.is_correction * self.actions.size
        self.readings = Signals.of(policy.observation_space, "observation", policy.names.get("observation"))

    def text(self) -> str:
        functions = self.code.reading_constants("\n\n".join([*self.act(), *self.outside(), *self.self_test()]))
        functions = functions.replace("asinhf(", f"{self.name}_asinh(")
        macros = c_platform.macros(self.name, self.code.constant_bytes, self.observation_type == "double")
        definitions = "\n\n".join([*self.names(), macros, *self.memory(), *self.code.constants, functions])
        # Two policies under one name then fail to compile together, where a plain guard would drop the second.
        digest = hashlib.sha256(definitions.encode()).hexdigest()[:8]
        guard, includes = f"{self.name}_H_{digest}".upper(), "#include <math.h>\n#include <stdint.h>"
        definitions = definitions.replace(DIGEST, digest)
        return f"{self.comment()}\n#ifndef {guard}\n#define {guard}\n\n{includes}\n\n{definitions}\n\n#endif\n"

    def signature(self, masked: bool = False) -> str:
        parameters = [f"{self.name}_memory *memory"] if self.has_memory else []
        parameters.append(f"const {self.observation_type} *observation")
        if self.policy.takes_baseline:
            parameters.append("const float *baseline_action")
        if masked:
            parameters.append("const uint8_t *mask")
        parameters.append(f"{self.action_type} *action")
        return f"int {self.name}_{'act_masked' if masked else 'act'}({', '.join(parameters)})"

    @property
    def working_bytes(self) -> int:
        return sum(length if kind == "uint8_t" else 4 * length for kind, length in self.code.buffers.values())

    @property
    def footprint(self) -> Footprint:
        kept = self.has_memory + self.remembered + self.policy.recovery.has_state * (2 + self.actions.size)
        return Footprint(
            self.code.constant_bytes, self.working_bytes + 4 * kept, self.code.operations, self.code.functions
        )

    @property
    def trained(self) -> NumpyArray | None:
        """[least and most, the observation's entries], in the environment's units, with no limit on a category."""
        if not (guards := self.policy.guards):
            return None
        ranges, reals = np.repeat([[-NO_LIMIT], [NO_LIMIT]], self.observation_size, 1), self.readings.reals
        ranges[:, reals] = (guards.trained.astype(float) + self.policy.observations.datum)[:, : len(reals)]
        return ranges.astype(self.step.observation_dtype)

    @property
    def spare(self) -> str:
        recovery = self.policy.recovery
        if recovery.source == HOLD:
            return "it is the last one again"
        if recovery.source == FALLBACK:
            return "it is baseline_action, which your fallback controller must give at every step"
        if recovery.value.any() or recovery.is_applied:
            is_plain = self.actions.space.shape is not None  # and so has no keys, which are someone else's text
            return f"it is {self.actions.nearest(recovery.value) if is_plain else 'the one chosen at export'}"
        return "each range gets its value nearest zero, and each discrete choice its first allowed option"

    def comment(self) -> str:
        name, policy = self.name, self.policy

        def paragraph(text: str) -> list[str]:
            return ["", *textwrap.wrap(text, 110)]

        lines = ["", f"{INDENT}{self.signature(self.policy.needs_mask)};"]
        lines += paragraph("It takes the raw observation and writes a legal action, in the environment's own units:")
        lines += ["", *_listing("observation", policy.observation_space, policy.names.get("observation"))]
        lines += _listing("action", policy.actions.space, policy.names.get("action"))
        lines += paragraph(f"{name.upper()}_IN_... and {name.upper()}_OUT_... below name these places.")
        if policy.dt:
            lines += paragraph(f"Call it once a step. In training, a step took {policy.dt:g} units of time.")
        if policy.is_correction:
            lines += paragraph(
                "The policy corrects a baseline. Run that on the same observation first, and pass its action, within "
                "the same limits, as baseline_action. What is written is the whole action, and not the correction."
            )
        lines += paragraph(
            "It returns 0, or 1 for a fault: a reading that is not finite, one so large that the network overflows, "
            + "one far outside both its limits and all that training saw, "
            * bool(policy.guards and policy.guards.believed is not None)
            + "or a discrete one outside its space. The action is then still legal, but is not the policy's: "
            + f"{self.spare}."
        )
        if policy.guards:
            lines += paragraph(
                f"{name}_outside(observation) counts the readings that are beyond the ranges seen in training, which "
                f"are {name.upper()}_LEAST_... to {name.upper()}_MOST_... That is no fault, but the policy is "
                f"untried there."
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
        if self.has_memory:
            history = self.layout.history
            sees = f"sees its last {history} observations" if history > 1 else "remembers earlier steps"
            after = "takes up smoothly after a fault" if policy.recovery.filters else "forgets nothing in a fault"
            lines += paragraph(
                f"The policy {sees}, and {after}. Keep a {name}_memory for each plant, "
                f"and call {name}_reset(&memory) as each episode begins."
                + f" To take over from another controller with no jolt, call {name}_take_over(&memory, its_action)."
                * policy.recovery.eases
            )
        lines += paragraph(f"{name}_self_test() returns 0 if this build gives the actions that Python gave.")
        where = "on the stack" if self.working_bytes <= MOST_STACK else "in static storage, so calls must not overlap"
        lines += paragraph(
            f"C99 or C++; link with -lm. No heap. It needs {self.footprint}. Of that RAM, "
            f"{self.working_bytes:,} bytes of working arrays are {where}."
        )
        title = _for_comment(policy.title)
        return "\n".join([f"{SIGNATURE}: {title}.", *(f" * {line}".rstrip() for line in lines), " */"])

    def names(self) -> Iterator[str]:
        prefix, policy = self.name.upper(), self.policy
        sizes = {"OBSERVATION": self.observation_size, "ACTION": self.actions.size, "MASK": self.actions.options}
        yield "\n".join(f"#define {prefix}_{what}_SIZE {size}" for what, size in sizes.items() if size)
        if policy.dt:
            yield f"#define {prefix}_SAMPLE_PERIOD {policy.dt!r}f"
        actions = Signals.of(policy.actions.space, "action", policy.names.get("action"))
        for side, signals, trained in (("IN", self.readings, self.trained), ("OUT", actions, None)):
            lines, taken = [], set()
            for place, signal in enumerate(signals if len(signals) <= MOST_NAMED else ()):
                word = identifier(f"{side} {re.sub('^(observation|action) ', '', signal.name)}").upper()
                while word in taken:
                    word += f"_{place}"
                taken.add(word)
                unit = f" /* {_for_comment(ascii(signal.unit)[1:-1])} */" if signal.unit else ""
                lines.append(f"#define {prefix}_{word} {place}{unit}")
                if trained is not None and trained[1, place] < NO_LIMIT / 2:
                    for end, value in zip(("LEAST", "MOST"), trained[:, place], strict=True):
                        lines.append(f"#define {prefix}_{end}{word[2:]} ({literal(value, self.observation_type)})")
            if lines:
                yield "\n".join(lines)

    def memory(self) -> Iterator[str]:
        if not self.has_memory:
            return
        name, recovery, size = self.name, self.policy.recovery, self.actions.size
        flags = ["started", *["has_last"] * recovery.has_state]
        arrays = {"past": self.remembered} | ({"ease": 1, "last": size} if recovery.has_state else {})
        arrays = {array: length for array, length in arrays.items() if length}
        fields = [
            *(f"int {flag};" for flag in flags),
            *(f"float {array}[{length}];" for array, length in arrays.items()),
        ]
        yield _block("typedef struct", fields, f" {name}_memory;")
        clearing = [f"for (i = 0; i < {length}; i++) memory->{array}[i] = 0;" for array, length in arrays.items()]
        clearing = ["int32_t i;", *(f"memory->{flag} = 0;" for flag in flags), *clearing]
        yield _block(f"static inline void {name}_reset({name}_memory *memory)", clearing)
        if recovery.eases:
            yield _block(
                f"static inline void {name}_take_over({name}_memory *memory, const {self.action_type} *action)",
                [
                    "int32_t i;",
                    f"{name}_reset(memory);",
                    f"for (i = 0; i < {size}; i++) memory->last[i] = (float)action[i];",
                    f"memory->ease[0] = {TAKEOVER}f;",
                    "memory->has_last = 1;",
                ],
            )

    def act(self) -> Iterator[str]:
        masked, storage = bool(self.actions.choices), "static " if self.working_bytes > MOST_STACK else ""
        declared = [f"{storage}{kind} {buffer}[{size}] = {{0}};" for buffer, (kind, size) in self.code.buffers.items()]
        declared += ["int32_t i, j = 0, k = 0;", "int fault = 0;", "(void)j, (void)k;"]
        yield _block(
            f"static inline {self.signature(masked)}", [*declared, textwrap.dedent("\n".join(self.code.lines))]
        )
        if masked and not self.policy.needs_mask:
            call = f"{self.name}_act_masked({'memory, ' if self.has_memory else ''}observation, 0, action)"
            yield _block(f"static inline {self.signature()}", [f"return {call};"])

    def outside(self) -> Iterator[str]:
        if (trained := self.trained) is not None:
            least, most = (f"{self.code.constant('trained', end)}[i]" for end in trained)
            yield _block(
                f"static inline int {self.name}_outside(const {self.observation_type} *observation)",
                [
                    "int32_t i;",
                    "int count = 0;",
                    f"for (i = 0; i < {self.observation_size}; i++)",
                    f"{INDENT}count += observation[i] < {least} || observation[i] > {most};",
                    "return count;",
                ],
            )

    def self_test(self) -> Iterator[str]:
        name, code, step, size = self.name, self.code, self.step, self.actions.size
        if not (found := examples(self.policy, step.observation_dtype)):
            return
        observations, baselines, actions = map(np.array, zip(*found, strict=True))
        slack = np.zeros(size, np.float32)
        for part in self.actions.ranges:
            first = places_in(self.actions.space)[part.path]
            slack[first : first + len(part.centre)] = TOLERANCE * part.half_range + 1e-6 * abs(part.centre)
        arrays = {"observation": (self.observation_type, observations.astype(step.observation_dtype))}
        if self.policy.takes_baseline:
            arrays["baseline_action"] = "float", baselines.astype(np.float32)
        if self.policy.needs_mask:
            arrays["mask"] = "uint8_t", np.ones((len(found), self.actions.options), np.uint8)
        declared, filling = [], []
        for array, (kind, rows) in arrays.items():
            width, vectors = rows.shape[1], code.constant(f"test_{array}", rows)
            declared.append(f"{kind} {array}[{width}];")
            filling.append(f"for (i = 0; i < {width}; i++) {array}[i] = {vectors}[row * {width} + i];")
        expected = f"{code.constant('test_action', actions.astype(step.action_dtype))}[row * {size} + i]"
        arguments = ", ".join([*["&memory"] * self.has_memory, *arrays, "action"])
        checking = [
            f"wrong += {name}_act{'_masked' * self.policy.needs_mask}({arguments});",
            f"for (i = 0; i < {size}; i++)",
            f"{INDENT}wrong += !(fabsf((float)(action[i] - {expected})) <= {code.constant('test_slack', slack)}[i]);",
        ]
        declared += [f"{self.action_type} action[{size}];", "int32_t i, row;", "int wrong = 0;"]
        declared += [f"{name}_memory memory;", f"{name}_reset(&memory);"] * self.has_memory
        loop = _block(f"for (row = 0; row < {len(found)}; row++)", filling + checking)
        yield _block(f"static inline int {name}_self_test(void)", [*declared, loop, "return wrong;"])


def _block(opening: str, lines: list[str], after: str = "") -> str:
    return f"{opening} {{\n{textwrap.indent('\n'.join(lines), INDENT)}\n}}{after}"
