"""Text that survives the user's console and shell."""

import codecs
import io
import re
import shlex
import sys
import unicodedata

PLAIN = {"±": "+/-", "←": "<", "→": ">", "↑": "^", "↓": "v", "−": "-", "–": "-", "×": "x", "·": ".", "′": "'"}


def print_in_any_encoding() -> None:
    """Spell out what the output's encoding lacks. Windows gives a pipe cp1252, and some containers give it ASCII."""
    codecs.register_error("spelt", _spelt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spelt")


def _spelt(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    after = error.start + 1
    name = unicodedata.name(character, "")
    if "\udc80" <= character <= "\udcff":  # a byte of a file's name that Python could not decode
        return character.encode(errors="surrogateescape"), after
    if name.startswith("GREEK"):
        return name.split()[-1].lower().replace("lamda", "lambda"), after
    return PLAIN.get(character) or character.encode("ascii", "backslashreplace").decode(), after


def command(*words: object) -> str:
    """The words as they must be typed. On Windows, double quotes are what both cmd and PowerShell read."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in map(str, words))
