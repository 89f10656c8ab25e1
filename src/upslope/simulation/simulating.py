"""`upslope.simulate`."""

import csv
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from upslope.common import checks
from upslope.envs.description import Advice, Description
from upslope.errors import UpslopeError
from upslope.evaluation import episodes as playing
from upslope.evaluation.episodes import Trajectory
from upslope.evaluation.evaluation import cap_for, source_for
from upslope.evaluation.verdict import Verdict
from upslope.policy.controllers import Controller
from upslope.policy.policy import Policy
from upslope.reports.numbers import return_text
from upslope.simulation import figures, picture
from upslope.simulation.figures import Response
from upslope.spaces.signals import Signal, check_track
from upslope.storage.files import replacing
from upslope.storage.spreadsheet import as_text
from upslope.studies.results.charts import NotebookFigure

PICTURE_FILE, RESPONSES_FILE, FIGURES_FILE = FILES = "responses.png", "responses.csv", "figures.csv"
MOST_EPISODES = 10_000


class Figure(NamedTuple):
    """One row of a simulation's table."""

    name: str
    signal: str  # empty for a figure of the whole episode
    unit: str
    values: dict[str, float]  # for "policy" and, if there is one, "baseline"


@dataclass(frozen=True, repr=False)
class Simulation:
    """What `simulate` returns. Printing it gives the table and the verdict."""

    responses: dict[str, list[Response]]  # each episode of "policy" and, if there is one, of "baseline"
    figures: list[Figure]
    verdict: Verdict | None  # with a baseline
    _about: Description
    _pairs: tuple[tuple[int, int], ...]

    @property
    def beats_baseline(self) -> bool | None:
        """None where the evidence cannot tell, or there is no baseline."""
        return self.verdict.beats_baseline if self.verdict else None

    def picture(self, episode: int = 0) -> NotebookFigure:
        """A Matplotlib figure of one episode's responses."""
        episode = checks.whole(0, len(self.responses["policy"]) - 1)("episode", episode)
        return picture.draw({name: all_[episode] for name, all_ in self.responses.items()}, self._about, self._pairs)

    def __repr__(self) -> str:
        rows = [["", *self.responses]]
        for figure in self.figures:
            title = " ".join(
                filter(None, (figure.signal and f"{figure.signal}:", figure.name, _bracketed(figure.unit)))
            )
            rows.append([title, *_cells(figure)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([title.ljust(first), *map(str.rjust, cells, widths, strict=True)]) for title, *cells in rows]
        return "\n".join([*lines, str(self.verdict)] if self.verdict else lines)

    def _write(self, folder: Path) -> None:
        with replacing(folder / PICTURE_FILE) as temporary:
            self.picture().savefig(temporary, format="png")
        signals = [signal.label for signal in (*self._about.readings, *self._about.actions)]
        header = ["controller", "episode", "time" if self._about.dt else "step", *signals, "reward"]
        _write_csv(folder / RESPONSES_FILE, header, self._steps())
        rows = ([*map(as_text, figure[:3]), *figure.values.values()] for figure in self.figures)
        _write_csv(folder / FIGURES_FILE, ["figure", "signal", "unit", *self.responses], rows)

    def _steps(self) -> Iterator[list[Any]]:
        """An episode's last row has only its final readings."""
        for name, responses in self.responses.items():
            for episode, one in enumerate(responses):
                taken = [*np.column_stack([one.actions, one.rewards]).tolist(), [""] * (len(self._about.actions) + 1)]
                for step, (readings, rest) in enumerate(zip(one.readings.tolist(), taken, strict=True)):
                    yield [name, episode, f"{step * (self._about.dt or 1):.12g}", *readings, *rest]


def simulate(
    policy: Controller,
    env: Any = None,
    *,
    baseline: Controller | None = None,
    track: Mapping[Any, Any] | None = None,
    episodes: int = 20,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Simulation:
    """Play a policy and a baseline through the same episodes, and compare their time responses.

    Args:
        policy: A trained policy, or any function from an observation to an action.
        env: As for `evaluate`.
        baseline: The controller to beat: any such function. If it has a `reset`, that is called before each episode.
        track: Maps each reading to the one that is its set point. By default, as the policy was trained.
        episodes: How many each controller plays.
        seed: Fixes the episodes.
        env_args: Keyword arguments for building the environment.
        max_steps: As for `evaluate`.
        out: A folder for the picture of the first episode, and for all responses and the table as CSV files.
    """
    controllers = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
    episodes = checks.whole(1, MOST_EPISODES)("episodes", episodes)
    seed = checks.whole(0, 2**63 - 1)("seed", seed)
    max_steps = checks.optional(checks.whole(1))("max_steps", max_steps)
    tracked = check_track("track", track)
    folder = None if out is None else _usable_folder(Path(out).expanduser())
    playing.require_controller(policy, "policy")
    with source_for(policy, env, env_args).opened() as instance:
        for name, controller in controllers.items():
            playing.require_controller(controller, name, instance)
        plant, about = playing.plant_of(instance), Description.of(instance)
        pairs = about.readings.pairs(tracked) if tracked else _as_trained(policy, about)
        cap = max_steps or cap_for(policy, instance)
        responses: dict[str, list[Response]] = {name: [] for name in controllers}
        for episode in range(episodes):
            for name, controller in controllers.items():
                responses[name].append(_response(playing.play(controller, name, plant, seed, episode, cap), about))
    returns = [np.array([one.rewards.sum() for one in played]) for played in responses.values()]
    verdict = None if baseline is None else Verdict.of(returns[0], returns[1], Advice.of(instance).evidence)
    simulation = Simulation(responses, list(_figures(responses, about, pairs)), verdict, about, pairs)
    if folder:
        simulation._write(folder)
    return simulation


def _usable_folder(folder: Path) -> Path:
    if folder.exists() and not folder.is_dir():
        raise UpslopeError(f"out must be a folder, and {folder} is a file.")
    return folder


def _as_trained(policy: Controller, about: Description) -> tuple[tuple[int, int], ...]:
    filters = policy.observations.layout.filters if isinstance(policy, Policy) else None
    reals = about.readings.reals
    return tuple((reals[found], reals[wanted]) for found, wanted in filters.tracked) if filters else ()


def _response(played: Trajectory, about: Description) -> Response:
    readings = np.array([about.readings.values(obs) for obs in played.observations])
    actions = np.array([about.actions.values(action) for action in played.actions])
    return Response(readings, actions, np.array(played.rewards), played.terminated)


def _figures(
    responses: dict[str, list[Response]], about: Description, pairs: tuple[tuple[int, int], ...]
) -> Iterator[Figure]:
    def rows(signal: Signal | None, by_controller: list[dict[str, float]]) -> Iterator[Figure]:
        for name in by_controller[0]:
            values = {controller: found[name] for controller, found in zip(responses, by_controller, strict=True)}
            yield Figure(name, signal.name if signal else "", _unit(name, signal, about) if signal else "", values)

    played = list(responses.values())
    yield from rows(None, [{"mean return": float(np.mean([one.rewards.sum() for one in all_]))} for all_ in played])
    terminated = [{"episodes terminated": float(sum(one.terminated for one in all_))} for all_ in played]
    if any(any(count.values()) for count in terminated):  # a short episode has a small integrated error
        yield from rows(None, terminated)
    for reading, wanted in pairs:
        yield from rows(
            about.readings[reading], [figures.of_loop(one, reading, wanted, about.dt or 1) for one in played]
        )
    set_points = [wanted for _, wanted in pairs]
    for action, signal in enumerate(about.actions):
        yield from rows(signal, [figures.of_actuator(one, action, set_points) for one in played])


def _unit(figure: str, signal: Signal, about: Description) -> str:
    time = "time" if about.dt else "steps"
    units = {
        "integrated error": signal.unit and f"{signal.unit} × {time}",
        "overshoot": "%",
        "settling time": "" if about.dt else time,
        "travel": f"{signal.unit} an episode".strip(),
        "travel at rest": f"{signal.unit} a step".strip(),
    }
    return units.get(figure, signal.unit)


def _bracketed(unit: str) -> str:
    return unit and f"[{unit}]"


def _cells(figure: Figure) -> list[str]:
    values = list(figure.values.values())
    if not figure.signal:
        return [return_text(value, max(values) - min(values)) for value in values]
    return ["-" if math.isnan(value) else "never" if math.isinf(value) else f"{value:.4g}" for value in values]


def _write_csv(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows(rows)
