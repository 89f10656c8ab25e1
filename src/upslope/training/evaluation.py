"""Scoring a policy on whole episodes, with no exploration."""

import functools
import math
import os
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from upslope.envs.fleet import Lockstep
from upslope.envs.host import HostEnv, Reader, time_limits
from upslope.envs.source import Source, is_compiled, is_vector, spaces_of
from upslope.envs.vector import Vector
from upslope.errors import EnvError, UpslopeError
from upslope.parts import checks
from upslope.parts.arrays import Array
from upslope.parts.layers import forward
from upslope.parts.spaces import require_same
from upslope.policy.policy import Policy
from upslope.training import streams
from upslope.training.streams import Purpose
from upslope.training.video import checked_path, filming

EPISODE_CAP = 10_000  # steps, for an environment that declares no time limit
USUAL_PICTURE_RATE = 30  # a second

Episode = tuple[float, int, bool]
"""Its return and length, and whether it ended."""

Watch = Callable[[Any], None]
"""Called with each picture of the first episode."""


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns."""

    returns: Array  # undiscounted, one an episode
    lengths: Array
    capped: int  # episodes that had not ended when they were cut off

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"<Evaluation: {self.mean:.6g} ± {self.std:.3g} over {len(self.returns)} episodes>"

    def cap_notice(self) -> str:
        return (
            f"{self.capped} of {len(self.returns)} evaluation episodes had not ended after the cap of "
            f"{self.lengths.max():,} steps, and were cut off there."
        )


def evaluate(
    policy: Policy,
    env: Any = None,
    episodes: int = 100,
    *,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """The returns of `episodes` episodes. One seed gives every policy the same starts.

    Without `env`, the policy's own environment is used if it has a registered id. An episode is cut off after
    `max_steps`; by default that is the environment's time limit, or 10,000 if it declares none. `video` names a .gif
    or .mp4 file for the first episode.
    """
    if not isinstance(policy, Policy):
        raise UpslopeError(f"evaluate needs a policy, such as run.policy or upslope.load(path), not {policy!r}.")
    episodes, seed = checks.whole(1, 1_000_000)("episodes", episodes), checks.whole(0, 2**63 - 1)("seed", seed)
    max_steps = checks.optional(checks.whole(1))("max_steps", max_steps)
    path = None if video is None else checked_path(video)
    source = Source.again(env, env_args, policy.origin.env)
    with (
        (source.rendering() if path else source).opened() as instance,
        filming(path, _picture_rate(instance)) if path else nullcontext() as watch,
    ):
        result = score(policy, instance, episodes, seed, max_steps, watch=watch)
    if result.capped and max_steps is None:
        warnings.warn(result.cap_notice(), stacklevel=2)
    return result


def score(
    policy: Policy,
    env: Any,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    allowance: float = math.inf,
    watch: Watch | None = None,
    seconds: float = math.inf,
) -> Evaluation:
    """Evaluate on an open environment. A Python one begins no new episode after `allowance` steps or `seconds`."""
    require_same(policy.observation_space, spaces_of(env)[0], "observation")
    require_same(policy.action_space, spaces_of(env)[1], "action")
    cap = max_steps or time_limit(env) or EPISODE_CAP
    if is_compiled(env):
        from upslope.training import compiled_evaluation  # JAX is not needed to score on a Python environment

        returns, lengths, ended = compiled_evaluation.play(policy, env, episodes, seed, cap)
        if watch:
            for state in compiled_evaluation.first_episode(policy, env, seed, cap):
                watch(env.render(state))
        return Evaluation(returns, lengths, int((~ended).sum()))
    codecs, played, deadline = (policy.observations, policy.actions), list[Episode](), time.monotonic() + seconds
    play: Callable[..., list[Episode]] = (
        functools.partial(_play_side_by_side, Vector(env, Reader(*codecs)))
        if is_vector(env)
        else functools.partial(_play, HostEnv(env, *codecs))
    )
    while not played or (len(played) < episodes and allowance > 0 and time.monotonic() < deadline):
        start = streams.integer(seed, Purpose.EVALUATION, len(played))
        try:
            new = play(policy, start, cap, None if played else watch)
        except EnvError as error:
            raise EnvError(f"The environment, in evaluation episode {len(played) + error.index + 1}: {error}") from None
        played += new
        allowance -= sum(length for _, length, _ in new)
    returns, lengths, ended = map(np.array, zip(*played[:episodes], strict=True))
    return Evaluation(returns, lengths, int((~ended).sum()))


def time_limit(env: Any) -> int | None:
    """The limit that an environment declares, if any."""
    if is_compiled(env):
        return env.max_episode_steps
    if is_vector(env):  # Gymnasium's native ones have this attribute, and `make_vec` gives the rest a spec
        spec = env.unwrapped.spec
        return getattr(env.unwrapped, "max_episode_steps", spec and spec.max_episode_steps)
    return next((limit._max_episode_steps for limit in time_limits(env)), None)


def _picture_rate(env: Any) -> float:
    if is_compiled(env):
        return env.frames_per_second
    return getattr(env, "metadata", {}).get("render_fps") or USUAL_PICTURE_RATE


def _rendered(env: Any) -> Any:
    try:
        pictures = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        return None
    except gymnasium.error.DependencyNotInstalled as error:
        raise UpslopeError(f"Cannot draw the environment: {error}") from None
    return pictures[0] if is_vector(env) and pictures is not None else pictures


def _act(policy: Policy, obs: Array, allowed: Array | None) -> Array:
    return policy.actions.choose(forward(policy.network, obs), allowed)


def _play(env: HostEnv, policy: Policy, seed: int, cap: int, watch: Watch | None) -> list[Episode]:
    form, (frame, allowed) = policy.observations.form, env.reset(seed)
    obs, total, length, ended = form.first(frame), 0.0, 0, False
    while True:
        if watch:
            watch(_rendered(env.env))
        if ended or length == cap:
            return [(total, length, ended)]
        frame, reward, terminated, truncated, allowed = env.step(_act(policy, obs, allowed))
        obs, total, length, ended = form.push(obs, frame), total + reward, length + 1, terminated or truncated


def _play_side_by_side(fleet: Vector, policy: Policy, seed: int, cap: int, watch: Watch | None) -> list[Episode]:
    """One episode in each environment, so that short ones are not over-counted. Those that end play on, uncounted."""
    form, count, row = policy.observations.form, fleet.count, Lockstep(fleet, policy.actions, seed)
    obs = form.first(row.frames)
    totals, lengths, ended = np.zeros(count), np.zeros(count, int), np.zeros(count, bool)
    while not ended.all() and lengths.max() < cap:
        if watch and not ended[0]:
            watch(_rendered(fleet.env))
        rewards, over = row.step(_act(policy, obs, row.allowed))
        totals, lengths, ended = totals + np.where(ended, 0, rewards), lengths + ~ended, ended | over
        obs = form.push(obs, row.frames)
    return list(zip(totals, lengths, ended, strict=True))
