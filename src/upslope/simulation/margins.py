"""How much more gain and dead time a loop stands before it oscillates, found by trying."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.policy import controllers
from upslope.policy.controllers import Controller
from upslope.simulation import figures
from upslope.simulation.figures import Response
from upslope.spaces.actions import Actions

GAINS = (1.2, 1.4, 1.7, 2.0, 2.5, 3.0, 4.0, 6.0)
DELAYS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # steps
OPERATING_RATE = 0.005  # of the average action, around which the gain is raised
# A loop oscillates if its swing at rest is this many times the usual, and this share of the reading's range.
SWING, NOTICEABLE = 3.0, 0.05


class Margin(NamedTuple):
    stands: float  # the most that was tried with no oscillation
    fails: float | None  # the next that was tried; None if it stood all


class Margins(NamedTuple):
    gain: Margin  # a factor
    dead_time: Margin  # extra steps


class Hindered:
    """A controller whose actions are magnified and delayed on their way, without its knowledge."""

    def __init__(self, controller: Controller, actions: Actions, gain: float = 1.0, delay: int = 0) -> None:
        self._controller, self._actions, self._gain, self._delay = controller, actions, gain, delay
        self.reset()

    def reset(self) -> None:
        controllers.reset(self._controller)
        self._operating = self._actions.encode(self._actions.nearest(np.zeros(self._actions.size)))
        self._on_their_way = collections.deque([self._operating] * self._delay)

    def __call__(self, obs: Any) -> Any:
        action = controllers.legal_action(
            self._controller, "controller", obs, self._actions, None, "in a test of margins"
        )
        self._operating = self._operating + OPERATING_RATE * (action - self._operating)
        self._on_their_way.append(self._operating + self._gain * (action - self._operating))
        return self._actions.decode(self._on_their_way.popleft())


def of(play: Callable[[float, int], list[Response]], pairs: tuple[tuple[int, int], ...]) -> Margins:
    """`play(gain, delay)` gives the same few episodes each time."""
    usual = play(1.0, 0)
    ranges = np.ptp(np.concatenate([one.readings for one in usual]), axis=0)
    allowed = np.maximum(
        SWING * _swings(usual, pairs), NOTICEABLE * ranges[[found for found, _ in pairs] or slice(None)]
    )

    def margin(least: float, values: Sequence[Any], played: Callable[[Any], list[Response]]) -> Margin:
        for value in values:
            found = played(value)
            ends_more = sum(one.terminated for one in found) > sum(one.terminated for one in usual)
            if ends_more or (_swings(found, pairs) > allowed).any():
                return Margin(least, value)
            least = value
        return Margin(least, None)

    return Margins(margin(1.0, GAINS, lambda gain: play(gain, 0)), margin(0, DELAYS, lambda delay: play(1.0, delay)))


def _swings(responses: list[Response], pairs: tuple[tuple[int, int], ...]) -> NumpyArray:
    """For each loop, the error's range at rest that three holds in four keep within. With no loop, each reading's."""

    def swing(reading: int, wanted: int | None) -> float:
        found = []
        for one in responses:
            error = one.readings[:, reading] - (0 if wanted is None else one.readings[:, wanted])
            holds = [] if wanted is None else [*figures.holds(one.readings[:, wanted])]
            rests = [error[figures.rest_of(hold)] for hold in holds or [slice(0, len(error))]]
            found += [np.ptp(rest) for rest in rests if len(rest)]
        return float(np.quantile(found or [0], 0.75))

    loops = pairs or [(reading, None) for reading in range(responses[0].readings.shape[1])]
    return np.array([swing(*loop) for loop in loops])
