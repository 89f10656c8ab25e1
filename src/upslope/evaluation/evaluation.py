"""Scoring a policy on whole episodes, with no exploration."""

import functools
import math
import os
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.compiling import streams
from upslope.compiling.streams import Purpose
from upslope.envs.adapters.python_env import PythonEnv, StepReader, time_limits
from upslope.envs.loading.source import Source, is_compiled, is_vector
from upslope.envs.vector.autoreset import Autoreset
from upslope.envs.vector.from_gymnasium import GymnasiumVectorEnv
from upslope.errors import EnvError, UpslopeError
from upslope.evaluation.episodes import plant_of, play, require_controller
from upslope.policy.controllers import Controller
from upslope.policy.policy import Policy
from upslope.reports.numbers import return_text
from upslope.reports.video import checked_path, filming

EPISODE_CAP = 10_000  # steps, for an environment that declares no time limit, unless training saw long episodes
LARGEST_CAP = 2**31 - 1
CAP_KEY = "episode_cap"  # in a policy's `origin.env`
USUAL_FPS = 30  # for a video

type Episode = tuple[float, int, bool]
"""Its return and length, and whether it ended."""

type Rng = np.random.Generator | None
"""What a policy samples its choices with. With None it takes the likeliest."""

type OnPicture = Callable[[Any], None]
"""Called with each picture of the first episode."""


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns."""

    returns: NumpyArray  # undiscounted, one an episode
    lengths: NumpyArray
    capped: int  # episodes that had not ended when they were cut off

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        cut = f", {self.capped} cut off at {self.lengths.max():,} steps" if self.capped else ""
        return (
            f"<Evaluation: {return_text(self.mean, self.std)} ± {self.std:.3g} over {len(self.returns)} episodes{cut}>"
        )

    def cap_notice(self) -> str:
        return (
            f"{self.capped} of {len(self.returns)} evaluation episodes had not ended after the cap of "
            f"{self.lengths.max():,} steps, and were cut off there."
        )


def evaluate(
    policy: Controller,
    env: Any = None,
    episodes: int = 100,
    *,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    video: str | os.PathLike[str] | None = None,
    sample: bool = False,
) -> Evaluation:
    """The returns of `episodes` episodes. One seed gives every policy the same starts.

    In place of a policy, give any function from an observation to an action, such as a PID. If it has a `reset`, that
    is called before each episode.

    Without `env`, the policy's own environment is used if it has a registered id. An episode is cut off after
    `max_steps`; by default that is the environment's time limit or, if it declares none, twice the longest episode in
    the policy's training, and at least 10,000. `video` names a .gif or .mp4 file for the first episode. With `sample`,
    a stochastic policy draws its discrete choices, as it did in training.
    """
    require_controller(policy, "What evaluate scores")
    episodes = checks.whole(1, 1_000_000)("episodes", episodes)
    seed = checks.whole(0, 2**63 - 1)("seed", seed)
    max_steps = checks.optional(checks.whole(1))("max_steps", max_steps)
    path = None if video is None else checked_path(video)
    if checks.flag("sample", sample) and not (isinstance(policy, Policy) and policy.can_sample):
        kind = f"{policy.origin.agent} policy" if isinstance(policy, Policy) else "controller"
        raise UpslopeError(f"This {kind} has no probabilities of discrete actions to sample from.")
    source = source_for(policy, env, env_args)
    with ExitStack() as stack:
        instance = stack.enter_context((source if path is None else source.rendering()).opened())
        watch = None if path is None else stack.enter_context(filming(path, _frames_per_second(instance)))
        result = score(policy, instance, episodes, seed, max_steps, watch=watch, sample=sample)
    if result.capped and max_steps is None:
        warnings.warn(result.cap_notice(), stacklevel=2)
    return result


def source_for(policy: Controller, env: Any, env_args: Mapping[str, Any] | None) -> Source:
    if isinstance(policy, Policy):
        return Source.reopen(env, env_args, policy.origin.env)
    if env is None:
        raise UpslopeError("Only a trained policy knows its environment. For any other controller, give env.")
    return Source(env, env_args)


def _score_controller(
    controller: Controller,
    env: Any,
    episodes: int,
    seed: int,
    cap: int,
    watch: OnPicture | None,
    allowance: float,
    deadline: float,
) -> Evaluation:
    plant: Any = plant_of(env)

    def film() -> None:
        if watch:
            watch(env.render(plant.state) if is_compiled(env) else _rendered(env))

    played: list[Episode] = []
    while not played or (len(played) < episodes and allowance > 0 and time.monotonic() < deadline):
        one = play(controller, "controller", plant, seed, len(played), cap, None if played else film)
        allowance -= len(one.rewards)
        played.append((sum(one.rewards), len(one.rewards), one.ended))
    return _evaluation(played)


def _evaluation(played: list[Episode]) -> Evaluation:
    returns, lengths, ended = map(np.array, zip(*played, strict=True))
    return Evaluation(returns, lengths, int((~ended).sum()))


def score(
    policy: Controller,
    env: Any,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    allowance: float = math.inf,
    watch: OnPicture | None = None,
    seconds: float = math.inf,
    sample: bool = False,
) -> Evaluation:
    """Evaluate on an open environment. A Python one begins no new episode after `allowance` steps or `seconds`."""
    require_controller(policy, "policy", env)
    cap, deadline = max_steps or cap_for(policy, env), time.monotonic() + seconds
    if not isinstance(policy, Policy) or policy.is_correction:
        return _score_controller(policy, env, episodes, seed, cap, watch, allowance, deadline)
    if is_compiled(env):
        from upslope.evaluation import compiled_evaluation

        returns, lengths, ended = compiled_evaluation.play(policy, env, episodes, seed, cap, sample)
        if watch:
            for state in compiled_evaluation.first_episode(policy, env, seed, cap, sample):
                watch(env.render(state))
        return Evaluation(returns, lengths, int((~ended).sum()))
    play_next: Callable[..., list[Episode]]
    if is_vector(env):
        reader = StepReader(policy.observations, policy.actions)
        play_next = functools.partial(_play_side_by_side, GymnasiumVectorEnv(env, reader))
    else:
        play_next = functools.partial(_play, PythonEnv(env, policy.observations, policy.actions))
    played: list[Episode] = []
    while not played or (len(played) < episodes and allowance > 0 and time.monotonic() < deadline):
        start = streams.integer(seed, Purpose.EVALUATION, len(played))
        rng = np.random.default_rng([start, Purpose.ACTING]) if sample else None
        try:
            new = play_next(policy, rng, start, cap, None if played else watch)
        except EnvError as error:
            raise EnvError(f"The environment, in evaluation episode {len(played) + error.index + 1}: {error}") from None
        played += new
        allowance -= sum(length for _, length, _ in new)
    return _evaluation(played[:episodes])


def episode_cap(policy: Policy) -> int | None:
    """Steps enough for any episode like those of the policy's training. None if it saw none end."""
    return checks.optional(checks.whole(1, LARGEST_CAP))("The policy's episode cap", policy.origin.env.get(CAP_KEY))


def seems_endless(policy: Policy, env: Any) -> bool:
    return time_limit(env) is None and episode_cap(policy) is None


def cap_for(policy: Controller, env: Any) -> int:
    """The step at which an episode that has not ended is cut off."""
    limit = time_limit(env)
    usual = (episode_cap(policy) if isinstance(policy, Policy) else None) or EPISODE_CAP
    if limit and (is_compiled(env) or is_vector(env)):
        return limit
    return max(limit or 0, usual)  # a TimeLimit ends its own episodes, and a wrapper outside it may take more steps


def time_limit(env: Any) -> int | None:
    """The limit that an environment declares, if any."""
    if is_compiled(env):
        return env.max_episode_steps
    if is_vector(env):  # Gymnasium's native ones have this attribute, and `make_vec` gives the rest a spec
        spec = env.unwrapped.spec
        return getattr(env.unwrapped, "max_episode_steps", None if spec is None else spec.max_episode_steps)
    return next((limit._max_episode_steps for limit in time_limits(env)), None)


def _frames_per_second(env: Any) -> float:
    if is_compiled(env):
        return env.frames_per_second
    return getattr(env, "metadata", {}).get("render_fps") or USUAL_FPS


def _rendered(env: Any) -> Any:
    try:
        pictures = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        return None
    except gymnasium.error.DependencyNotInstalled as error:
        raise UpslopeError(f"Cannot draw the environment: {error}") from None
    return pictures[0] if is_vector(env) and pictures is not None else pictures


def _play(env: PythonEnv, policy: Policy, rng: Rng, seed: int, cap: int, watch: OnPicture | None) -> list[Episode]:
    layout = policy.observations.layout
    frame, action_mask = env.reset(seed)
    obs = layout.first(frame)
    total, length, ended = 0.0, 0, False
    while True:
        if watch:
            watch(_rendered(env.env))
        if ended or length == cap:
            return [(total, length, ended)]
        action = policy.choose(obs, action_mask, rng)
        frame, reward, terminated, truncated, action_mask = env.step(action)
        obs = layout.push(obs, action, frame)
        total += reward
        length += 1
        ended = terminated or truncated


def _play_side_by_side(
    vector_env: GymnasiumVectorEnv, policy: Policy, rng: Rng, seed: int, cap: int, watch: OnPicture | None
) -> list[Episode]:
    """One episode in each environment, so that short ones are not over-counted. Those that end play on, uncounted."""
    layout = policy.observations.layout
    envs = Autoreset(vector_env, policy.actions, seed)
    obs = layout.first(envs.frames)
    totals = np.zeros(vector_env.count)
    lengths = np.zeros(vector_env.count, int)
    ended = np.zeros(vector_env.count, bool)
    while not ended.all() and lengths.max() < cap:
        if watch and not ended[0]:
            watch(_rendered(vector_env.env))
        actions = policy.choose(obs, envs.action_mask, rng)
        rewards, just_ended = envs.step(actions)
        totals += np.where(ended, 0, rewards)
        lengths += ~ended
        ended |= just_ended
        obs = layout.push(obs, actions, envs.frames)
    return list(zip(totals, lengths, ended, strict=True))
