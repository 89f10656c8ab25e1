"""`--agent` and `--baseline`. Only the command line names code: a run folder or a file of settings never does."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

import upslope
from upslope.common.signatures import signature
from upslope.errors import UpslopeError, unknown

if TYPE_CHECKING:
    from upslope.agents.base import Agent


def names_code(text: str | None) -> bool:
    return text is not None and (":" in text or text.endswith(".py"))


def resolve(text: str | None) -> type[Agent] | str | None:
    """The user's class if `text` names one. A built-in agent stays a name, so that it takes its recipe."""
    return load_class(text) if text and names_code(text) else text


def _imported(text: str, what: str, example: str) -> tuple[Any, str, str]:
    """The module that `place:name` names, and those two parts."""
    from upslope.envs.loading import files, naming

    place, colon, name = text.rpartition(":")
    if not colon or text.endswith(".py"):
        raise UpslopeError(f"Name {what} as file.py:{example} or module:{example}, not {text!r}.")
    return files.import_file(Path(place)) if place.endswith(".py") else naming.import_module(place), place, name


def load_controller(text: str | None) -> Any:
    """The controller that `text` names or, if that needs no arguments, the one that calling it makes."""
    if text is None:
        return None
    module, place, name = _imported(text, "your controller", "make_pid")
    if not hasattr(module, name):
        raise unknown(f"name in {place}:", name, [key for key, value in vars(module).items() if callable(value)])
    found = getattr(module, name)
    try:
        signature(found).bind()
    except TypeError:
        return found
    return found()


def load_class(text: str) -> type[Agent]:
    module, place, name = _imported(text, "your agent's class", "MyAgent")
    classes = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, upslope.Agent) and value is not upslope.Agent
    }
    if name in classes:
        return classes[name]
    if hasattr(module, name) or not classes:
        raise UpslopeError(f"{text} is not a subclass of upslope.toolkit.Agent.")
    raise unknown(f"agent in {place}:", name, classes)
