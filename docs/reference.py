"""Writes reference.md from the commands' help, the docstrings and the agents' settings.

python docs/reference.py
"""

import dataclasses
import functools
import inspect
import re
import textwrap
from annotationlib import Format
from collections import defaultdict
from pathlib import Path

import typer

import upslope
from upslope import tabular, testing, toolkit
from upslope.agents.registry import AGENTS, agent_class
from upslope.cli.main import app

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# Reference

[Commands](#commands), [Python](#python), [the agents' settings](#settings), and [the toolkit](#toolkit) and
[the checks](#testing) for an agent of your own. `python docs/reference.py` writes this page from the code.
"""


# Public only in that the rest of the package calls them.
INTERNAL = {
    "answer",
    "trusting",
    "has_fallback",
    "every_episode",
    "margin_rows",
    "loops",
    "of",
    "at",
    "document",
    "from_document",
    "sheets",
    "titles",
    "write",
    "cap_notice",
    "rounding",
    "plan",
}

# The toolkit's classes also serve the built-in agents, so the members that a user may rely on are named outright.
TOOLKIT_MEMBERS = {
    "Agent": "init behaviour act learn heads draw_noise diagnostics suited_to steps_before_update with_defaults",
    "Batch": "obs action reward next_obs discount weight next_action_mask",
    "Dense": "weight bias",
    "Heads": "features action q value advantage stochastic offset",
    "Params": "of network",
    "Replay": "empty add sample",
    "Scale": "factor",
    "Task": "observations actions num_envs steps layout zeros",
    "TrainState": "params updates loss of network minimise minimise_with_aux",
    "Transition": "obs action reward next_obs terminated truncated episode_step action_mask next_action_mask real",
    "Units": "scale empty update features",
}


def row(*cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def commands():
    yield "## Commands\n\nEach also takes `--json`, to print one JSON object.\n"
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        names = [one.metavar or one.name.upper() + ("..." if one.nargs < 0 else "") for one in arguments]
        yield f"### upslope {' '.join([name, *names])}\n\n{inspect.cleandoc(command.help)}\n\n| | |\n|---|---|"
        for one in command.params:
            if one.name != "as_json":
                shown = names[arguments.index(one)] if one in arguments else f"{one.opts[0]} {one.metavar or ''}"
                plain = isinstance(one.default, int | float | str) and not isinstance(one.default, bool)
                yield row(f"`{shown.strip()}`", f"{one.help} [default: {one.default}]" if plain else one.help)
        yield ""


def called(name, function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    bare = [one for one in bare if one.name not in ("self", "cls")]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def prose(thing):
    """A docstring as Markdown: its arguments become a list."""
    text, _, arguments = inspect.cleandoc(thing.__doc__ or "").partition("\nArgs:\n")
    return text + re.sub(r"^(\w[\w, ]*):", r"- `\1`:", textwrap.dedent("\n" + arguments), flags=re.MULTILINE).rstrip()


def item(name, about):
    return f"- `{name}`: {about}" if about else f"- `{name}`"


def fields(kind, is_public):
    """The first paragraph of a dataclass's or a named tuple's fields, with their comments."""
    first = re.search(r"(^    \w+: .*\n)+", inspect.getsource(kind), re.MULTILINE)
    if first and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple)):
        for name, comment in re.findall(r"(\w+): [^#\n]*(?:# (.*))?", first[0]):
            if is_public(name):
                yield item(name, comment)


def members(kind, is_public):
    for name, member in vars(kind).items():
        member = member.__func__ if isinstance(member, classmethod) else member
        is_property = isinstance(member, property | functools.cached_property)
        if is_public(name) and (is_property or inspect.isfunction(member)):
            yield item(name if is_property else called(name, member), " ".join(prose(member).split()))


def describe(module, name, is_public):
    """A function's or a class's section."""
    thing = getattr(module, name)
    yield f"### {module.__name__}.{name}\n"
    if inspect.isfunction(thing) or name in ("MDP", "Subject", "Trainee"):
        yield f"`{called(name, thing)}`\n"
    if thing.__doc__ and not thing.__doc__.startswith(f"{name}("):  # Python's stand-in for a missing docstring
        yield f"{prose(thing)}\n"
    if inspect.isclass(thing):
        yield from (*fields(thing, is_public), *members(thing, is_public), "")


def functions_then_classes(module):
    for wanted in (inspect.isfunction, inspect.isclass):
        yield from (name for name in module.__all__ if wanted(getattr(module, name)))


def usually_public(name):
    return name == "__call__" or not (name.startswith("_") or name in INTERNAL)


def python():
    yield "## Python\n"
    for module in (upslope, tabular):
        for name in functions_then_classes(module):
            thing = getattr(module, name)
            if not (inspect.isclass(thing) and issubclass(thing, upslope.Agent)):
                yield from describe(module, name, usually_public)


def toolkit_names():
    yield "## Toolkit\n\nFor [writing your own agent](extending.md).\n"
    for name in functions_then_classes(toolkit):
        if name not in ("Array", "Relu", "Sigmoid", "Tanh"):
            yield from describe(toolkit, name, TOOLKIT_MEMBERS.get(name, "").split().__contains__)
    yield "### upslope.toolkit.Relu, Sigmoid, Tanh\n\nLayers with no weights, as in `(*network, Tanh())`.\n"
    yield "### upslope.toolkit.Array, Network\n\nFor annotations: an array of NumPy or JAX, and a tuple of layers.\n"
    yield f"### upslope.toolkit.checks\n\n{prose(toolkit.checks)}\n"
    for name in ("number", "whole", "one_of", "optional"):
        function = getattr(toolkit.checks, name)
        yield item(called(name, function), prose(function))
    yield "- `flag`, `fraction`, `positive` and `widths` are checks already, and are not called\n"


def testing_names():
    yield "## Testing\n"
    for name in functions_then_classes(testing):
        yield from describe(testing, name, lambda member: False)
    yield "### upslope.testing.CHECKS\n"
    yield "Each takes a `Subject`. It raises `AssertionError` to fail, and `unittest.SkipTest` if it does not apply.\n"
    yield from (item(check.__name__, prose(check)) for check in testing.CHECKS)


def settings():
    yield "## Settings\n\nGive them to [an agent's class](agents.md), in `settings=`, or with `--set`.\n"
    yield "| Setting | Meaning | Agents, and their defaults |\n|---|---|---|"
    found = defaultdict(lambda: defaultdict(list))
    for name in AGENTS:
        for field in dataclasses.fields(agent_class(name)):
            found[field.name, field.metadata["meaning"]][repr(field.default)].append(name)
    for (setting, meaning), defaults in sorted(found.items()):
        groups = (("all" if len(names) == len(AGENTS) else ", ".join(names), x) for x, names in defaults.items())
        yield row(f"`{setting}`", meaning, "; ".join(f"{names}: `{default}`" for names, default in groups))


def page():
    lines = [OPENING, *commands(), *python(), *settings(), "", *toolkit_names(), *testing_names(), ""]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
