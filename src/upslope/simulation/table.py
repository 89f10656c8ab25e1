"""The table of a simulation's figures, for each controller."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.envs.description import Description
from upslope.reports.numbers import return_text
from upslope.simulation import figures
from upslope.simulation.figures import Response
from upslope.spaces.limits import Limits
from upslope.spaces.signals import Signal

CROSSINGS = "steps beyond its limits"
RESAMPLES, LEVEL = 200, 0.95

type Responses = dict[str, list[Response]]
"""Each episode of "policy" and, if there is one, of "baseline"."""


class Figure(NamedTuple):
    """One row of a simulation's table."""

    name: str
    signal: str  # empty for a figure of the whole episode
    unit: str
    values: dict[str, float]  # for "policy" and, if there is one, "baseline"

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.signal and f"{self.signal}:", self.name, self.unit and f"[{self.unit}]")))

    def text(self, value: float) -> str:
        if not self.signal:
            return return_text(value, max(self.values.values()) - min(self.values.values()))
        if self.name == CROSSINGS:
            return f"{value:,.0f}"
        return "-" if math.isnan(value) else "never" if math.isinf(value) else f"{value:.4g}"


class Loops(NamedTuple):
    """What is measured of a plant."""

    about: Description
    pairs: tuple[tuple[int, int], ...]  # each tracked reading and its set point
    limits: Limits

    def figures(self, responses: Responses) -> list[Figure]:
        return list(self._figures(responses))

    def intervals(self, responses: Responses) -> list[dict[str, NumpyArray]]:
        """For each figure and controller, by resampling the episodes. The ends are NaN where there is no figure."""
        rng, count, whole = np.random.default_rng(0), len(responses["policy"]), self.figures(responses)
        drawn = []
        for episodes in rng.integers(count, size=(RESAMPLES, count)):
            found = self.figures({name: [played[i] for i in episodes] for name, played in responses.items()})
            drawn.append({figure[:2]: figure.values for figure in found})
        ends = (1 - LEVEL) / 2, (1 + LEVEL) / 2
        return [
            {
                name: np.quantile([one.get(figure[:2], {name: 0})[name] for one in drawn], ends, method="nearest")
                for name in responses
            }
            for figure in whole
        ]

    def crossings(self, played: list[Response]) -> NumpyArray:
        """[episodes, readings]: the steps that ended beyond a limit."""
        return np.array([self.limits.crossed(one.readings).sum(0) for one in played])

    def _figures(self, responses: Responses) -> Iterator[Figure]:
        about, played = self.about, list(responses.values())

        def rows(signal: Signal | None, by_controller: list[dict[str, float]]) -> Iterator[Figure]:
            for name in by_controller[0]:
                values = {controller: found[name] for controller, found in zip(responses, by_controller, strict=True)}
                yield Figure(name, signal.name if signal else "", _unit(name, signal, about) if signal else "", values)

        yield from rows(None, [{"mean return": float(np.mean([one.rewards.sum() for one in all_]))} for all_ in played])
        terminated = [{"episodes terminated": float(sum(one.terminated for one in all_))} for all_ in played]
        if any(any(count.values()) for count in terminated):  # a short episode has a small integrated error
            yield from rows(None, terminated)
        for reading, wanted in self.pairs:
            found = [figures.of_loop(one, reading, wanted, about.dt or 1) for one in played]
            yield from rows(about.readings[reading], found)
        for place in (int(limit.key) for limit in self.limits.on_readings):
            found = [
                {CROSSINGS: float(self.crossings(one)[:, place].sum()), "least room": self._least_room(one, place)}
                for one in played
            ]
            yield from rows(about.readings[place], found)
        set_points = [wanted for _, wanted in self.pairs]
        for action, signal in enumerate(about.actions):
            yield from rows(signal, [figures.of_actuator(one, action, set_points) for one in played])

    def _least_room(self, played: list[Response], place: int) -> float:
        values, (low, high) = (
            np.concatenate([one.readings[1:, place] for one in played]),
            self.limits.readings[:, place],
        )
        return float(min(values.min() - low, high - values.max()))


def _unit(figure: str, signal: Signal, about: Description) -> str:
    time = "time" if about.dt else "steps"
    units = {
        "integrated error": signal.unit and f"{signal.unit} × {time}",
        "overshoot": "%",
        "settling time": "" if about.dt else time,
        "travel": f"{signal.unit} an episode".strip(),
        "travel at rest": f"{signal.unit} a step".strip(),
        CROSSINGS: "",
    }
    return units.get(figure, signal.unit)
