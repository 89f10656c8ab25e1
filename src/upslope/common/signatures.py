"""The parameters of a user's function."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Annotations are left unevaluated, since they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)
