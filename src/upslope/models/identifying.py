"""`upslope.identify`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upslope.common import checks
from upslope.compiling import device, programs
from upslope.errors import UpslopeError
from upslope.models import log as logs
from upslope.models.doubts import ENOUGH_STEPS, EXPERIMENT
from upslope.models.learning import HELD_OUT, learnt
from upslope.models.learnt import LearntPlant, require_suffix
from upslope.models.tracking import HOLDS, Tracking, by_place, checked_range, loops, signals_called

FEWEST_STEPS, MOST_STEPS = 500, 60_000  # past the last, only the latest are used
MOST_SIGNALS = 100
SHORTEST_EPISODE, SETTLING_EPISODE, LONGEST_EPISODE = 20, 100, 400


def identify(
    log: Any,
    *,
    actions: str | Sequence[str],
    track: Mapping[Any, Any] | None = None,
    limits: Mapping[Any, tuple[float, float]] | None = None,
    time: str | None = None,
    episode: str | None = None,
    reward: str | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
) -> LearntPlant:
    """Learn a model of a plant from its log. The model is a compiled environment, on which `train` needs no options.

    Args:
        log: A CSV file's path, a DataFrame, or a list of those. Each row has readings, and the action then applied.
        actions: The columns that a controller sets. Every other column of numbers is a reading.
        track: Maps each reading that should follow a set point to that column, or to a range to draw set points from.
        limits: Maps an action to its range; by default, the range that it had in the log.
        time: The column of times, unless it is called time, timestamp, datetime or date.
        episode: The column whose every change begins a new episode, unless it is called episode.
        reward: The column of rewards, unless it is called reward. Without one, the tracking errors are the cost.
        seed: Fixes every random choice.
        out: A file to save the model in, whose name ends in .safetensors.
    """
    names = [actions] if isinstance(actions, str) else actions
    if not (isinstance(names, Sequence) and names and all(isinstance(name, str) for name in names)):
        raise UpslopeError(f'actions must name the columns that a controller sets, as in ["voltage"], not {actions!r}.')
    if not isinstance(track, Mapping | None):
        raise UpslopeError(f'track must map readings to their set points, as in {{"angle": "wanted"}}, not {track!r}.')
    seed = checks.whole(0, 2**63 - 1)("seed", seed)
    if out is not None:
        require_suffix(Path(out))
    tracked = [key for pair in (track or {}).items() for key in pair if isinstance(key, str)]
    found = logs.read(log, names, tracked, {"time": time, "episode": episode, "reward": reward})
    stretches = _usable(found)
    tracking = _task(found, stretches, track, limits)
    if tracking.drawn:  # the log's rewards were not for these set points
        stretches = [stretch._replace(rewards=None) for stretch in stretches]
    with device.on(), programs.disk_cache():
        model = learnt(found.name, stretches, tracking, seed)
    if out is not None:
        model.save(out)
    return model


def _usable(log: logs.Log) -> list[logs.Stretch]:
    if len(log.readings) + len(log.actions) > MOST_SIGNALS:
        raise UpslopeError(f"{log.name} has over {MOST_SIGNALS} columns of numbers. Keep those that bear on the loop.")
    kept, room = [], MOST_STEPS
    for stretch in reversed(log.stretches):
        if min(len(stretch.actions), room) > SHORTEST_EPISODE:
            kept.append(logs.Stretch(*(None if column is None else column[-room:] for column in stretch)))  # type: ignore[arg-type]
            room -= len(kept[-1].actions)
    if (steps := MOST_STEPS - room) < FEWEST_STEPS:
        raise UpslopeError(
            f"{log.name} is too short: it has {steps:,} steps in unbroken stretches of over {SHORTEST_EPISODE}. "
            f"A model needs {FEWEST_STEPS}, and a controller about {ENOUGH_STEPS:,} or more."
        )
    return kept[::-1]


def _task(log: logs.Log, stretches: list[logs.Stretch], track: Any, limits: Any) -> Tracking:
    readings, actions = (
        np.concatenate(side) for side in zip(*((one.readings, one.actions) for one in stretches), strict=True)
    )
    pairs, drawn = loops(track, log.readings)
    if not pairs and stretches[0].rewards is None:
        raise UpslopeError(f"{log.name} has no reward, so say with track which reading should follow which set point.")
    given, ranges = by_place("limits", limits, log.actions), []
    for place, (signal, low, high) in enumerate(
        zip(signals_called(log.actions), actions.min(0), actions.max(0), strict=True)
    ):
        if low == high:
            raise UpslopeError(f"{signal.name} never moves in {log.name}, so nothing shows what it does. {EXPERIMENT}")
        ranges.append(checked_range(f"{signal.name}'s limits", given.get(place, (low, high))))
        if max(ranges[-1][0] - low, high - ranges[-1][1]) > 0.01 * (high - low):
            raise UpslopeError(
                f"{signal.name} runs from {low:g} to {high:g} in {log.name}, which is outside its limits."
            )
    scales = []
    for found, wanted in pairs:
        if not np.ptp(readings[:, found]):
            raise UpslopeError(f"{signals_called(log.readings)[found].name} never changes in {log.name}. {EXPERIMENT}")
        errors = readings[:, found] - (readings[:, wanted] if wanted < len(log.readings) else readings[:, found].mean())
        scales.append(float(abs(errors).mean()) or 1.0)
    # Half of the log's steps lie in stretches that are this long, or longer.
    lengths = np.array([len(stretch.actions) - 1 for stretch in stretches])
    usual = int(np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf"))
    # An episode should fit twice in what is held out, and eight times if it then still shows the plant settling.
    held_out = int(lengths.sum()) // HELD_OUT
    hold = min(usual, LONGEST_EPISODE, held_out // 2, max(SETTLING_EPISODE, held_out // 8)) // HOLDS
    # The log's own dead time, loads and noise are in the model, so the task adds none.
    nothing = {"delays": (0,) * len(ranges), "loads": (0,) * len(ranges), "noises": (0,) * len(log.readings)}
    return Tracking(log.readings, log.actions, tuple(ranges), pairs, tuple(scales), drawn, hold, log.dt, **nothing)
