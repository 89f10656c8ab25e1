"""`--agent file.py:Class`. Only the command line names code: a run folder or a file of settings never does."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING

import upslope
from upslope.errors import UpslopeError, unknown

if TYPE_CHECKING:
    from upslope.agents.base import Agent


def names_code(text: str | None) -> bool:
    return text is not None and (":" in text or text.endswith(".py"))


def resolve(text: str | None) -> type[Agent] | str | None:
    """The user's class if `text` names one. A built-in agent stays a name, so that it takes its recipe."""
    return load_class(text) if text and names_code(text) else text


def load_class(text: str) -> type[Agent]:
    from upslope.envs.loading import files, naming

    place, colon, name = text.rpartition(":")
    if not colon or text.endswith(".py"):
        raise UpslopeError(f"Name your agent's class as file.py:MyAgent or module:MyAgent, not {text!r}.")
    module = files.import_file(Path(place)) if place.endswith(".py") else naming.import_module(place)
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
