"""A look at a plant before its run begins, for the `track` that its user might have given, or for a dead time."""

import functools
import math
import time
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.compiling.streams import Purpose
from upslope.data import hidden_state, set_points
from upslope.envs.loading.source import spaces_of
from upslope.errors import EnvError
from upslope.evaluation.episodes import Plant, plant_of
from upslope.spaces.memory import MOST_TRACKED
from upslope.spaces.signals import Signals

STEPS, LONGEST_EPISODE = 2_048, 256  # steps; short episodes show more set points
FIRST_EPISODE = 2_000_000  # past any that is used for scoring or imitation


class Steps(NamedTuple):
    before: NumpyArray
    actions: NumpyArray
    after: NumpyArray
    episode_step: NumpyArray
    rewards: NumpyArray
    goes_on: NumpyArray  # did not terminate


class Finding(NamedTuple):
    track: dict[int, int]
    dead_time: int = 0  # of a plant with no set point, if a quadratic cost holds it steady


def look(env: Any, seed: int, seconds: float) -> Finding:
    """Nothing for a fully measured plant, whose policy needs no memory. All readings must be real numbers."""
    episode = functools.partial(_episode, plant_of(env), Signals.of(spaces_of(env)[0], "observation"), seed)
    played = [episode(0, 1, math.inf)]  # which may have to compile
    deadline = time.perf_counter() + seconds

    def first(count: int) -> Steps:
        while (left := count - sum(len(one.rewards) for one in played)) > 0 and time.perf_counter() < deadline:
            played.append(episode(len(played), min(left, LONGEST_EPISODE), deadline))
        return Steps(*map(np.concatenate, zip(*played, strict=True)))

    def hidden(seen: Steps) -> hidden_state.HiddenState | None:
        return hidden_state.find(hidden_state.Steps(*(field[:, None] for field in seen[:4])))

    def paid(seen: Steps) -> list[NumpyArray]:
        """A crash may pay anything, so it is left out."""
        return [x[seen.goes_on] for x in (seen.before, seen.actions, seen.after, seen.rewards)]

    seen = first(hidden_state.STEPS)
    # Under gusts, a regulator's dead time may take more steps to show.
    is_regulator = not set_points.standing_still(seen.before, seen.after).any() and set_points.is_quadratic(*paid(seen))
    if not ((early := hidden(seen)) or is_regulator):
        return Finding({})
    seen = first(STEPS)
    if not (found := hidden(seen) or early):
        return Finding({})
    if 0 < len(track := set_points.find(*paid(seen))) <= MOST_TRACKED:
        return Finding(track)
    return Finding({}, found.dead_time if set_points.is_quadratic(*paid(seen)) else 0)


def _episode(plant: Plant, signals: Signals, seed: int, number: int, cap: int, deadline: float) -> Steps:
    rng = np.random.default_rng([seed, Purpose.ACTING, FIRST_EPISODE + number])
    actions = rng.uniform(-1, 1, (cap, plant.actions.size)).astype(np.float32)
    rewards, goes_on = [], []
    try:
        plant.begin(seed, FIRST_EPISODE + number)
        seen = [plant.obs]
        for action in actions:
            reward, terminated, truncated, _ = plant.advance(action)
            seen.append(plant.obs)
            rewards.append(reward)
            goes_on.append(not terminated)
            if terminated or truncated or time.perf_counter() > deadline:
                break
    except EnvError as error:
        raise EnvError(f"The environment, in a trial before training: {error}") from None
    readings, count = np.array([signals.values(obs) for obs in seen]), len(rewards)
    return Steps(readings[:-1], actions[:count], readings[1:], np.arange(count), np.array(rewards), np.array(goes_on))
