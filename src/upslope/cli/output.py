"""How every command answers: text or one JSON object on standard output, and all else on standard error."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from upslope.errors import UpslopeError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@dataclass
class Answer:
    data: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    status: int = 0


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Whatever an environment prints, from Python or from C, must not spoil the answer."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


@contextmanager
def answering(as_json: bool) -> Iterator[Answer]:
    """A user's mistake becomes one message and exit status 2. Any other exception keeps its traceback."""
    answer = Answer()
    try:
        with _prints_to_stderr():
            yield answer
    except UpslopeError as error:
        print(f"Error: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        raise typer.Exit(2) from None
    print(json.dumps(answer.data) if as_json else "\n".join(answer.lines))
    if answer.status:
        raise typer.Exit(answer.status)
