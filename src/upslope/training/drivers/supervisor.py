"""Exploring a plant that must not be upset: its baseline drives, with as much dither as the limits leave room for.

The agent learns from those steps, and chooses none of them. The dither begins tiny, and its effect on each limited
reading is measured as it goes. It is held to a small share of the room that the reading will have once the dither has
come through the dead time. With no room, the baseline acts alone.
"""

import threading
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from upslope.agents.base import Task
from upslope.common.arrays import NumpyArray
from upslope.compiling.streams import Purpose
from upslope.data import hidden_state
from upslope.data.hidden_state import Steps
from upslope.storage.names import stored_as

FIRST_DITHER, LARGEST_DITHER = 0.002, 0.1  # deviations, in half action ranges
GROWTH = 1.6  # the most that its ceiling grows by, each time that its effect is measured
UNTRIED = 20.0  # the most that it may be, in deviations of the draws so far
CORRELATION, FURTHEST = 0.7, 2.0  # of the dither from step to step, and of a fresh draw in deviations
MEASURE_EVERY, KEPT = 400, 8_000  # steps
OWN_LAGS, DITHER_LAGS, RESPONSE = 12, 48, 200  # steps, in the model of that effect
# The deviation of the dither's effect is at most this share of the present room. A set point may jump, so it is also
# at most the second share of the least room that there has ever been, plus the third of the present room.
OF_ROOM, OF_LEAST_ROOM, FAR_FROM_IT = 1 / 12, 1 / 4, 1 / 100
TREND = 0.2  # the rate of the average that gives a reading's slope


@stored_as(
    "readings", "draws", "ages", "count", "dither", "average", "least_room", "ceiling", "effects", "peaks", "waits"
)
class Notes(NamedTuple):
    """They change in place. The first three are rings, with a row for each step."""

    readings: NumpyArray  # all real ones; further on, they are only the limited
    draws: NumpyArray  # what was added to the dither
    ages: NumpyArray  # the step in the episode
    steps: NumpyArray
    dither: NumpyArray
    average: NumpyArray
    least_room: NumpyArray
    ceiling: NumpyArray  # on the dither
    effects: NumpyArray  # the deviation of each reading for a dither of 1
    peaks: NumpyArray  # steps until each reading responds most
    waits: NumpyArray  # for each action, steps in which it surely has no effect


class Supervisor:
    def __init__(self, task: Task, seed: int, in_background: bool = False) -> None:
        """`in_background`, no step waits for the effect to be measured."""
        self._observations, self._seed, self._in_background = task.observations, seed, in_background
        limits = np.full((2, task.layout.reals), np.inf) if task.limits is None else task.limits
        self._limited = np.flatnonzero(np.isfinite(limits).any(0))
        self._limits, count, size = limits[:, self._limited], len(self._limited), task.actions.size
        wanted = dict(task.layout.filters.tracked if task.layout.filters else ())
        self._set_points = np.array([wanted.get(place, place) for place in self._limited.tolist()], int)
        self._normals, self._block = np.zeros((0, size)), -1
        self.notes = Notes(
            readings=np.zeros((KEPT, task.layout.reals)),
            draws=np.zeros((KEPT, size)),
            ages=np.zeros(KEPT, np.int64),
            steps=np.zeros((), np.int64),
            dither=np.zeros(size),
            average=np.zeros(count),
            least_room=np.full(count, 1e30),
            ceiling=np.array(FIRST_DITHER),
            effects=np.zeros(count),
            peaks=np.full(count, float(DITHER_LAGS)),
            waits=np.zeros(size, np.float32),
        )

    def action(self, baseline_action: NumpyArray, frame: NumpyArray, episode_step: int) -> NumpyArray:
        """Actions are in ±1."""
        notes, seen = self.notes, self._observations
        reals, step = frame[seen.real_entries] + seen.datum.astype(float), int(notes.steps)
        readings = reals[self._limited]
        if not episode_step:
            notes.dither[:], notes.average[:] = 0, readings
        size = (
            min(float(notes.ceiling), self._allowed(readings, reals[self._set_points]))
            if len(readings)
            else notes.ceiling
        )
        draw = size * np.sqrt(1 - CORRELATION**2) * self._normal(step)
        notes.dither[:] = CORRELATION * notes.dither + draw if size else 0
        notes.readings[step % KEPT], notes.draws[step % KEPT], notes.ages[step % KEPT] = reals, draw, episode_step
        notes.steps[...] += 1
        if not notes.steps % MEASURE_EVERY:
            rings = [np.roll(ring, -(step + 1), 0)[-(step + 1) :] for ring in notes[:3]]
            if self._in_background:
                threading.Thread(target=self._measure, args=rings, daemon=True).start()
            else:
                self._measure(*rings)
        return np.clip(baseline_action + notes.dither, -1, 1).astype(np.float32)

    def _allowed(self, readings: NumpyArray, set_points: NumpyArray) -> float:
        notes = self.notes
        notes.average[:] += TREND * (readings - notes.average)
        ahead = readings + notes.peaks * (readings - notes.average) * TREND / (1 - TREND)
        places = np.stack([readings, set_points, ahead])
        rooms = np.maximum(np.minimum(places - self._limits[0], self._limits[1] - places), 0)
        np.minimum(notes.least_room, rooms[0], out=notes.least_room)
        room = rooms.min(0)
        effect = np.minimum(OF_ROOM * room, OF_LEAST_ROOM * notes.least_room + FAR_FROM_IT * room)
        return float((effect / (notes.effects + 1e-30)).min())

    def _normal(self, step: int) -> NumpyArray:
        if (block := step // MEASURE_EVERY) != self._block:
            rng = np.random.default_rng([self._seed, Purpose.ACTING, block])
            draws = rng.standard_normal((MEASURE_EVERY, len(self.notes.dither)))
            self._normals, self._block = np.clip(draws, -FURTHEST, FURTHEST), block
        return self._normals[step % MEASURE_EVERY]

    def _measure(self, readings: NumpyArray, draws: NumpyArray, ages: NumpyArray) -> None:
        notes, rows = self.notes, usable_rows(ages)
        # What has not been tried has not been measured, however harmless it seems.
        if len(self._limited) and len(rows) < 1.5 * (OWN_LAGS + DITHER_LAGS * (draws.shape[1] + 1)):
            return
        for place, (found, wanted) in enumerate(zip(self._limited, self._set_points, strict=True)):
            # Steps of the set point would otherwise be the largest noise.
            set_point = readings[:, wanted] * (wanted != found)
            inputs = np.column_stack([draws, np.diff(set_point, append=set_point[-1])])
            response = abs(impulse_responses(readings[:, found] - set_point, inputs, ages, rows)[:, :-1])
            notes.effects[place] = np.sqrt((1 - CORRELATION**2) * (response**2).sum())
            notes.peaks[place] = response.sum(1)[: 2 * DITHER_LAGS].argmax() + 1
        if len(ages) == KEPT and not notes.waits.any() and notes.steps % (KEPT // 2) < MEASURE_EVERY:
            seen = readings[:-1], draws[:-1], readings[1:], np.where(ages[1:], ages[:-1], 0)
            notes.waits[:] = hidden_state.sure_waits(
                hidden_state.find(Steps(*(x[:, None] for x in seen))), draws.shape[1]
            )
        notes.ceiling[...] = min(
            LARGEST_DITHER, GROWTH * float(notes.ceiling), max(FIRST_DITHER, UNTRIED * draws.std())
        )


def usable_rows(ages: NumpyArray) -> NumpyArray:
    """Each foretells the reading DITHER_LAGS after it. An episode's first steps follow from what came before it."""
    settled = np.clip(ages.max() // 4, min(OWN_LAGS, ages.max() // 2), 2 * DITHER_LAGS)
    return np.flatnonzero(ages[DITHER_LAGS:] >= settled)


def impulse_responses(reading: NumpyArray, draws: NumpyArray, ages: NumpyArray, rows: NumpyArray) -> NumpyArray:
    """[steps, actions], within the baseline's loop, by least squares. Noise makes them larger, which errs safely."""
    own = sliding_window_view(reading - reading.mean(), DITHER_LAGS + 1)[rows, -OWN_LAGS - 1 :]
    in_episode = np.arange(DITHER_LAGS, 0, -1) <= ages[DITHER_LAGS:][rows, None]
    drawn = sliding_window_view(draws, DITHER_LAGS, 0)[rows] * in_episode[:, None]
    x = np.column_stack([own[:, :-1], drawn.reshape(len(rows), draws.shape[1] * DITHER_LAGS), np.ones(len(rows))])
    scales = np.sqrt((x**2).sum(0)) + 1e-30
    x /= scales
    weights = np.linalg.solve(x.T @ x + 1e-9 * np.eye(len(scales)), x.T @ own[:, -1]) / scales
    direct = weights[OWN_LAGS:-1].reshape(-1, DITHER_LAGS).T[::-1]
    responses = np.zeros((OWN_LAGS + RESPONSE, draws.shape[1]))
    responses[OWN_LAGS : OWN_LAGS + DITHER_LAGS] = direct
    for step in range(RESPONSE):
        responses[OWN_LAGS + step] += weights[:OWN_LAGS] @ responses[step : OWN_LAGS + step]
    return responses[OWN_LAGS:]
