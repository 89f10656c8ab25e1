"""Whether one reading gives a plant's state, judged from a few hundred steps of nearly random actions.

That the past improves a forecast proves nothing: it also makes up for what a simple model misses of a nonlinear plant.
So each test here looks for something that no fully measured plant can do, however nonlinear. They err towards silence.
"""

from typing import NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray

STEPS = 512  # of each environment, that are looked at
FEWEST_STEPS, MOST_STEPS = 150, 8_192
MOST_READINGS, MOST_ACTIONS = 32, 8  # beyond which so few steps show nothing
LONGEST_DEAD_TIME = 30  # steps
SURE, DOUBTFUL = 6.0, 3.5  # standard errors
# The share of a forecast's squared error that earlier actions must remove. Those that a policy chose say something of
# the state, and so of what the forecast misses: on a fully measured reactor, up to 0.4.
EXPLAINED = 0.6
APART, FEWEST_RETURNS, ROUGHER = 10, 30, 4.0  # for `_returns_differently`


class Steps(NamedTuple):
    """Each array starts with the axes [time, environments]."""

    readings: NumpyArray
    actions: NumpyArray
    next_readings: NumpyArray
    episode_step: NumpyArray


class HiddenState(NamedTuple):
    dead_time: int  # steps for which an action has no effect on some reading that it later moves
    waits: tuple[int, ...] = ()  # for each action, steps for which it has no effect on any reading; or none is known

    def __str__(self) -> str:
        if not self.dead_time:
            return "One reading does not give the state: what follows it depends on the past"
        steps = "1 step" if self.dead_time == 1 else f"{self.dead_time} steps"
        return f"One reading does not give the state: the plant has about {steps} of dead time"


def find(steps: Steps) -> HiddenState | None:
    usable = np.flatnonzero(steps.episode_step.T >= 2)[:MOST_STEPS]
    size, count = steps.readings.shape[-1], steps.actions.shape[-1]
    if len(usable) < FEWEST_STEPS or not 0 < size <= MOST_READINGS or count > MOST_ACTIONS:
        return None

    def earlier(x: NumpyArray, lag: int) -> NumpyArray:
        """One row for each usable step. Before an episode, or before the first step here, it is zero."""
        known = (steps.episode_step >= lag) & (np.arange(len(x)) >= lag)[:, None]
        shifted = np.roll(x.astype(float), lag, 0) * known[..., None]
        return shifted.swapaxes(0, 1).reshape(-1, x.shape[-1])[usable]

    changes = steps.next_readings.astype(float) - steps.readings
    lags = range(min(LONGEST_DEAD_TIME, len(usable) // (5 * count)) + 1)
    actions = [earlier(steps.actions - steps.actions.mean((0, 1)), lag) for lag in lags]
    readings, change = _standardised(earlier(steps.readings, 0)), _standardised(earlier(changes, 0))

    # The response of each reading to an action, once drifts are allowed for, as [lag, action, reading].
    full = _Fit.of([*actions, readings, earlier(changes, 1), earlier(changes, 2)], change)
    sureness = full.sureness()[: len(lags) * count].reshape(len(lags), count, size)
    present = _Fit.of([actions[0], readings], change)
    remembers = _Fit.of([*actions, readings], change).forecast_error() < (1 - EXPLAINED) * present.forecast_error()
    responds = (sureness > SURE).any((0, 1))
    # If an action changes no reading at once, then nothing measured carries it on to later ones.
    delayed = (sureness[0] < DOUBTFUL).all(-1) & (sureness[1:] > SURE).any((0, 2))
    if delayed.any():
        waits = tuple(_first_response(sureness[:, action]) if delayed[action] else 0 for action in range(count))
        return HiddenState(max(waits), waits)
    if (remembers & responds).any():
        return HiddenState(_first_response(sureness[..., remembers & responds]))
    return HiddenState(0) if _returns_differently(readings, present.residuals, usable) else None


def sure_waits(found: HiddenState | None, actions: int) -> NumpyArray:
    """A step short of those found, since a response that begins faintly is found late."""
    return np.maximum(np.array(found.waits if found and found.waits else (0,) * actions, np.float32) - 1, 0)


def _standardised(x: NumpyArray) -> NumpyArray:
    """What never changes becomes zero."""
    return (x - x.mean(0)) * np.where(np.ptp(x, 0) > 0, 1 / np.maximum(x.std(0), 1e-100), 0)


def _first_response(sureness: NumpyArray) -> int:
    """A slow plant's response begins faintly, so it is followed back from where it is sure."""
    strongest = sureness.reshape(len(sureness), -1).max(1)
    lag = int(np.argmax(strongest > max(SURE, strongest.max() / 10)))
    while lag and strongest[lag - 1] > max(DOUBTFUL, strongest.max() / 10):
        lag -= 1
    return lag


class _Fit(NamedTuple):
    """Least squares, with a constant."""

    solver: NumpyArray  # from targets to coefficients
    coefficients: NumpyArray
    residuals: NumpyArray  # each as it would be with its own step left out of the fit

    @classmethod
    def of(cls, columns: list[NumpyArray], targets: NumpyArray) -> _Fit:
        x = _standardised(np.concatenate(columns, 1))
        solver = np.linalg.solve(x.T @ x + 1e-8 * len(x) * np.eye(x.shape[1]), x.T)
        coefficients, leverage = solver @ targets, (x * solver.T).sum(1, keepdims=True) + 1 / len(x)
        return cls(solver, coefficients, (targets - x @ coefficients) / np.maximum(1 - leverage, 1e-6))

    def forecast_error(self) -> NumpyArray:
        """A lone event, such as a crash, counts only so far. Less than a millionth is rounding."""
        return np.minimum(self.residuals**2, 9).mean(0) + 1e-6

    def sureness(self) -> NumpyArray:
        """Each coefficient's size in standard errors, which allow for uneven noise (MacKinnon and White 1985)."""
        return abs(self.coefficients) / np.sqrt(self.solver**2 @ (self.residuals**2 + 1e-6) + 1e-30)


def _returns_differently(readings: NumpyArray, surprises: NumpyArray, times: NumpyArray) -> bool:
    """Whether the plant comes back to the same readings, and then moves quite otherwise, as with an unmeasured speed.

    These are false nearest neighbours (Kennel, Brown and Abarbanel 1992). Successive steps are true ones.
    """
    readings, surprises, times = readings[:STEPS], surprises[:STEPS], times[:STEPS]
    squares = (readings**2).sum(1)
    distances = squares[:, None] + squares - 2 * readings @ readings.T
    distances[abs(times[:, None] - times) < APART] = np.inf
    nearest = distances.argmin(1)
    strides = np.linalg.norm(np.diff(readings, axis=0), axis=1)
    returned = distances.min(1) < np.median(strides) ** 2
    if returned.sum() < FEWEST_RETURNS:
        return False
    between_visits = np.quantile(abs(surprises - surprises[nearest])[returned], 0.75, axis=0)
    between_steps = np.quantile(abs(np.diff(surprises, axis=0)), 0.75, axis=0)
    return bool((between_visits > np.maximum(ROUGHER * between_steps, 0.7)).any())
