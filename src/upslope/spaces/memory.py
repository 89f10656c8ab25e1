"""What a policy carries from one step of an episode to the next.

An agent's observation is the memory's state, then the newest frame. A memory is written once, in array code against
`library(x)` with any leading batch axes, and so serves training, the Python policy and both exports. `nn.symbolic`
lists the operations that the exports can print.
"""

import itertools
from typing import NamedTuple, Protocol

import numpy as np

from upslope.common.arrays import Array, clip, library, row
from upslope.spaces.nested import NO_LIMIT

MOST_TRACKED = 256  # readings
AT_LIMIT = 0.99  # of an action's half range; a squashed action never quite reaches its limit


class Memory(Protocol):
    @property
    def size(self) -> int:
        """How many numbers its state has."""

    def initial(self, frame: Array) -> Array:
        """The state as an episode opens with this frame."""

    def step(self, obs: Array, action: Array) -> Array:
        """The next state. `obs` is the state and then the frame, and `action` is what the agent chose on seeing it."""


class FrameStack(NamedTuple):
    """The frames before the newest, oldest first. An episode's first frame stands in for those before it."""

    frames: int
    frame_size: int

    @property
    def size(self) -> int:
        return self.frames * self.frame_size

    def initial(self, frame: Array) -> Array:
        return library(frame).concatenate([frame] * self.frames, -1)

    def step(self, obs: Array, action: Array) -> Array:
        return obs[..., self.frame_size :]


class Filters(NamedTuple):
    """What a controller needs where one reading does not give the state: all of it is fixed, and cheap to compute.

    Moving averages of the readings show their speeds and the loads behind them. The last few actions show what is
    still on its way through a dead time. The integral of each tracking error lets a constant load leave no offset.

    The state is: the largest size of each error so far; the readings' averages, rate by rate; each error's integral;
    the last actions, newest first; and the actions' averages.
    """

    readings: int  # the real numbers, with which a frame begins
    limited: tuple[bool, ...]  # for each entry of an action, whether it is held within ±1
    lags: int  # past actions
    tracked: tuple[tuple[int, int], ...] = ()  # the places of a reading and its set point, among the readings
    reading_rates: tuple[float, ...] = (1.0, 0.4, 0.1, 0.02)  # the first average is just the reading before
    action_rates: tuple[float, ...] = (0.1, 0.02)
    integral_steps: float = 100.0  # an integral holds at most this many steps of its largest error

    @property
    def widths(self) -> tuple[int, int, int, int, int]:
        errors, actions = len(self.tracked), len(self.limited)
        averages = len(self.reading_rates) * self.readings
        return errors, averages, errors, self.lags * actions, len(self.action_rates) * actions

    @property
    def size(self) -> int:
        return sum(self.widths)

    def last_action(self, obs: Array) -> Array:
        first = sum(self.widths[:3])
        return obs[..., first : first + len(self.limited)]

    def without_latest_actions(self, obs: Array, counts: Array) -> Array:
        """So many of each action's latest values become zero, and its averages are as they were before those."""
        xp, size, ages = library(obs), len(self.limited), np.arange(self.lags, dtype=np.float32)[:, None]
        before, past, averages, frame = xp.split(obs, list(itertools.accumulate(self.widths))[2:], -1)
        latest = past * row((ages < counts[None]).ravel(), past)
        earlier = []
        for rate, average in zip(self.action_rates, xp.split(averages, len(self.action_rates), -1), strict=True):
            shares = np.kron(rate * (1 - rate) ** ages, np.eye(size, dtype=np.float32))
            earlier.append((average - latest @ shares) / row((1 - rate) ** counts, average))
        return xp.concatenate([before, past - latest, *earlier, frame], -1)

    def initial(self, frame: Array) -> Array:
        """As if the plant had rested at this frame, with its actions in the middle of their ranges."""
        xp, (errors, _, *rest) = library(frame), self.widths
        averages = [frame[..., : self.readings]] * len(self.reading_rates)
        before, after = (xp.zeros((*frame.shape[:-1], width), np.float32) for width in (errors, sum(rest)))
        return xp.concatenate([before, *averages, after], -1)

    def step(self, obs: Array, action: Array) -> Array:
        xp, readings = library(obs), obs[..., self.size : self.size + self.readings]
        peak, averages, integral, past, action_averages = self._parts(obs)
        limit = row(np.where(self.limited, 1, NO_LIMIT).astype(np.float32), action)
        applied = clip(action, -limit, limit)
        if self.tracked:
            error = tracking_errors(readings, self.tracked)
            peak = xp.maximum(peak, abs(error))
            # Against wind-up, an integral may only shrink while every action is at a limit.
            free = (xp.abs(applied) < AT_LIMIT * limit).sum(-1, keepdims=True)
            bound = xp.where(free > 0, self.integral_steps * peak, abs(integral))
            integral = clip(integral + error, -bound, bound)
        parts = [
            peak,
            _averaged(averages, readings, self.reading_rates),
            integral,
            applied,
            past[..., : -len(self.limited)],
            _averaged(action_averages, applied, self.action_rates),
        ]
        return xp.concatenate(parts, -1)

    def coasted(self, state: Array, applied: Array) -> Array:
        """After a step with no reading. The last one stands in, but adds nothing to an integral."""
        peak, _, integral, *_ = self._parts(state)
        obs = library(state).concatenate([state, self._parts(state)[1][..., : self.readings]], -1)
        _, averages, _, past, action_averages = self._parts(self.step(obs, applied))
        return library(state).concatenate([peak, averages, integral, past, action_averages], -1)

    def resumed(self, state: Array, frame: Array) -> Array:
        """With the averages moved as the readings have since the last, so that a gap does not seem a sudden move."""
        xp, (peak, averages, *rest) = library(state), self._parts(state)
        moved = frame[..., : self.readings] - averages[..., : self.readings]
        return xp.concatenate([peak, averages + xp.concatenate([moved] * len(self.reading_rates), -1), *rest], -1)

    def at_action(self, state: Array, applied: Array) -> Array:
        """As if this action had always been applied."""
        xp = library(state)
        return xp.concatenate([*self._parts(state)[:3], *[applied] * (self.lags + len(self.action_rates))], -1)

    def _parts(self, state: Array) -> list[Array]:
        ends = itertools.accumulate(self.widths, initial=0)
        return [state[..., first:end] for first, end in itertools.pairwise(ends)]


def tracking_errors(readings: Array, tracked: tuple[tuple[int, int], ...]) -> Array:
    """Each set point less its reading."""
    errors = [readings[..., wanted : wanted + 1] - readings[..., found : found + 1] for found, wanted in tracked]
    return library(readings).concatenate(errors, -1)


def _averaged(averages: Array, signals: Array, rates: tuple[float, ...]) -> Array:
    """Moving averages of the signals at each rate, one step on."""
    rate = row(np.repeat(np.array(rates, np.float32), signals.shape[-1]), signals)
    return averages + rate * (library(signals).concatenate([signals] * len(rates), -1) - averages)
