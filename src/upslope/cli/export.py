"""`upslope export`."""

from pathlib import Path
from typing import Annotated

import typer

import upslope
from upslope.cli.output import Json, answering
from upslope.training.settings import config


def export(
    policy: Annotated[Path, typer.Argument(metavar="RUN_OR_POLICY", help="A run folder or a policy file.")],
    to: Annotated[Path, typer.Option(metavar="F.onnx|F.h", help="The file to write. Its suffix sets the format.")],
    mask_input: Annotated[
        bool, typer.Option("--mask-input", help="Take an action mask, even if the policy could act without one.")
    ] = False,
    on_fault: Annotated[
        str | None,
        typer.Option(metavar="hold|fallback|ACTION", help="The action on a fault. [default: the one nearest zero]"),
    ] = None,
    outside_output: Annotated[
        bool, typer.Option("--outside-output", help="Give an ONNX model that output, even if it has no memory.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a policy as ONNX, or as one C header."""
    with answering(as_json) as answer:
        to = to.expanduser()
        chosen = on_fault and config.parse_pairs([f"action={on_fault.lower()}"], "--on-fault")["action"]
        loaded = upslope.load(policy.expanduser(), on_fault=chosen)
        footprint = loaded.export(to, mask_input=mask_input, outside_output=outside_output)
        size = to.stat().st_size
        is_c = to.suffix.lower() == ".h"
        answer.data = {"out": str(to), "format": "c" if is_c else "onnx", "bytes": size}
        advice = " Its opening comment says how to call it." if is_c else ""
        answer.lines = [f"Wrote {to} ({size:,} bytes).{advice}"]
        if footprint:
            answer.data |= footprint._asdict()
            answer.lines.append(f"It needs {footprint}.")
