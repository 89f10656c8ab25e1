"""Scoring a policy on whole episodes, with no exploration."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from upslope.envs.fleet import joined_masks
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

EPISODE_CAP = 10_000  # steps, for an environment that declares no time limit

Episode = tuple[float, int, bool]
"""Its return and length, and whether it ended."""

Watch = Callable[[Any], None]
"""Called with a Python environment before each step."""


@dataclass(frozen=True)
class Evaluation:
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
) -> Evaluation:
    """The returns of `episodes` episodes. One seed gives every policy the same starts.

    Without `env`, the policy's own environment is used if it has a registered id. An episode is cut off after
    `max_steps`; by default that is the environment's time limit, or 10,000 if it declares none.
    """
    if not isinstance(policy, Policy):
        raise UpslopeError(f"evaluate needs a policy, such as run.policy or upslope.load(path), not {policy!r}.")
    episodes, seed = (
        checks.whole(1, 1_000_000)("episodes", episodes),
        checks.whole(0, 2**63 - 1)("seed", seed),
    )
    max_steps = checks.optional(checks.whole(1))("max_steps", max_steps)
    with Source.again(env, env_args, policy.origin.env).opened() as instance:
        result = score(policy, instance, episodes, seed, max_steps)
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
) -> Evaluation:
    """Evaluate on an open environment. A Python one begins no new episode once `allowance` steps are spent."""
    require_same(policy.observation_space, spaces_of(env)[0], "observation")
    require_same(policy.action_space, spaces_of(env)[1], "action")
    cap = max_steps or _time_limit(env) or EPISODE_CAP
    if is_compiled(env):
        from upslope.training import compiled_evaluation  # JAX is not needed to score on a Python environment

        returns, lengths, ended = compiled_evaluation.play(policy, env, episodes, seed, cap)
    elif is_vector(env):
        returns, lengths, ended = map(np.array, zip(*_play_side_by_side(policy, env, episodes, seed, cap), strict=True))
    else:
        host, played = HostEnv(env, policy.observations, policy.actions), []
        for episode in range(episodes):
            try:
                played.append(_play(policy, host, streams.integer(seed, Purpose.EVALUATION, episode), cap, watch))
            except EnvError as error:
                raise EnvError(f"The environment, in evaluation episode {episode + 1}: {error}") from None
            if (allowance := allowance - played[-1][1]) <= 0:
                break
        returns, lengths, ended = map(np.array, zip(*played, strict=True))
    return Evaluation(returns, lengths, int((~ended).sum()))


def _time_limit(env: Any) -> int | None:
    if is_compiled(env):
        return env.max_episode_steps
    return next((limit._max_episode_steps for limit in time_limits(env)), None)


def _act(policy: Policy, obs: Array, allowed: Array | None) -> Array:
    return policy.actions.choose(forward(policy.network, obs), allowed)


def _play(policy: Policy, env: HostEnv, seed: int, cap: int, watch: Watch | None) -> Episode:
    form, (frame, allowed), total = policy.observations.form, env.reset(seed), 0.0
    obs = form.first(frame)
    for length in range(1, cap + 1):
        if watch:
            watch(env.env)
        frame, reward, terminated, truncated, allowed = env.step(_act(policy, obs, allowed))
        obs, total = form.push(obs, frame), total + reward
        if terminated or truncated:
            return total, length, True
    return total, cap, False


def _play_side_by_side(policy: Policy, env: Any, episodes: int, seed: int, cap: int) -> list[Episode]:
    """Rounds of one episode in each of a vector's environments, so that short episodes are not over-counted."""
    form, count, played = policy.observations.form, env.num_envs, list[Episode]()
    fleet = Vector(env, Reader(policy.observations, policy.actions), None)
    while len(played) < episodes:
        seeds = dict.fromkeys(range(count), streams.integer(seed, Purpose.EVALUATION, len(played)))
        frames, masks = zip(*fleet.reset({**seeds}), strict=True)  # type: ignore[misc]
        obs, allowed = form.first(np.array(frames)), joined_masks(masks, policy.actions)
        totals, lengths, ended = np.zeros(count), np.zeros(count, int), np.zeros(count, bool)
        while not ended.all() and lengths.max() < cap:
            frame, reward, terminated, truncated, allowed = fleet.step(_act(policy, obs, allowed))
            obs, over = form.push(obs, np.reshape(frame, (count, -1))), np.reshape(terminated | truncated, count)
            totals, lengths, ended = totals + np.where(ended, 0, reward), lengths + ~ended, ended | over
            if over.any() and not ended.all():  # those that are done play on, uncounted, and within their masks
                for i, opening in zip(
                    np.flatnonzero(over), fleet.reset(dict.fromkeys(np.flatnonzero(over))), strict=True
                ):
                    if opening and opening[1] is not None:
                        allowed = np.ones((count, policy.actions.options), bool) if allowed is None else allowed
                        allowed[i] = opening[1]
        played += zip(totals, lengths, ended, strict=True)
    return played[:episodes]
