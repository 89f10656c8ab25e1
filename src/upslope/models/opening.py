"""A CSV file as an environment: a log if it is given `actions`, and otherwise a table of a finite MDP."""

from typing import Any

from upslope.errors import MissingColumnError, UpslopeError


def open_csv(path: str, **arguments: Any) -> Any:
    from upslope.common.signatures import signature

    if "actions" in arguments:
        from upslope.models.identifying import identify as read
    else:
        from upslope.tabular import MDP

        read = MDP.from_csv  # type: ignore[assignment]
    try:
        signature(read).bind(path, **arguments)
    except TypeError as error:
        raise UpslopeError(
            f"Cannot build {path}: {error}. If it is a plant's log, name its actions with --actions."
        ) from None
    try:
        return read(path, **arguments)
    except MissingColumnError as error:
        if "actions" in arguments:
            raise
        raise UpslopeError(
            f"{error} That is for an MDP. A plant's log needs its columns named, with --actions and --track."
        ) from None
