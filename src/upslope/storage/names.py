"""The names under which things are stored. They are given outright, so renaming a field changes no file."""

from collections.abc import Callable

STORED_NAMES: dict[type, tuple[str, ...]] = {}


def stored_as[Class: type](*names: str) -> Callable[[Class], Class]:
    """Give a named tuple's fields their stored names, in order. An empty name stores a field's contents in its place.

    A class without this is stored by its fields' own names.
    """

    def declare(cls: Class) -> Class:
        STORED_NAMES[cls] = names
        return cls

    return declare
