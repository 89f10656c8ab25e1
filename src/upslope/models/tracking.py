"""The task of following set points, around any plant: dead time, loads, sensor noise and the reward.

It is written once for NumPy and JAX, and is handed its random numbers.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.common import checks
from upslope.common.arrays import Array, NumpyArray, Tree, library
from upslope.errors import UpslopeError
from upslope.spaces.signals import Signals
from upslope.storage.csv_cells import with_unit_in_brackets

HOLDS = 4  # drawn set points in an episode

type Range = tuple[float, float]


class Loop(NamedTuple):
    plant: Tree  # its own state
    on_their_way: Array  # the latest actions, newest first
    signals: Array  # the plant's true outputs, then the drawn set points
    readings: Array  # the same, as the sensors give them
    load: Array
    step: Array


@dataclass(frozen=True)
class Tracking:
    outputs: tuple[str, ...]  # labels, as are the next
    inputs: tuple[str, ...]
    limits: tuple[Range, ...]  # for each input
    pairs: tuple[tuple[int, int], ...]  # the places of each tracked reading and its set point
    scales: tuple[float, ...]  # for each pair, the error that costs 1
    drawn: tuple[Range, ...]  # the set points that follow the outputs among the readings
    hold: int  # steps for which those, and the loads, stand still
    dt: float | None
    delays: tuple[int, ...]  # for each input, in steps
    loads: tuple[float, ...]  # the largest that is added to each input
    noises: tuple[float, ...]  # each output's deviation

    @property
    def observation_names(self) -> tuple[str, ...]:
        named = signals_called(self.outputs)
        followers = [named[found] for found, wanted in self.pairs if wanted >= len(self.outputs)]
        return (*self.outputs, *(one._replace(name=f"{one.name} set point").label for one in followers))

    @property
    def logged_pairs(self) -> tuple[tuple[int, int], ...]:
        """Those whose set points are outputs, and not drawn."""
        return tuple((found, wanted) for found, wanted in self.pairs if wanted < len(self.outputs))

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (len(self.outputs) + len(self.drawn),))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(*np.array(self.limits, np.float32).T)

    @property
    def draws(self) -> tuple[int, int]:
        """How many uniform numbers from 0 to 1, and how many standard normal ones, a step needs."""
        return len(self.drawn) + len(self.inputs), len(self.outputs)

    def begin(self, plant: Tree, outputs: Array, uniform: Array, normal: Array) -> Loop:
        """The dead time is full of the actions nearest zero."""
        xp, (wanted, load) = library(uniform), self._set_points_and_loads(uniform)
        resting = np.clip(0, *np.array(self.limits, np.float32).T)
        on_their_way = xp.asarray(np.tile(resting, (max(self.delays) + 1, 1)))
        return Loop(plant, on_their_way, *self._measured(outputs, wanted, normal), load, xp.zeros((), np.int32))

    def advance(
        self,
        loop: Loop,
        action: Array,
        move: Callable[[Tree, Array], tuple[Tree, Array]],
        uniform: Array,
        normal: Array,
    ) -> tuple[Loop, Array]:
        """`move(plant, inputs)` gives the plant's next state and outputs. Also returns the reward."""
        xp, step = library(uniform), loop.step + 1
        on_their_way = xp.concatenate([action[None], loop.on_their_way[:-1]])
        plant, outputs = move(loop.plant, on_their_way[np.array(self.delays), np.arange(len(action))] + loop.load)
        reward = self.reward(loop.signals, outputs)
        kept = loop.signals[len(self.outputs) :], loop.load
        set_points, load = (
            xp.where(step % self.hold == 0, new, old)
            for new, old in zip(self._set_points_and_loads(uniform), kept, strict=True)
        )
        return Loop(plant, on_their_way, *self._measured(outputs, set_points, normal), load, step), reward

    def reward(self, before: Array, after: Array) -> Array:
        """Set points are those from before the step: the controller cannot have known of a new one."""
        found, wanted = np.array(self.pairs, int).reshape(-1, 2).T
        return library(after).abs(before[..., wanted] - after[..., found]) @ (-1 / np.array(self.scales, np.float32))

    def _set_points_and_loads(self, uniform: Array) -> tuple[Array, Array]:
        low, high = np.array([*self.drawn, *((-load, load) for load in self.loads)], np.float32).T
        values = low + (high - low) * uniform
        return values[: len(self.drawn)], values[len(self.drawn) :]

    def _measured(self, outputs: Array, set_points: Array, normal: Array) -> tuple[Array, Array]:
        xp, noisy = library(normal), outputs + np.array(self.noises, np.float32) * normal
        return xp.concatenate([outputs, set_points]), xp.concatenate([noisy, set_points])


def signals_called(labels: tuple[str, ...]) -> Signals:
    return Signals.of(spaces.Box(-1, 1, (len(labels),)), "signal", labels)


def place_among(signals: Signals, key: Any) -> int:
    """A name may be copied from a log's header, with its unit in round brackets."""
    is_as_given = not isinstance(key, str) or key in [signal.name for signal in signals]
    return signals.place_of(key if is_as_given else with_unit_in_brackets(key))


def checked_range(name: str, given: Any, may_be_a_point: bool = False) -> Range:
    if not (isinstance(given, tuple | list | np.ndarray) and len(given) == 2):
        raise UpslopeError(f"{name} must be a range (low, high), not {given!r}.")
    low, high = (checks.number()(f"Each end of {name}", end) for end in given)
    if low > high or (low == high and not may_be_a_point):
        raise UpslopeError(f"{name} must have its low end first, and below its high end, not {given!r}.")
    return low, high


def by_place(name: str, given: Mapping[Any, Any] | None, labels: tuple[str, ...]) -> dict[int, Any]:
    """A mapping from signals' names or numbers, by their places among `labels`."""
    if not isinstance(given, Mapping | None):
        raise UpslopeError(f"{name} must be a dict whose keys are among {', '.join(labels)}, not {given!r}.")
    signals = signals_called(labels)
    return {place_among(signals, key): value for key, value in (given or {}).items()}


def loops(
    track: Mapping[Any, Any] | None, outputs: tuple[str, ...]
) -> tuple[tuple[tuple[int, int], ...], tuple[Range, ...]]:
    """`Tracking`'s pairs and drawn set points. Each of `track`'s values is another output, or a range to draw from."""
    signals = signals_called(outputs)
    pairs: list[tuple[int, int]] = []
    drawn: list[Range] = []
    for found, wanted in by_place("track", track, outputs).items():
        if isinstance(wanted, str | int):
            pairs += signals.pairs(((found, place_among(signals, wanted)),))
        else:
            pairs.append((found, len(outputs) + len(drawn)))
            drawn.append(checked_range(f"{signals[found].name}'s set point", wanted, may_be_a_point=True))
    return tuple(pairs), tuple(drawn)


def spans(ranges: tuple[Range, ...]) -> NumpyArray:
    return np.array([high - low for low, high in ranges], float)
