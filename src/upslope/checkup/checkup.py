"""`upslope.check`: take random actions in an environment, and report on it.

A fault is what would stop or spoil training. Anything else that is worth saying is a warning.
"""

import copy
import itertools
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from upslope.agents.choice import suited_agent
from upslope.checkup.readings import Readings
from upslope.common import checks
from upslope.common.arrays import Array, NumpyArray
from upslope.data import hidden_state
from upslope.envs.adapters.python_env import PythonEnv, StepReader, layers
from upslope.envs.loading.source import Source, is_compiled, is_vector, spaces_of
from upslope.envs.vector.autoreset import Autoreset
from upslope.envs.vector.base import SerialVectorEnv, VectorEnv
from upslope.envs.vector.from_gymnasium import GymnasiumVectorEnv
from upslope.errors import EnvError
from upslope.evaluation.evaluation import time_limit
from upslope.spaces.actions import Actions
from upslope.training.settings import recipes

USUAL_STEPS, MOST_STEPS = 1_000, 10_000
MOST_SECONDS = 10.0
REPEATED_STEPS = 50  # to see whether a seed fixes them
WIDEST_ACTION = 1e9  # a range
SLOW_STEP = 1e-3  # seconds; workers pay from about here
NORMALISERS = ("NormalizeObservation", "NormalizeReward")  # Gymnasium's wrappers, for one environment or a vector


class RandomStep(NamedTuple):
    """Of every environment."""

    frames: NumpyArray
    actions: Array
    next_frames: NumpyArray
    rewards: NumpyArray
    ended: NumpyArray
    seconds: float


@dataclass
class Checkup:
    name: str
    observation_space: Any
    action_space: Any
    agent: str  # the one that `train` would choose
    steps: int = 0  # taken in each environment
    episodes: int = 0  # that ended
    step_seconds: float | None = None  # for each environment
    hidden_state: str | None = None  # what was found, if one reading does not give the state
    dead_time: int | None = None  # in steps, if any was found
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
        if self.hidden_state:
            lines.append(f"Memory:       {self.hidden_state}. A policy for it needs memory.")
        lines += [f"Warning: {text}" for text in self.warnings] + [f"Fault: {text}" for text in self.faults]
        count = "1 fault" if len(self.faults) == 1 else f"{len(self.faults) or 'no'} faults"
        return "\n".join([*lines, f"Found {count} in {self.name}."])


def check(env: Any, *, env_args: Mapping[str, Any] | None = None, steps: int | None = None, seed: int = 0) -> Checkup:
    """Look for faults in an environment, time its step, and suggest an agent. It takes random legal actions.

    Without `steps` it takes 1,000, or up to 10,000 until an episode ends, and stops after 10 seconds.
    """
    steps = checks.optional(checks.whole(1))("steps", steps)
    seed = checks.whole(0, 2**30)("seed", seed)
    source = Source(env, env_args)
    with source.opened() as instance, _on_cpu(instance):
        observation_space, action_space = spaces_of(instance)
        readings = Readings(observation_space)
        actions = Actions(action_space)
        agent = recipes.suited(source, None).get("agent") or suited_agent(readings, actions)
        report = Checkup(source.name, readings.space, actions.space, agent)
        _check_actions(report, actions)
        try:
            _examine(report, instance, readings, actions, steps, seed)
        except EnvError as error:
            report.faults.append(str(error))
    return report


def _on_cpu(env: Any) -> AbstractContextManager[None]:
    if not is_compiled(env):  # checking it then needs no JAX
        return nullcontext()
    from upslope.compiling import device

    return device.on()


def _examine(report: Checkup, env: Any, readings: Readings, actions: Actions, steps: int | None, seed: int) -> None:
    limit = time_limit(env)
    if compiled := is_compiled(env):
        from upslope.envs.adapters.to_gymnasium import GymnasiumEnv
        from upslope.evaluation.compiled_evaluation import step_seconds

        report.step_seconds = step_seconds(env, readings, actions)
        env = GymnasiumEnv(env)
    vector_env = _as_vector(env, report, readings, actions)
    deadline = time.monotonic() + MOST_SECONDS
    first_steps: list[RandomStep] = []
    for step in _random_play(vector_env, actions, seed):
        if report.steps < hidden_state.STEPS and readings.layout.reals and not readings.layout.images:
            first_steps.append(step)
        report.steps += 1
        report.episodes += int(step.ended.sum())
        enough = report.steps >= (USUAL_STEPS if report.episodes or limit else MOST_STEPS)
        if report.steps == steps or (steps is None and (enough or time.monotonic() > deadline)):
            break
    if first_steps and (found := _hidden_state(first_steps, readings.layout.reals)):
        report.hidden_state, report.dead_time = str(found), found.dead_time or None
    if not (report.episodes or limit):
        report.warnings.append(
            f"No episode ended in {report.steps:,} steps, and no time limit is declared. If none ever ends, training "
            f"sees only one start, and evaluation has to cut episodes off: add gymnasium.wrappers.TimeLimit."
        )
    for box in readings.ranges:
        report.faults += box.faults()
        report.warnings += box.warnings(may_reuse=is_vector(env))  # a vector does so on request, with copy=False
    if not (is_vector(env) or isinstance(env, gymnasium.Env)):
        report.warnings.append("It is not a gymnasium.Env, so Gymnasium's wrappers cannot take it.")
    seconds = _check_seeds(report, env, vector_env, readings, actions, seed)
    if not compiled:
        report.step_seconds = seconds
        if seconds > SLOW_STEP and not is_vector(env):
            report.warnings.append("Steps are slow. workers=N (--workers N) runs N copies at once.")


def _hidden_state(played: list[RandomStep], reals: int) -> hidden_state.HiddenState | None:
    before, actions, after, _, ended, _ = map(np.array, zip(*played, strict=True))
    episode_step = np.zeros(ended.shape, int)
    for step in range(1, len(ended)):
        episode_step[step] = np.where(ended[step - 1], 0, episode_step[step - 1] + 1)
    episode_step[ended] = 0  # what such a step shows after it is of the next episode, so it is not to be used
    return hidden_state.find(hidden_state.Steps(before[..., :reals], actions, after[..., :reals], episode_step))


def _as_vector(env: Any, report: Checkup, readings: Readings, actions: Actions) -> VectorEnv:
    if is_vector(env):
        return GymnasiumVectorEnv(env, StepReader(readings, actions))
    if isinstance(env, gymnasium.Env):
        env = _HabitChecker(env, report)
    return SerialVectorEnv([PythonEnv(env, readings, actions)])


def _random_play(vector_env: VectorEnv, actions: Actions, seed: int) -> Iterator[RandomStep]:
    rng = np.random.default_rng(0)
    step = 1
    try:
        envs = Autoreset(vector_env, actions, seed)
        while True:
            output = rng.uniform(-1, 1, (vector_env.count, actions.outputs))
            action = actions.choose(output.astype(np.float32), envs.action_mask)
            before, began = envs.frames, time.perf_counter()
            rewards, ended = envs.step(action)
            yield RandomStep(before, action, envs.frames, rewards, ended, time.perf_counter() - began)
            step += 1
    except EnvError as error:
        raise error.at(vector_env.count, step) from None


def _check_actions(report: Checkup, actions: Actions) -> None:
    if unbounded := actions.unbounded():
        report.warnings.append(
            f"Action entry {unbounded[0]} lacks a limit, so it is explored on a scale of 1, and agents that "
            f"need limits will refuse it. Give the space the actuator's real low and high."
        )
    widths = 2 * actions.half_ranges
    if widths.max(initial=0) > WIDEST_ACTION:
        report.faults.append(
            f"Action entry {widths.argmax()} has a range of {widths.max():.3g}, and agents explore all of it. "
            f"Give the space the actuator's real low and high."
        )


def _check_seeds(
    report: Checkup, env: Any, vector_env: VectorEnv, readings: Readings, actions: Actions, seed: int
) -> float:
    """Also returns the usual time of one environment's step."""
    length = min(REPEATED_STEPS, max(1, report.steps // 10))
    times: list[float] = []

    def played(seed: int) -> tuple[bytes, bytes]:
        readings.digest()  # to start afresh
        steps = itertools.islice(_random_play(vector_env, actions, seed), length)
        *_, rewards, _, seconds = zip(*steps, strict=True)
        times.extend(seconds)
        return readings.digest(), np.array(rewards).tobytes()

    first, other, again = played(seed), played(seed + vector_env.count), played(seed)
    if names := [type(layer).__name__ for layer in layers(env) if type(layer).__name__ in NORMALISERS]:
        report.warnings.append(
            f"{names[0]} keeps running statistics, which no policy file or checkpoint holds, and which differ in the "
            f"copy that evaluates. upslope normalises by itself, so leave the wrapper out."
        )
    elif first != again:
        report.warnings.append(
            "The same seed and actions gave different results. It can be trained on, but no run can be repeated "
            "exactly. Hardware is like that. So is a simulator that keeps state through reset, or draws from "
            "anything but self.np_random after super().reset(seed=seed)."
        )
    elif first == other:
        report.warnings.append(
            f"Two seeds gave the same {length} steps. If nothing is meant to be random, all is well, though every "
            f"evaluation episode may be the same. Otherwise, reset is not using its seed."
        )
    return statistics.median(times) / vector_env.count


class _HabitChecker(gymnasium.Wrapper):
    """Warns, once each, of habits that upslope copes with and other code may not."""

    def __init__(self, env: Any, report: Checkup) -> None:
        super().__init__(env)
        self._warnings = report.warnings

    def reset(self, **options: Any) -> Any:
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        given = copy.deepcopy(action)
        result = self.env.step(action)
        if not data_equivalence(given, action, exact=True):
            self._warn("step changes its action in place. upslope gives it a copy, but other code may not.")
        if isinstance(result, tuple) and len(result) == 5 and not all(type(flag) is bool for flag in result[2:4]):
            self._warn(
                "terminated or truncated is not always a Python bool. upslope converts it, but other code may not."
            )
        return result

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)
