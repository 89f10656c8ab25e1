"""`upslope.simulate`."""

import csv
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upslope.common import checks
from upslope.envs.description import Advice, Description
from upslope.envs.loading import varying
from upslope.envs.loading.source import Source
from upslope.errors import UpslopeError
from upslope.evaluation import episodes as playing
from upslope.evaluation.evaluation import cap_for, source_for
from upslope.evaluation.verdict import Verdict
from upslope.policy.controllers import Controller
from upslope.policy.policy import Policy
from upslope.simulation import margins as margin_trials
from upslope.simulation import report
from upslope.simulation.figures import Response
from upslope.simulation.margins import Hindered, Margins
from upslope.simulation.simulation import Simulation
from upslope.simulation.sweeps import POINTS, Sweep
from upslope.simulation.table import Loops, Responses
from upslope.spaces.limits import Limits, check_limits
from upslope.spaces.signals import check_track
from upslope.storage.files import replacing
from upslope.storage.spreadsheet import as_text

REPORT_FILE, PICTURE_FILE, RESPONSES_FILE, FIGURES_FILE = FILES = (
    "report.html", "responses.png", "responses.csv", "figures.csv"
)  # fmt: skip
MOST_EPISODES = 10_000
MARGIN_EPISODES = 4  # at each gain and each delay


def simulate(
    policy: Controller,
    env: Any = None,
    *,
    baseline: Controller | None = None,
    track: Mapping[Any, Any] | None = None,
    limits: Mapping[Any, tuple[float | None, float | None]] | Sequence[str] | None = None,
    vary: Mapping[str, Any] | Sequence[str] | None = None,
    margins: bool | None = None,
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
        limits: As for `train`, to count their crossings. By default, as the policy was trained.
        vary: Maps arguments of the environment to a list of choices or a (low, high) range. Each is swept in turn.
        margins: Whether to add gain and dead time until the loop oscillates. By default, only with `vary`.
        episodes: How many each controller plays, and again at each value of a sweep.
        seed: Fixes the episodes.
        env_args: Keyword arguments for building the environment.
        max_steps: As for `evaluate`.
        out: A folder for an HTML report, a picture of the first episode, and the responses and the table as CSV files.
    """
    controllers = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
    episodes = checks.whole(1, MOST_EPISODES)("episodes", episodes)
    seed = checks.whole(0, 2**63 - 1)("seed", seed)
    max_steps = checks.optional(checks.whole(1))("max_steps", max_steps)
    tracked, varied = check_track("track", track), varying.parsed("vary", vary)
    limited = check_limits(
        "limits", policy.origin.env.get("limits") if limits is None and isinstance(policy, Policy) else limits
    )
    margins = checks.optional(checks.flag)("margins", margins)
    folder = None if out is None else _usable_folder(Path(out).expanduser())
    playing.require_controller(policy, "policy")
    source = source_for(policy, env, env_args)
    for one in varied:  # an argument that it does not take is refused before anything is played
        with source.with_args({one.name: one.values[0]}).opened():
            pass
    with source.opened() as instance:
        trial, about = _Trial(controllers, instance, seed, max_steps), Description.of(instance)
        pairs = about.readings.pairs(tracked) if tracked else _as_trained(policy, about)
        loops = Loops(about, pairs, Limits.of(limited, about.readings, about.actions))
        if margins and trial.plant.actions.choices:
            raise UpslopeError("margins needs continuous actions.")
        responses, evidence = trial.responses(episodes), Advice.of(instance).evidence
        tries_margins = margins or (margins is None and varied and not trial.plant.actions.choices)
        found = trial.margins(pairs) if tries_margins else {}
    sweeps = []
    for one in varied:
        values, swept = one.spread(POINTS), []
        for value in values:
            with source.with_args({one.name: value}).opened() as instance:
                swept.append(_Trial(controllers, instance, seed, max_steps).responses(episodes))
        sweeps.append(Sweep(one.name, values, swept, [*map(loops.figures, swept)]))
    verdict = None
    if baseline is not None:
        ours, theirs = (np.array([one.rewards.sum() for one in played]) for played in responses.values())
        verdict = Verdict.of(ours, theirs, evidence)
        if loops.limits.on_readings:
            first, second = (
                sum(int(loops.limits.crossed(one.readings).any(1).sum()) for one in played)
                for played in responses.values()
            )
            verdict = dataclasses.replace(verdict, crossings=(first, second))
    trained = _trained_ranges(policy, about)
    simulation = Simulation(responses, loops.figures(responses), verdict, sweeps, found, trained, loops)
    if folder:
        _write(simulation, folder, _about(policy, source, seed), source.name)
    return simulation


class _Trial:
    """Controllers on one open environment."""

    def __init__(self, controllers: dict[str, Controller], env: Any, seed: int, max_steps: int | None) -> None:
        for name, controller in controllers.items():
            playing.require_controller(controller, name, env)
        self._controllers, self._seed, self._about = controllers, seed, Description.of(env)
        self.plant, self._cap = playing.plant_of(env), max_steps or cap_for(controllers["policy"], env)

    def responses(self, episodes: int) -> Responses:
        found: Responses = {name: [] for name in self._controllers}
        for episode in range(episodes):
            for name, controller in self._controllers.items():
                found[name].append(self._response(controller, name, episode))
        return found

    def margins(self, pairs: tuple[tuple[int, int], ...]) -> dict[str, Margins]:
        def play(name: str, gain: float, delay: int) -> list[Response]:
            controller = self._controllers[name]
            controller = controller.trusting() if isinstance(controller, Policy) else controller
            hindered = Hindered(controller, self.plant.actions, gain, delay)
            return [self._response(hindered, name, episode) for episode in range(MARGIN_EPISODES)]

        return {name: margin_trials.of(functools.partial(play, name), pairs) for name in self._controllers}

    def _response(self, controller: Controller, name: str, episode: int) -> Response:
        played = playing.play(controller, name, self.plant, self._seed, episode, self._cap)
        readings = np.array([self._about.readings.values(obs) for obs in played.observations])
        actions = np.array([self._about.actions.values(action) for action in played.actions])
        return Response(readings, actions, np.array(played.rewards), played.terminated)


def _usable_folder(folder: Path) -> Path:
    if folder.exists() and not folder.is_dir():
        raise UpslopeError(f"out must be a folder, and {folder} is a file.")
    return folder


def _as_trained(policy: Controller, about: Description) -> tuple[tuple[int, int], ...]:
    filters = policy.observations.layout.filters if isinstance(policy, Policy) else None
    reals = about.readings.reals
    return tuple((reals[found], reals[wanted]) for found, wanted in filters.tracked) if filters else ()


def _trained_ranges(policy: Controller, about: Description) -> dict[str, tuple[float, float]]:
    """By this environment's names, which may not be those of training."""
    ranges = policy.trained_ranges.values() if isinstance(policy, Policy) else ()
    return dict(zip((signal.name for signal in about.readings if signal.real), ranges, strict=False))


def _about(policy: Controller, source: Source, seed: int) -> str:
    arguments = "".join(f", with {name}={value!r:.60}" for name, value in source.env_args.items())
    played = f"It was played on {source.name}{arguments}, from seed {seed}."
    if not isinstance(policy, Policy):
        return f"The policy is {getattr(policy, '__name__', type(policy).__name__)}. {played}"
    origin = policy.origin
    return f"The policy is {origin.agent}, after {origin.steps:,} steps on {origin.env.get('name')}. {played}"


def _write(simulation: Simulation, folder: Path, about: str, name: str) -> None:
    described = simulation.loops.about
    with replacing(folder / REPORT_FILE) as temporary:
        temporary.write_text(report.page(simulation, f"A controller for {name}", about), encoding="utf-8")
    with replacing(folder / PICTURE_FILE) as temporary:
        simulation.picture().savefig(temporary, format="png")
    signals = [signal.label for signal in (*described.readings, *described.actions)]
    header = ["controller", "episode", "time" if described.dt else "step", *signals, "reward"]
    _write_csv(folder / RESPONSES_FILE, header, _steps(simulation.responses, described))
    rows = ([*map(as_text, figure[:3]), *figure.values.values()] for figure in simulation.figures)
    _write_csv(folder / FIGURES_FILE, ["figure", "signal", "unit", *simulation.responses], rows)


def _steps(responses: Responses, about: Description) -> Iterator[list[Any]]:
    """An episode's last row has only its final readings."""
    for name, played in responses.items():
        for episode, one in enumerate(played):
            taken = [*np.column_stack([one.actions, one.rewards]).tolist(), [""] * (len(about.actions) + 1)]
            for step, (readings, rest) in enumerate(zip(one.readings.tolist(), taken, strict=True)):
                yield [name, episode, f"{step * (about.dt or 1):.12g}", *readings, *rest]


def _write_csv(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows(rows)
