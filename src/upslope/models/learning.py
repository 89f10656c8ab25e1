"""From a log's stretches to a learnt plant: its memory, what is held out, its members, and how well they fit."""

import numpy as np

from upslope.agents.value_gradient.plant_model import PlantModel
from upslope.agents.value_gradient.svg import SVG
from upslope.common.arrays import Array, NumpyArray, scalar
from upslope.compiling import streams
from upslope.compiling.streams import Purpose
from upslope.data.hidden_state import sure_waits
from upslope.data.set_points import standing_still
from upslope.data.transition import Transition
from upslope.data.units.moments import Moments
from upslope.data.units.rewards import Rewards, RewardScale
from upslope.data.units.running import Units
from upslope.errors import UpslopeError
from upslope.models import ensemble, trips
from upslope.models.doubts import EXPERIMENT, doubts
from upslope.models.fit import Fit
from upslope.models.learnt import Findings, LearntPlant, Part, Steps
from upslope.models.log import Stretch
from upslope.models.tracking import HOLDS, Tracking
from upslope.nn.layers import Heads, forward
from upslope.policy.policy import Origin, Policy
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.memory import Filters
from upslope.spaces.observations import Observations
from upslope.training.baseline import imitation
from upslope.training.baseline.imitation import Episode

HELD_OUT = 5  # one part in so many
MEMBERS, JUDGES = 3, 3  # a policy trains on the first, and is scored on the others
LATER_LAGS = 12  # past actions that the model sees beyond a dead time
NEGLIGIBLE = 0.1  # a forecast's error, as a share of the change that it foretells
STARTS, LONGEST_FORECAST = 256, 100
# A policy is charged for going outside each reading's logged range. A tracked one's is widened by this share at each
# end. Any other's is narrowed, since the plant may trip just beyond it.
ROOM = 0.1
RARE = 0.002  # the share of rows at each end that count for no range


def learnt(name: str, stretches: list[Stretch], tracking: Tracking, seed: int) -> LearntPlant:
    actions, size, length = Actions(tracking.action_space), len(tracking.outputs), HOLDS * tracking.hold
    episodes = [_episode(stretch, actions) for stretch in stretches]
    filters = Filters(size, actions.limited, SVG.usual_lags, tracking.logged_pairs)
    remembered = [imitation.observed(episode, ObservationLayout(size, filters=filters)) for episode in episodes]
    controller, dithers = _controller(episodes, remembered, filters, tracking, seed)
    undithered = [one._replace(wanted=one.applied - dither) for one, dither in zip(episodes, dithers, strict=True)]
    found = imitation.finding(undithered, ObservationLayout(size))
    dead_time = found.dead_time if found else None
    waits = sure_waits(found, actions.size)
    layout = ObservationLayout(size, filters=filters._replace(lags=max(filters.lags, (dead_time or 0) + LATER_LAGS)))
    if layout.filters != filters:
        remembered = [imitation.observed(episode, layout) for episode in episodes]

    # Every row is kept, so that rows and steps have the same numbers. A stretch's last row begins no step.
    obs = np.concatenate(remembered)
    steps_before = np.concatenate([np.arange(len(episode.frames)) for episode in episodes])
    steps_left = np.concatenate([np.arange(len(episode.frames))[::-1] for episode in episodes])
    log, has_rewards = _rows(stretches, episodes, tracking), stretches[0].rewards is not None
    held_out = _held_out(steps_left, length)
    # A stretch's first changes come from actions that were not logged.
    rows = np.flatnonzero(~held_out & (steps_left > 0) & (steps_before >= min(int(waits.max()), length // 2)))
    units = _units(layout, obs[rows], log.rewards)
    lessons = Transition.zeros(len(rows), 1, layout, actions.size)._replace(
        obs=obs[rows],
        action=log.applied[rows],
        reward=log.rewards[rows],
        next_obs=obs[rows + 1],
        episode_step=np.zeros(len(rows), np.int32),
    )
    lessons = lessons.without("terminated", "truncated", "action_mask", "next_action_mask", "extras")
    lessons = lessons if has_rewards else lessons.without("reward")
    ahead = min(length, LONGEST_FORECAST)

    def own(model: PlantModel) -> NumpyArray:
        if not len(places := np.flatnonzero(model.responds(layout))):
            raise UpslopeError(f"No reading in {name} changes often enough to be modelled. {EXPERIMENT}")
        return places

    def forecast(model: PlantModel, allowed: NumpyArray) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
        """What was measured, what was foretold, and the step responses."""
        starts = _spread(_possible_starts(allowed, steps_left, ahead), STARTS)
        measured = np.asarray(log.frames)[starts[:, None] + np.arange(ahead)]
        return measured, *ensemble.forecasts(model, units, log, starts, obs[starts], ahead)

    def forecast_error(model: PlantModel) -> float:
        """A geometric mean, so that each reading and each number of steps ahead counts alike."""
        measured, foretold, _ = forecast(model, ~held_out)
        error, change = (abs(measured - guess).mean(0)[1:, own(model)] for guess in (foretold, measured[:, :1]))
        return float(np.exp(np.log(np.nan_to_num(error, nan=np.inf) + NEGLIGIBLE * change + 1e-30).mean()))

    rng = streams.generator(seed, Purpose.LEARNING)
    members = ensemble.fitted(units, lessons, waits, MEMBERS + JUDGES, forecast_error, rng)
    measured, foretold, responses = forecast(members, held_out)
    modelled = own(members)
    fit = Fit(
        name,
        readings=tuple(tracking.outputs[place] for place in modelled),
        actions=tracking.inputs,
        dt=tracking.dt,
        steps=int((steps_left > 0).sum()),
        dead_time=dead_time,
        measured=measured[..., modelled],
        foretold=foretold[..., modelled],
        step_responses=responses[..., modelled] / actions.half_ranges[:, None, None],
        trips=np.asarray(log.trips)[:, modelled],
        doubts=tuple(doubts(tracking, np.concatenate(dithers), responses)),
    )

    def part(which: slice, allowed: NumpyArray, run_in: int) -> Part:
        starts = _starts(allowed, steps_left, length)
        takes_over = np.roll(steps_left, 1)[starts] > 0
        return Part(ensemble.some_members(members, which), starts, obs[starts], run_in * takes_over.astype(np.int32))

    # A controller that takes over in mid-stretch has no memory yet, and the log's own controller had.
    judging = part(slice(MEMBERS, None), held_out, run_in=tracking.hold)
    covered = np.unique(judging.rows[:, None] + np.arange(length))
    # With drawn set points, the log's own errors say nothing of the task.
    logged_return = None if tracking.drawn else _logged_return(log, has_rewards, tracking, judging)
    findings = Findings(
        fit, controller, part(slice(MEMBERS), ~held_out, run_in=0), len(covered) // length, logged_return
    )
    return LearntPlant(tracking, units, log, judging, has_rewards, findings)


def _logged_return(log: Steps, has_rewards: bool, tracking: Tracking, part: Part) -> float:
    steps = np.arange(HOLDS * tracking.hold)
    rows = (part.rows[:, None] + steps)[steps >= part.run_in[:, None]]
    rewards = log.rewards[rows] if has_rewards else tracking.reward(log.frames[rows], log.frames[rows + 1])
    return float(np.sum(rewards, dtype=float) / len(part.rows))


def _episode(stretch: Stretch, actions: Actions) -> Episode:
    applied = np.clip((stretch.actions[:-1] - actions.centres) / actions.half_ranges, -1, 1).astype(np.float32)
    return Episode(stretch.readings.astype(np.float32), applied, applied)


def _rows(stretches: list[Stretch], episodes: list[Episode], tracking: Tracking) -> Steps:
    frames = np.concatenate([episode.frames for episode in episodes])
    applied = np.concatenate([np.pad(episode.applied, ((0, 1), (0, 0))) for episode in episodes])
    rewards = np.concatenate([np.zeros(len(one.actions)) if one.rewards is None else one.rewards for one in stretches])
    low, high = np.quantile(frames, [RARE, 1 - RARE], axis=0)
    tracked = np.isin(np.arange(len(low)), [found for found, _ in tracking.pairs])
    # A reading that hardly ever changes is never foretold, so any range will do that float32 keeps.
    room = np.where(high > low, ROOM * (high - low) * np.where(tracked, 1, -1), np.maximum(1, abs(high)))
    tripped = np.concatenate([one.trips for one in stretches])
    below, above = levels = trips.levels(frames, tripped, tracked | ~standing_still(frames[:-1], frames[1:]))
    lowest = np.maximum(low - room, below + ROOM * (high - low)).astype(np.float32)
    highest = np.minimum(high + room, above - ROOM * (high - low)).astype(np.float32)
    return Steps(frames, applied, rewards.astype(np.float32), lowest, highest, levels)


def _units(layout: ObservationLayout, obs: NumpyArray, rewards: Array) -> Units:
    mean = float(rewards.mean())
    typical = scalar(float(np.abs(rewards - mean).mean()) or 1)
    moments = Moments(scalar(1), scalar(mean), typical**2)
    return Units.of(layout, obs)._replace(rewards=Rewards(moments=moments), scale=RewardScale(unit=typical))


def _controller(
    episodes: list[Episode], obs: list[NumpyArray], filters: Filters, tracking: Tracking, seed: int
) -> tuple[Policy | None, list[NumpyArray]]:
    """A copy of the one that made the log, and what each episode's actions had beyond it."""
    layout = ObservationLayout(filters.readings, filters=filters)
    clone = imitation.clone_of(episodes, obs, layout, seed)
    dithers = [one.applied - np.clip(forward(clone, seen[:-1]), -1, 1) for one, seen in zip(episodes, obs, strict=True)]
    if tracking.drawn:  # which it never saw
        return None, dithers
    codecs = Observations(tracking.observation_space, filters=filters), Actions(tracking.action_space)
    return Policy(*codecs, Heads((), clone), Origin("the logged controller")), dithers


def _held_out(steps_left: NumpyArray, length: int) -> NumpyArray:
    """Every fifth piece of the log. A piece is a stretch, or as much of a long one as holds an episode or two."""
    has_room_before = np.roll(steps_left, length) == steps_left + length
    ends_piece = (steps_left % (2 * length + 1) == 0) & has_room_before
    piece = np.cumsum(np.r_[False, ends_piece[:-1]])
    return piece % HELD_OUT == min(HELD_OUT - 1, piece[-1] // 2)


def _possible_starts(allowed: NumpyArray, steps_left: NumpyArray, length: int) -> NumpyArray:
    """The rows from which so many steps lie in the same stretch, and are all allowed."""
    barred_before = np.r_[0, np.cumsum(~allowed)]
    rows = np.flatnonzero(steps_left >= length)
    rows = rows[barred_before[rows + length] == barred_before[rows]]
    if not len(rows):
        raise UpslopeError("The log is too broken up to hold any of it out. Record longer stretches, with no gaps.")
    return rows


def _starts(allowed: NumpyArray, steps_left: NumpyArray, length: int) -> NumpyArray:
    """Up to half begin a stretch: a plant that starts afresh may be further from its set point than ever again."""
    rows = _possible_starts(allowed, steps_left, length)
    firsts = rows[np.roll(steps_left, 1)[rows] == 0]
    count = min(STARTS // 2, STARTS * len(firsts) * length // int(allowed.sum()))
    return np.r_[_spread(firsts, count), _spread(rows, STARTS - count)]


def _spread(rows: NumpyArray, count: int) -> NumpyArray:
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)].astype(np.int32)
