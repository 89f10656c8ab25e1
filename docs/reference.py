"""Writes reference.md from the commands' help, the docstrings and the agents' settings.

python docs/reference.py
"""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import typer

import upslope
from upslope import tabular
from upslope.agents.registry import AGENTS, agent_class
from upslope.cli.main import app

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# Reference

[Commands](#commands), [Python](#python) and [the agents' settings](#settings). `python docs/reference.py` writes this
page from the code.
"""


# Public only in that the rest of the package calls them.
INTERNAL = {"of", "at", "document", "from_document", "sheets", "titles", "write", "cap_notice", "rounding", "plan"}


def row(*cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def commands():
    yield "## Commands\n\nEach also takes `--json`, to print one JSON object.\n"
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        names = [one.metavar or one.name.upper() + "..." * (one.nargs < 0) for one in arguments]
        yield f"### upslope {' '.join([name, *names])}\n\n{inspect.cleandoc(command.help)}\n\n| | |\n|---|---|"
        for one in command.params:
            if one.name != "as_json":
                shown = names[arguments.index(one)] if one in arguments else f"{one.opts[0]} {one.metavar or ''}"
                plain = isinstance(one.default, int | float | str) and not isinstance(one.default, bool)
                yield row(f"`{shown.strip()}`", one.help + f" [default: {one.default}]" * plain)
        yield ""


def called(name, function):
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    bare = [one for one in bare if one.name not in ("self", "cls")]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def prose(thing):
    """A docstring as Markdown: its arguments become a list."""
    text, _, arguments = inspect.cleandoc(thing.__doc__ or "").partition("\nArgs:\n")
    return text + re.sub(r"^([\w, ]+):", r"- `\1`:", textwrap.dedent("\n" + arguments), flags=re.MULTILINE).rstrip()


def fields(kind):
    """The first paragraph of a class's fields, with their comments."""
    first = re.search(r"(^    \w+: .*\n)+", inspect.getsource(kind), re.MULTILINE)
    for name, comment in re.findall(r"(\w+): [^#\n]*(?:# (.*))?", first[0]) if dataclasses.is_dataclass(kind) else ():
        if name not in INTERNAL:
            yield f"- `{name}`" + f": {comment}" * bool(comment)


def members(kind):
    for name, member in vars(kind).items():
        member = member.__func__ if isinstance(member, classmethod) else member
        plain = isinstance(member, property | functools.cached_property)
        public = name == "__call__" or not (name.startswith("_") or name in INTERNAL)
        if public and (plain or inspect.isfunction(member)):
            about = f": {' '.join(prose(member).split())}" * bool(member.__doc__)
            yield f"- `{name if plain else called(name, member)}`{about}"


def python():
    yield "## Python\n"
    for module in (upslope, tabular):
        things = {name: getattr(module, name) for name in module.__all__}
        for name, thing in sorted(things.items(), key=lambda item: inspect.isclass(item[1])):
            if inspect.isfunction(thing):
                yield f"### {module.__name__}.{name}\n\n`{called(name, thing)}`\n\n{prose(thing)}\n"
            elif inspect.isclass(thing) and not issubclass(thing, upslope.Agent):
                built = f"`{called(name, thing)}`" if name in ("MDP", "Trainee") else ""
                yield f"### {module.__name__}.{name}\n\n{built}\n\n{prose(thing)}\n"
                yield from (*fields(thing), *members(thing), "")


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
    return re.sub(r"\n{3,}", "\n\n", "\n".join([OPENING, *commands(), *python(), *settings(), ""]))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
