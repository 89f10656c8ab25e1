"""A small network that does what the baseline does, so that a policy can start from it and yet stand alone.

First the baseline drives, with a dither that shows how it recovers (Laskey et al. 2017). Then the clone drives, close
beside it, and learns what the baseline would have done (Ross, Gordon and Bagnell 2011).
"""

import functools
import itertools
import math
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.checkup import hidden_state
from upslope.common.arrays import Array, NumpyArray, clip, scalar
from upslope.compiling import programs, streams
from upslope.compiling.streams import Purpose
from upslope.data.units.moments import Moments
from upslope.data.units.running import standardiser
from upslope.envs.adapters.python_env import StepReader
from upslope.errors import EnvError
from upslope.evaluation.episodes import plant_of
from upslope.evaluation.evaluation import cap_for
from upslope.nn import networks as nn
from upslope.nn.features import feature_layers, measurements
from upslope.nn.layers import Network, Standardise, forward
from upslope.nn.soap import Soap
from upslope.policy.controllers import legal_action
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.observations import Observations
from upslope.training.baseline.contest import Baseline
from upslope.training.memory import suited_to_finding

FEWEST_STEPS, USUAL_STEPS = 200, 12_000
FIRST_EPISODE = 1_000_000  # past any that is used for scoring
LONGEST_EPISODE = 2_000  # steps
# In half action ranges: the dither's deviation, which each episode draws, and the most that the clone may stray.
DITHER, LEASH = (0.005, 0.08), 0.2
DITHER_CORRELATION = 0.7
HIDDEN, UPDATES, BATCH, LEARNING_RATE = (32,), 1_500, 256, 0.01
SMALL_ERROR = 0.01  # of an action's deviation; larger errors count by their size, and not by its square


class Imitation(NamedTuple):
    clone: Network  # from an agent's observation to an action
    observations: Observations  # with the memory and the datum that the clone needs
    steps: int  # that it took
    found: hidden_state.HiddenState | None


class Episode(NamedTuple):
    frames: NumpyArray  # one more than there are steps
    applied: NumpyArray
    wanted: NumpyArray  # by the baseline


def imitate(
    baseline: Baseline,
    env: Any,
    codecs: tuple[Observations, Actions],
    seed: int,
    steps: int,
    seconds: float = math.inf,
    adapts_memory: bool = True,
) -> Imitation:
    """Takes `steps` steps of `env`, or about as many as fit in `seconds`. Asking for those repeats it exactly."""
    observations, actions = codecs
    teacher = _Teacher(baseline, env, StepReader(*codecs), seed)
    played = teacher.play(steps // 2, seconds=seconds / 2)
    half, found = sum(len(episode.applied) for episode in played), None
    if adapts_memory and observations.layout.filters:
        found = hidden_state.find(_as_steps(played, observations.layout))
        observations = suited_to_finding(observations, actions, found)
    layout, rng = observations.layout, streams.generator(seed, Purpose.WEIGHTS)
    student = _Student(layout, played, 2 * half, rng)
    for share in (half // 2, half - half // 2):
        played += teacher.play(share, layout, student.fitted(played))
    return Imitation(student.fitted(played), observations, 2 * half, found)


class _Teacher:
    def __init__(self, baseline: Baseline, env: Any, reader: StepReader, seed: int) -> None:
        self._baseline, self._plant, self._reader, self._seed = baseline, plant_of(env), reader, seed
        self._longest, self._numbers = min(cap_for(baseline, env), LONGEST_EPISODE), itertools.count()

    def play(
        self, steps: int, layout: ObservationLayout | None = None, clone: Network = (), seconds: float = math.inf
    ) -> list[Episode]:
        played: list[Episode] = []
        deadline, taken = time.perf_counter() + seconds, 0
        while taken < steps and (taken < FEWEST_STEPS // 2 or time.perf_counter() < deadline):
            try:
                played.append(self._episode(next(self._numbers), min(self._longest, steps - taken), layout, clone))
            except EnvError as error:
                raise EnvError(f"The environment, while the baseline was being imitated: {error}") from None
            taken += len(played[-1].applied)
        return played

    def _episode(self, number: int, cap: int, layout: ObservationLayout | None, clone: Network) -> Episode:
        plant, actions = self._plant, self._plant.actions
        rng = np.random.default_rng([self._seed, Purpose.ACTING, number])
        deviation = math.exp(rng.uniform(*np.log(DITHER))) * math.sqrt(1 - DITHER_CORRELATION**2)
        self._baseline.reset()
        plant.begin(self._seed, FIRST_EPISODE + number)
        frames = [self._reader.opening_frame(plant.obs)]
        applied: list[Array] = []
        wanted: list[Array] = []
        obs, dither, ended = layout.first(frames[0]) if layout else frames[0], np.zeros(actions.size), False
        while not ended and len(applied) < cap:
            when = f"at step {len(applied):,} of an episode"
            wanted.append(legal_action(self._baseline, "baseline", plant.obs, actions, None, when))
            dither = DITHER_CORRELATION * dither + deviation * rng.standard_normal(actions.size)
            action = clip(forward(clone, obs), wanted[-1] - LEASH, wanted[-1] + LEASH) if clone else wanted[-1]
            applied.append(clip(action + dither, -1, 1).astype(np.float32))
            ended = any(plant.advance(applied[-1])[1:3])
            frames.append(self._reader.frame(plant.obs))
            if layout:
                obs = layout.push(obs, applied[-1], frames[-1])
        return Episode(*map(np.array, (frames, applied, wanted)))


def _as_steps(played: list[Episode], layout: ObservationLayout) -> hidden_state.Steps:
    """The dither stands for the actions: it alone does not follow from the past."""
    parts = (
        (frames[:-1, : layout.reals], applied - wanted, frames[1:, : layout.reals], np.arange(len(applied)))
        for frames, applied, wanted in played
    )
    return hidden_state.Steps(*(np.concatenate(field)[:, None] for field in zip(*parts, strict=True)))


class _Student:
    """Its units are those of the first episodes that it is given."""

    def __init__(self, layout: ObservationLayout, played: list[Episode], room: int, rng: np.random.Generator) -> None:
        self._layout, self._room, self._rng = layout, room, rng
        self._seen = [_observed(episode, layout) for episode in played]
        readings = measurements(layout, np.concatenate(self._seen)).astype(float)
        moments = Moments(scalar(1), *(x.astype(np.float32) for x in (readings.mean(0), readings.var(0))))
        self._features = feature_layers(layout, (standardiser(moments, layout),))
        wanted = np.concatenate([episode.wanted for episode in played])
        spread = np.maximum(wanted.std(0), 0.01)
        self._to_action = Standardise(-wanted.mean(0) / spread, 1 / spread)
        self._network = nn.with_shortcut(HIDDEN, layout.feature_size, wanted.shape[1], rng)

    def fitted(self, played: list[Episode]) -> Network:
        self._seen += [_observed(episode, self._layout) for episode in played[len(self._seen) :]]
        x = forward(self._features, np.concatenate(self._seen))
        wanted = np.concatenate([episode.wanted for episode in played])
        # Padded to one size, so that every round shares one program.
        padded = (np.pad(rows, ((0, self._room - len(rows)), (0, 0))) for rows in (x, wanted))
        batches = self._rng.integers(len(x), size=(UPDATES, BATCH), dtype=np.int32)
        self._network = jax.device_get(_fit(Soap.of(self._network), self._to_action, *padded, batches))
        return (*self._features, *self._network, self._to_action)


def _observed(episode: Episode, layout: ObservationLayout) -> NumpyArray:
    """The agent's observation before each step."""
    steps = zip(episode.applied[:-1], episode.frames[1:-1], strict=True)
    first = layout.first(episode.frames[0])
    return np.array(list(itertools.accumulate(steps, lambda obs, step: layout.push(obs, *step), initial=first)))


@programs.jit(small=True)
def _fit(learner: Soap, to_action: Standardise, x: Array, wanted: Array, batches: Array) -> Network:
    def loss(rows: Array, network: Network) -> Array:
        action, target = to_action(forward(network, x[rows])), wanted[rows]
        # Where the baseline is at a limit, any action beyond that limit is as good.
        error = jnp.where((abs(target) >= 1) & (action * target > 1), 0, action - target) * to_action.spread[None]
        return jnp.sqrt(error**2 + SMALL_ERROR**2).mean()

    def improve(learner: Soap, rows: Array) -> tuple[Soap, Array]:
        return learner.minimise(functools.partial(loss, rows), LEARNING_RATE * (1 - learner.updates / UPDATES))

    return jax.lax.scan(improve, learner, batches)[0].network
