"""A small network that does what the baseline does, so that a policy can start from it and yet stand alone.

The baseline drives throughout, with a small dither that shows how it recovers (Laskey et al. 2017). Letting the clone
drive in its place would teach worse: the baseline's integral would wind up against it.
"""

import functools
import itertools
import math
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, NumpyArray, clip, scalar
from upslope.compiling import programs, streams
from upslope.compiling.streams import Purpose
from upslope.data import hidden_state
from upslope.data.units.running import Units
from upslope.envs.adapters.python_env import StepReader
from upslope.errors import EnvError
from upslope.evaluation.episodes import Plant, plant_of
from upslope.evaluation.evaluation import cap_for
from upslope.nn import networks as nn
from upslope.nn.layers import Network, Standardise, forward
from upslope.nn.soap import Soap
from upslope.policy.controllers import legal_action
from upslope.spaces.layout import ObservationLayout
from upslope.training.baseline.contest import Baseline

FEWEST_STEPS, USUAL_STEPS = 200, 12_000
FIRST_EPISODE = 1_000_000  # past any that is used for scoring
LONGEST_EPISODE = 2_000  # steps
DITHER = (0.003, 0.05)  # the range of its deviation, which each episode draws, in half action ranges
DITHER_CORRELATION = 0.7
HIDDEN, UPDATES, BATCH, LEARNING_RATE = (32,), 3_000, 256, 0.01
# Over the number of steps, the price of each input or unit that the copy uses. A controller reads few of its inputs,
# and a copy that leans on the others fails once the policy has improved enough to change them.
SPARSITY = 2.0
SMALL_ERROR = 0.01  # of an action's deviation; larger errors count by their size, and not by its square


class Episode(NamedTuple):
    frames: NumpyArray  # one more than there are steps
    applied: NumpyArray
    wanted: NumpyArray  # by the baseline


class Bounding(NamedTuple):
    """What the baseline keeps to as well."""

    rate_limit: Array | None
    bounds: Array | None

    def __call__(self, action: Array, last: Any) -> Array:
        if self.rate_limit is not None:
            action = clip(action, last - self.rate_limit, last + self.rate_limit)
        low, high = (-1.0, 1.0) if self.bounds is None else self.bounds
        return clip(action, low, high).astype(np.float32)


def demonstrations(
    baseline: Baseline, env: Any, reader: StepReader, seed: int, steps: int, seconds: float, bounding: Bounding
) -> list[Episode]:
    """So many steps of `env`, or as many as fit in `seconds`. Asking for the steps that were taken repeats them."""
    plant, longest = plant_of(env), min(cap_for(baseline, env), LONGEST_EPISODE)
    episode = functools.partial(_episode, baseline, plant, reader, seed, bounding)
    played = [episode(0, min(longest, steps))]  # which may have to compile
    deadline, taken = time.perf_counter() + seconds, len(played[0].applied)
    while taken < steps and (taken < FEWEST_STEPS or time.perf_counter() < deadline):
        played.append(episode(len(played), min(longest, steps - taken)))
        taken += len(played[-1].applied)
    return played


def _episode(
    baseline: Baseline, plant: Plant, reader: StepReader, seed: int, bounding: Bounding, number: int, cap: int
) -> Episode:
    rng = np.random.default_rng([seed, Purpose.ACTING, number])
    deviation = math.exp(rng.uniform(*np.log(DITHER))) * math.sqrt(1 - DITHER_CORRELATION**2)
    applied: list[Array] = []
    wanted: list[Array] = []
    dither, ended = np.zeros(plant.actions.size), False
    baseline.reset()
    try:
        plant.begin(seed, FIRST_EPISODE + number)
        frames = [reader.opening_frame(plant.obs)]
        while not ended and len(applied) < cap:
            when = f"at step {len(applied):,} of an episode"
            wanted.append(legal_action(baseline, "baseline", plant.obs, plant.actions, None, when))
            dither = DITHER_CORRELATION * dither + deviation * rng.standard_normal(len(dither))
            applied.append(bounding(wanted[-1] + dither, applied[-1] if applied else 0))
            ended = any(plant.advance(applied[-1])[1:3])
            frames.append(reader.frame(plant.obs))
    except EnvError as error:
        raise EnvError(f"The environment, while the baseline was being copied: {error}") from None
    return Episode(*map(np.array, (frames, applied, wanted)))


def finding(played: list[Episode], layout: ObservationLayout) -> hidden_state.HiddenState | None:
    """The dither stands for the actions: it alone does not follow from the past."""
    parts = (
        (frames[:-1, : layout.reals], applied - wanted, frames[1:, : layout.reals], np.arange(len(applied)))
        for frames, applied, wanted in played
    )
    return hidden_state.find(
        hidden_state.Steps(*(np.concatenate(field)[:, None] for field in zip(*parts, strict=True)))
    )


def clone_of(played: list[Episode], seen: list[NumpyArray], layout: ObservationLayout, seed: int) -> Network:
    """From an agent's observation to the baseline's action. `seen` is what is `observed` in each episode."""
    rng = streams.generator(seed, Purpose.WEIGHTS)
    obs = np.concatenate([episode[:-1] for episode in seen])
    wanted = np.concatenate([episode.wanted for episode in played])
    features = Units.of(layout, obs).features()
    spread = np.maximum(wanted.std(0), 0.01)
    to_action = Standardise(-wanted.mean(0) / spread, 1 / spread)
    learner = Soap.of(nn.with_shortcut(HIDDEN, layout.feature_size, wanted.shape[1], rng))
    batches = rng.integers(len(obs), size=(UPDATES, BATCH), dtype=np.int32)
    # Padded, so that a run with another number of steps can use the same program.
    padded = (np.pad(rows, ((0, -len(rows) % USUAL_STEPS), (0, 0))) for rows in (forward(features, obs), wanted))
    return (
        *features,
        *jax.device_get(_fit(learner, to_action, *padded, batches, scalar(SPARSITY / len(obs)))),
        to_action,
    )


def observed(episode: Episode, layout: ObservationLayout) -> NumpyArray:
    """The agent's observation at each frame."""
    steps = zip(episode.applied, episode.frames[1:], strict=True)
    first = layout.first(episode.frames[0])
    return np.array(list(itertools.accumulate(steps, lambda obs, step: layout.push(obs, *step), initial=first)))


@programs.jit(small=True)
def _fit(learner: Soap, to_action: Standardise, x: Array, wanted: Array, batches: Array, price: Array) -> Network:
    def loss(rows: Array, network: Network) -> Array:
        action, target = to_action(forward(network, x[rows])), wanted[rows]
        # Where the baseline is at a limit, any action beyond that limit is as good.
        error = jnp.where((abs(target) >= 1) & (action * target > 1), 0, action - target) * to_action.spread[None]
        first, *_, last = network
        used = nn.group_lasso(first.weight) + nn.group_lasso(last.weight)
        return jnp.sqrt(error**2 + SMALL_ERROR**2).mean() + price * used

    def improve(learner: Soap, rows: Array) -> tuple[Soap, Array]:
        return learner.minimise(functools.partial(loss, rows), LEARNING_RATE * (1 - learner.updates / len(batches)))

    return jax.lax.scan(improve, learner, batches)[0].network
