"""Settings as users type them: `name=value` pairs and TOML files."""

import ast
import math
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from upslope.errors import UpslopeError


def tidy(name: str) -> str:
    """`Learning-Rate` means `learning_rate`."""
    return name.strip().lower().replace("-", "_").replace(" ", "_")


def parse_pairs(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """Values are read as Python literals (`3e-4`, `64,64`, `true`), and otherwise stay text."""
    parsed: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise UpslopeError(f"{flag} takes name=value, not {pair!r}.")
        try:
            parsed[name] = ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
        except ValueError, SyntaxError, TypeError:
            parsed[name] = text
    return parsed


def parse_settings(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """As `parse_pairs`, with each name tidied. An environment's arguments keep their spelling; settings need not."""
    return _with_track({tidy(name): value for name, value in parse_pairs(pairs, flag).items()})


def _with_track(settings: dict[str, Any]) -> dict[str, Any]:
    """`track` may be typed as a run prints it, or as a table, whose keys are always text."""
    track = settings.get("track")
    if isinstance(track, dict):
        pairs = [f"{reading}={wanted}" for reading, wanted in track.items()]
    elif isinstance(track, str):
        pairs = track.split(",")
    else:
        return settings
    return settings | {"track": list((parse_track(pairs) or {}).items())}


def parse_track(pairs: Iterable[str] | None) -> dict[int | str, int | str] | None:
    """From `reading=set_point`, where each is a name or a number."""
    track: dict[int | str, int | str] = {}
    for pair in pairs or ():
        reading, wanted = (int(key) if key.isdecimal() else key for key in map(str.strip, pair.partition("=")[::2]))
        if "" in (reading, wanted) or reading in track:
            raise UpslopeError(f"--track takes reading=set_point, once for each reading, not {pair!r}.")
        track[reading] = wanted
    return track or None


def plant_arguments(
    actions: Iterable[str] | None, track: Iterable[str] | None, limits: Iterable[str] | None
) -> tuple[dict[str, Any], list[str]]:
    """For a log or an FMU, from `--actions`, `--track` and `--limit`; and the limits that are left for training.

    A set point may be a range: `level=0..2`. An action's range has both ends and, in a log, one of the actions' names.
    """
    from upslope.spaces.limits import Limit  # it imports Gymnasium, which `--help` does without

    names = [name.strip() for text in actions or () for name in text.split(",")]
    ranges, left = {}, []
    for limit in map(Limit.parse, limits or ()):
        is_action = not names or _bare(str(limit.key)) in map(_bare, names)
        if is_action and math.isfinite(limit.high - limit.low):
            ranges[limit.key] = limit.low, limit.high
        else:
            left.append(str(limit))
    arguments = {
        "actions": names,
        "track": {reading: _as_range(wanted) for reading, wanted in (parse_track(track) or {}).items()},
        "limits": ranges,
    }
    return {name: value for name, value in arguments.items() if value}, left


def _bare(name: str) -> str:
    return tidy(re.split(r"[(\[]", name)[0])


def _as_range(text: int | str) -> int | str | tuple[float, float]:
    try:
        low, high = map(float, str(text).split(".."))
    except ValueError:
        return text
    return low, high


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's settings, and its `[env_args]`."""
    try:
        table = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UpslopeError(f"Cannot read {path} as UTF-8 TOML: {error}") from None
    settings = {tidy(name): value for name, value in table.items()}
    if len(settings) < len(table):
        raise UpslopeError(f"{path} gives one setting twice, spelt in two ways.")
    settings.pop("env", None)  # a record only: the command names the environment
    env_args = settings.pop("env_args", {})
    if not isinstance(env_args, dict):
        raise UpslopeError(f"{path}: env_args must be a table, under a line [env_args].")
    settings = _with_track(settings)
    for name, value in settings.items():
        if isinstance(value, dict):
            raise UpslopeError(f"{path}: remove the line [{name}]. Settings go at the top; only [env_args] is a table.")
    return settings, env_args
