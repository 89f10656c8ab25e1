"""`upslope.check`: take random actions in an environment, and report what would ruin training."""

import copy
import re
import statistics
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from upslope.agents import suited_agent
from upslope.envs.fleet import Fleet, InTurn, Lockstep
from upslope.envs.host import HostEnv, Reader
from upslope.envs.source import Source, is_compiled, is_vector, spaces_of
from upslope.envs.vector import Vector
from upslope.errors import EnvError
from upslope.parts import checks
from upslope.parts.actions import Actions
from upslope.parts.arrays import Array
from upslope.parts.observations import Observations, Part
from upslope.parts.spaces import at, limits
from upslope.training import recipes
from upslope.training.evaluation import EPISODE_CAP, time_limit

USUAL_STEPS, MOST_SECONDS = 1_000, 10.0
REPEATED_STEPS = 50  # to see whether a seed fixes them
WIDEST_ACTION, LOOSEST_LIMITS = 1e9, 1e6  # a range; and an observation's range over the one seen
FEWEST_LEVELS = 256  # that float32 must tell apart within the range of an observation
SLOW_STEP = 1e-3  # seconds; workers pay from about here
# Gymnasium's advice on matters that we report ourselves, or that upslope handles.
BESIDE_THE_POINT = "unwrapped version|symmetric and normalized|infinity|not within the observation space|image"


@dataclass
class Checkup:
    name: str
    observation_space: Any
    action_space: Any
    agent: str  # the one that `train` would choose
    steps: int = 0  # taken in each environment
    episodes: int = 0  # that ended
    step_seconds: float | None = None  # for each environment
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        lines = [f"Observations: {self.observation_space}", f"Actions:      {self.action_space}"]
        lines.append(f"Played:       {self.steps:,} random steps, in which {self.episodes:,} episodes ended")
        if self.step_seconds:
            lines.append(f"A step takes: {self.step_seconds * 1e6:,.1f} µs ({1 / self.step_seconds:,.0f} a second)")
        lines.append(f"Suited agent: {self.agent}")
        lines += [f"Warning: {text}" for text in self.warnings] + [f"Fault: {text}" for text in self.faults]
        count = f"{len(self.faults) or 'no'} fault{'' if len(self.faults) == 1 else 's'}"
        return "\n".join([*lines, f"Found {count} in {self.name}."])


def check(env: Any, *, env_args: Mapping[str, Any] | None = None, steps: int | None = None, seed: int = 0) -> Checkup:
    """Look for faults in an environment, time its step, and suggest an agent. It takes random legal actions.

    Without `steps` it takes 1,000, or up to 10,000 until an episode ends, and stops after 10 seconds.
    """
    steps, seed = checks.optional(checks.whole(1))("steps", steps), checks.whole(0, 2**30)("seed", seed)
    source = Source(env, env_args)
    with source.opened() as instance:
        seen, actions = _Seen(spaces_of(instance)[0]), Actions(spaces_of(instance)[1])
        agent = recipes.suited(source, None).get("agent") or suited_agent(seen, actions)
        report = Checkup(source.name, seen.space, actions.space, agent)
        _check_actions(report, actions)
        try:
            _examine(report, instance, seen, actions, steps, seed)
        except EnvError as error:
            report.faults.append(str(error))
    return report


def _examine(report: Checkup, env: Any, seen: "_Seen", actions: Actions, steps: int | None, seed: int) -> None:
    limit = time_limit(env)
    if compiled := is_compiled(env):
        from upslope.envs.to_gymnasium import GymnasiumEnv
        from upslope.training.compiled_evaluation import step_seconds

        report.step_seconds, env = step_seconds(env, seen, actions), GymnasiumEnv(env)
    fleet = Vector(env, Reader(seen, actions)) if is_vector(env) else InTurn([HostEnv(env, seen, actions)])
    deadline = time.monotonic() + MOST_SECONDS
    for _, ended, _ in _random_play(fleet, actions, seed):
        report.steps, report.episodes = report.steps + 1, report.episodes + int(ended.sum())
        enough = report.steps >= (USUAL_STEPS if report.episodes or limit else EPISODE_CAP)
        if report.steps == steps or (steps is None and (enough or time.monotonic() > deadline)):
            break
    if not (report.episodes or limit):
        report.warnings.append(
            f"No episode ended in {report.steps:,} steps, and no time limit is declared. Training may never see a "
            f"reset, and evaluation will stop at {EPISODE_CAP:,} steps. Add gymnasium.wrappers.TimeLimit."
        )
    seen.conclude(report, may_reuse=is_vector(env))  # a vector environment does so on request, with copy=False
    seconds = _check_seeds(report, fleet, actions, seed)
    if not compiled:
        report.step_seconds = seconds
        if seconds > SLOW_STEP and not is_vector(env):
            report.warnings.append("Steps are slow. workers=N (--workers N) runs N copies at once.")
    if not (compiled or is_vector(env)):
        _ask_gymnasium(report, env, Reader(seen, actions))


def _random_play(fleet: Fleet, actions: Actions, seed: int) -> Iterator[tuple[bytes, Array, float]]:
    """For each step, all that the environments showed and paid, which episodes ended, and the time it took."""
    rng, step = np.random.default_rng(0), 1
    try:
        row = Lockstep(fleet, actions, seed)
        while True:
            before, output = row.frames.tobytes(), rng.uniform(-1, 1, (fleet.count, actions.outputs))
            action, began = actions.choose(output.astype(np.float32), row.allowed), time.perf_counter()
            rewards, ended = row.step(action)
            seconds = time.perf_counter() - began
            yield before + row.frames.tobytes() + rewards.tobytes(), ended, seconds
            step += 1
    except EnvError as error:
        raise error.at(fleet.count, step) from None


def _check_actions(report: Checkup, actions: Actions) -> None:
    if unbounded := actions.unbounded():
        report.warnings.append(
            f"Action entry {unbounded[0]} lacks a limit, so it is explored on a scale of 1, and agents that "
            f"need limits will refuse it. Give the space the actuator's real low and high."
        )
    widths = np.concatenate([[0], *(2 * part.half_range for part in actions.ranges)])[1:]
    if widths.max(initial=0) > WIDEST_ACTION:
        report.faults.append(
            f"Action entry {widths.argmax()} has a range of {widths.max():.3g}, and agents explore all of it. "
            f"Give the space the actuator's real low and high."
        )


def _check_seeds(report: Checkup, fleet: Fleet, actions: Actions, seed: int) -> float:
    """Also returns the usual time of one environment's step."""
    length, times = min(REPEATED_STEPS, max(1, report.steps // 10)), list[float]()

    def played(seed: int) -> list[int]:
        steps = _random_play(fleet, actions, seed)
        shown, _, seconds = zip(*(next(steps) for _ in range(length)), strict=True)
        times.extend(seconds)
        return list(map(hash, shown))

    first, other, again = played(seed), played(seed + fleet.count), played(seed)
    if first != again:
        report.faults.append(
            "The same seed and actions gave different results, so no run can be repeated. Call "
            "super().reset(seed=seed), draw only from self.np_random, and clear all state in reset."
        )
    elif first == other:
        report.warnings.append(f"Two seeds gave the same {length} steps. Unless nothing is random, seeds are ignored.")
    return statistics.median(times) / fleet.count


class _Seen(Observations):
    """Notes the raw values of every Box on their way to being encoded, until `conclude`."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, 1)
        self._boxes = [_Range(part) for part in self.parts if part.counts is None]

    def encode(self, obs: Any) -> Array:
        frame = super().encode(obs)
        for box in self._boxes:
            box.add(at(obs, box.part.path))
        return frame

    def conclude(self, report: Checkup, may_reuse: bool) -> None:
        boxes, self._boxes = self._boxes, []
        for box in boxes:
            box.judge(report, may_reuse)


class _Range:
    """The least and greatest value seen in each entry of a Box."""

    def __init__(self, part: Part) -> None:
        self.part, self.least, self.most = part, np.full(part.size, np.inf), np.full(part.size, -np.inf)
        self._last: tuple[Any, Array] | None = None  # the last value, and a copy of it
        self._reused = False

    def add(self, value: Any) -> None:
        self._reused |= self._last is not None and not np.array_equal(*self._last)
        self._last = value, np.array(value)
        rows = self._last[1].reshape(-1, self.part.size).astype(float)
        self.least, self.most = np.minimum(self.least, rows.min(0)), np.maximum(self.most, rows.max(0))

    def judge(self, report: Checkup, may_reuse: bool) -> None:
        (low, high), least, most, name = limits(self.part.space), self.least, self.most, self.part.called()
        spread, rounding = most - least, np.spacing(np.maximum(abs(least), abs(most)).astype(np.float32))

        def first(wrong: Array) -> Iterator[tuple[str, str]]:
            for i in np.flatnonzero(wrong)[:1]:
                yield f"Entry {i} of {name} ran from {least[i]:.12g} to {most[i]:.12g}", f"{low[i]:g} to {high[i]:g}"

        if self._reused and not may_reuse:
            report.faults.append(
                f"The environment later overwrote the array that it returned as {name}. upslope copies it, but "
                f"wrappers and other code that keep it will not. Return a copy."
            )
        for ran, stated in first((least < low - rounding) | (most > high + rounding)):
            report.faults.append(f"{ran}, outside its space's {stated}.")
        for ran, _ in first((spread > 0) & (spread < FEWEST_LEVELS * rounding) & (abs(least) > 1e3 * spread)):
            if self._last and self._last[1].dtype.itemsize > 4:
                report.faults.append(f"{ran}, which float32 cannot resolve. Subtract the offset in the environment.")
        for ran, stated in first((spread > 0) & np.isfinite(high - low) & (high - low > LOOSEST_LIMITS * spread)):
            report.warnings.append(f"{ran}, but its space says {stated}. Tile coding would see only one value.")


class _Legal(gymnasium.Wrapper):
    """Gymnasium's checker knows nothing of action masks, so this swaps its actions for allowed ones."""

    def __init__(self, env: Any, reader: Reader) -> None:
        super().__init__(env)
        self._reader, self._allowed = reader, None
        self.action_space = copy.deepcopy(env.action_space)  # the checker seeds it

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._noting(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        if self._allowed is not None:
            actions = self._reader.actions
            action = actions.decode(actions.choose(np.zeros(actions.outputs, np.float32), self._allowed))
        return self._noting(self.env.step(action))

    def _noting(self, result: Any) -> Any:
        self._allowed = self._reader.allowed(result[-1], ended=True)
        return result


def _ask_gymnasium(report: Checkup, env: Any, reader: Reader) -> None:
    def plain(message: object) -> str:
        return "Gymnasium's checker: " + re.sub(r"\x1b\[\d+m|WARN: ", "", str(message))

    if not isinstance(env, gymnasium.Env):
        report.warnings.append("It is not a gymnasium.Env, so Gymnasium's checker and wrappers cannot take it.")
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            check_env(_Legal(env, reader), skip_render_check=True, skip_close_check=True)
        except Exception as error:
            report.faults.append(plain(str(error) or repr(error)))
    advice = dict.fromkeys(plain(warning.message) for warning in caught)
    report.warnings += [text for text in advice if not re.search(BESIDE_THE_POINT, text)]
