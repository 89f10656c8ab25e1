"""Reasons why a log cannot support a controller, each with the experiment that would."""

from collections.abc import Iterator

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.models.tracking import Tracking, signals_called

ENOUGH_STEPS = 2_000
QUIET = 0.002  # of a half range: a dither of less than this tells nothing
AGREEMENT = 0.5  # the most by which the members' step responses may differ, as a share of their size
EXPERIMENT = (
    "Record it again with a random dither of 2 to 5% of the range added to each action, and with set-point steps "
    "across the range that you need."
)


def doubts(tracking: Tracking, dithers: NumpyArray, responses: NumpyArray) -> Iterator[str]:
    """`dithers` has a row for each step, and `responses` is [members, actions, steps, readings], for a half range."""
    if len(dithers) < ENOUGH_STEPS:
        yield f"The log has only {len(dithers):,} steps. Record {ENOUGH_STEPS:,} or more."
    for signal, dither in zip(signals_called(tracking.inputs), np.median(abs(dithers), 0), strict=True):
        if dither < QUIET:
            yield (
                f"{signal.name} follows from the readings so closely that the log cannot tell the plant from its "
                f"controller. {EXPERIMENT}"
            )
            return
    for found in [found for found, _ in tracking.pairs] or [_clearest(responses)]:
        response = responses[..., found]
        if response.std(0).mean() > AGREEMENT * abs(response.mean(0)).mean():
            yield (
                f"Models of different parts of the log disagree on how {signals_called(tracking.outputs)[found].name} "
                f"responds, so the log is too quiet for its noise. {EXPERIMENT}"
            )
            return


def _clearest(responses: NumpyArray) -> int:
    """The reading on whose response the members agree best."""
    return int(np.argmax(abs(responses.mean(0)).mean((0, 1)) / (responses.std(0).mean((0, 1)) + 1e-30)))
