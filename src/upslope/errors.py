"""The errors that upslope raises on purpose."""

import difflib
from collections.abc import Iterable


class UpslopeError(ValueError):
    """A problem that the message explains in full, so the command line prints no traceback."""


class EnvError(UpslopeError):
    """The environment returned something that cannot be learnt from."""

    index = 0  # which of several environments

    def at(self, count: int, step: int) -> EnvError:
        """The same error, saying which of `count` environments gave it, on which of its steps."""
        which = "The environment" if count == 1 else f"Environment {self.index} of {count} (counting from 0)"
        return EnvError(f"{which}, at its step {step:,}: {self}")


class FaultError(UpslopeError):
    """A policy was given a reading that it cannot act on, as from a sensor that has failed."""

    def __init__(self, message: str, in_batch: bool = False) -> None:
        super().__init__(message)
        self.in_batch = in_batch


class FileInUseError(UpslopeError):
    """Another program holds a file open. Windows then lets nobody else replace it."""


class MissingColumnError(UpslopeError):
    """A table lacks a column that is needed."""


class NoGradientError(UpslopeError):
    """JAX cannot differentiate an environment."""


class DivergenceError(UpslopeError):
    """The learner's numbers stopped being finite."""


def unknown(what: str, name: object, known: Iterable[str]) -> UpslopeError:
    """The error for a name that is not in `known`, with the nearest one that is."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UpslopeError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def diverged(step: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: by step {step:,} the learner's numbers were no longer finite. "
        f"A lower learning rate usually cures this."
    )
