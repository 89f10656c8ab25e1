"""The replay buffer, and n-step returns drawn from it.

It keeps the newest frame of each observation, and rebuilds the history from the rows before. Pixels are kept once, as
bytes: a step's next image is the following row's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common import machine
from upslope.common.arrays import Array, NumpyArray, Scalar, ceil_div
from upslope.data.hindsight import Hindsight
from upslope.data.priorities import Priorities
from upslope.data.transition import GAP, Transition
from upslope.data.units.rewards import RewardScale
from upslope.errors import UpslopeError
from upslope.nn import pytrees  # noqa: F401
from upslope.spaces.layout import ObservationLayout
from upslope.storage.names import stored_as

FINAL_IMAGE_BYTES = 2**24
FURTHEST_GOAL = 2**12  # steps ahead, in hindsight


class Batch(NamedTuple):
    """Samples whose learning target is `reward + discount * value(next_obs)`."""

    obs: Array
    action: Array
    reward: Array  # the discounted sum over up to n steps
    next_obs: Array  # where those steps ended
    discount: Array  # γ over those steps, or zero after termination
    weight: Array  # how much the sample counts in a loss
    next_action_mask: Array = np.zeros(0, bool)
    place: Array | None = None  # with prioritised replay, where the sample's priority lies
    priority: Array | None = None
    largest_error: Scalar = np.inf  # that a critic learns from in full
    largest_reward: Scalar = 0.0  # in size, but for those of blow-ups


@stored_as("frames", "finals", "final_number", "finals_written")
class Images(NamedTuple):
    """The image at a time limit has no row of its own, so a smaller ring keeps the latest of those."""

    frames: Array  # [rows, environments, pixels]
    finals: Array
    final_number: Array  # [rows, environments]: counts from 1, and is 0 where the step was not cut off
    finals_written: Array  # of shape [1], which lets runs side by side differ in it and still share their counters

    def add(self, rows: Array, frames: Array, next_frames: Array, cut_off: Array) -> Images:
        number = (self.finals_written[0] + jnp.cumsum(cut_off.ravel(), dtype=jnp.int32)) * cut_off.ravel()
        written, size = self.finals_written + cut_off.sum(dtype=jnp.int32), len(self.finals)
        where = jnp.where(number > jnp.maximum(written[0] - size, 0), (number - 1) % size, size)
        return Images(
            jnp.asarray(self.frames).at[rows].set(jnp.concatenate([frames, next_frames[-1:]]), unique_indices=True),
            jnp.asarray(self.finals).at[where].set(next_frames.reshape(len(where), -1), mode="drop"),
            jnp.asarray(self.final_number).at[rows[:-1]].set(number.reshape(cut_off.shape), unique_indices=True),
            written,
        )


@stored_as("rows", "written", "images", "priorities", "layout")
class Replay(NamedTuple):
    """A ring with the axes [rows, environments]. It has `layout.history` spare rows, for the frames around a sample."""

    rows: Transition  # without pixels
    written: Array  # rows ever written
    images: Images | None
    priorities: Priorities | None
    layout: ObservationLayout

    @classmethod
    def empty(
        cls, capacity: int, num_envs: int, layout: ObservationLayout, action_size: int, options: int = 0
    ) -> Replay:
        """With room for `capacity` steps of each environment."""
        layout = layout.without_filters  # their state cannot be rebuilt from a few rows, so each row keeps it
        length, plain = capacity + layout.history, ObservationLayout(reals=layout.frame_size - layout.pixels)

        def rows(length: int) -> Transition:
            zeros = Transition.zeros(length, num_envs, plain, action_size, options)
            zeros = zeros.without("action_mask", "extras")
            return zeros if plain.size else zeros.without("obs", "next_obs")

        needed = length * (sum(array.nbytes for array in jax.tree.leaves(rows(1))) + num_envs * layout.pixels)
        if needed > (memory := machine.memory()) / 2:
            raise UpslopeError(
                f"The replay buffer needs {needed / 1e9:,.1f} GB for {capacity * num_envs:,} steps, over half of "
                f"this machine's {memory / 1e9:,.1f} GB. Lower buffer_size."
            )
        images = None
        if layout.pixels:
            finals = min(capacity * num_envs, ceil_div(FINAL_IMAGE_BYTES, layout.pixels))
            images = Images(
                np.zeros((length, num_envs, layout.pixels), np.uint8),
                np.zeros((finals, layout.pixels), np.uint8),
                np.zeros((length, num_envs), np.int32),
                np.zeros(1, np.int32),
            )
        return cls(rows(length), np.zeros((), np.int32), images, None, layout)

    def prioritised(self, largest_capacity: int) -> Replay:
        length, num_envs = self.rows.reward.shape
        largest = (largest_capacity + self.layout.history) * num_envs
        return self._replace(priorities=Priorities.empty(length * num_envs, largest))

    def stretches(
        self, bits: Array, length: int, opening: NumpyArray | None = None, newest: Array | None = None
    ) -> Transition:
        """[length, samples] of successive steps, one sample for each random word. It needs a history of 1.

        Those that are flagged as `opening` go back to where their episode began. `newest` is the share of the steps
        to draw from, if not all.
        """
        size, num_envs = self.rows.reward.shape
        kept = jnp.minimum(self.written, size - 1)
        if newest is not None:
            kept = jnp.maximum((kept * newest).astype(jnp.int32), length)
        start, env = jnp.divmod(
            (bits % ((kept - length + 1) * num_envs).astype(jnp.uint32)).astype(jnp.int32), num_envs
        )
        if opening is not None:
            age = jnp.asarray(self.rows.episode_step)[(self.written - kept + start) % size, env]
            start = jnp.where(opening, jnp.maximum(start - jnp.maximum(age, 0), 0), start)
        rows = (self.written - kept + start[None] + np.arange(length, dtype=np.int32)[:, None]) % size
        return jax.tree.map(lambda x: jnp.asarray(x)[rows, env[None]], self.rows)

    def trimmed(self) -> Replay:
        """Of a buffer in NumPy, views of the rows that have been written."""
        rows, images = jax.tree.map(lambda x: x[: int(self.written)], self.rows), self.images
        if images:
            frames, numbers = (x[: int(self.written) + 1] for x in (images.frames, images.final_number))
            images = Images(frames, images.finals[: images.finals_written[0]], numbers, images.finals_written)
        return self._replace(rows=rows, images=images)

    def add(self, rollout: Transition) -> Replay:
        """With a rollout written over the oldest rows."""
        (length, num_envs), pixels = rollout.reward.shape, self.layout.pixels
        images, priorities = None, None
        ahead = (self.written + jnp.arange(length + self.layout.history, dtype=jnp.int32)) % len(self.rows.reward)
        frames, next_frames = self.layout.newest(rollout.obs), self.layout.newest(rollout.next_obs)
        plain = rollout._replace(obs=frames[..., pixels:], next_obs=next_frames[..., pixels:])
        rows = Transition._make(
            None if old is None else jnp.asarray(old).at[ahead[:length]].set(new, unique_indices=True)
            for old, new in zip(self.rows, plain, strict=True)
        )
        if self.images:
            seen, seen_next = (x[..., :pixels].astype(jnp.uint8) for x in (frames, next_frames))
            images = self.images.add(ahead[: length + 1], seen, seen_next, rollout.truncated & ~rollout.terminated)
        if self.priorities:  # the spare rows after the new ones can no longer be drawn
            places = ahead[:, None] * num_envs + jnp.arange(num_envs, dtype=jnp.int32)[None]
            fresh = jnp.pad(rollout.real * self.priorities.highest, ((0, self.layout.history), (0, 0)))
            priorities = self.priorities.set(places.ravel(), fresh.ravel())
        return Replay(rows, self.written + length, images, priorities, self.layout)

    def sample(
        self, bits: Array, n_step: int, discount: Scalar, scale: RewardScale, hindsight: Hindsight | None = None
    ) -> Batch:
        """One sample for each word of random `bits`. A window stops at its episode's end and at the newest row."""
        rows, (length, num_envs) = self.rows, self.rows.reward.shape
        place, priority = None, None
        if self.priorities:
            place, priority = self.priorities.draw((bits >> 8).astype(jnp.float32) * 2**-24)
            first, env = self.written - 1 - (self.written - 1 - place // num_envs) % length, place % num_envs
        else:
            filled = jnp.minimum(self.written, length - self.layout.history)
            drawn = (bits % (filled * num_envs).astype(jnp.uint32)).astype(jnp.int32)
            first, env = self.written - filled + drawn // num_envs, drawn % num_envs

        def reward_at(row: Array) -> Array:
            return scale.scaled(_at(rows.reward, row, env), _at(rows.terminated, row, env))

        last, reward, weight = first, reward_at(first), jnp.full(len(bits), discount, jnp.float32)
        for _ in range(n_step - 1):
            goes_on = (last + 1 < self.written) & (_at(rows.episode_step, last + 1, env) > 0)
            if hindsight:  # the steps that followed were taken for another goal
                goes_on &= ~hindsight.chosen
            last += goes_on
            reward += jnp.where(goes_on, weight * reward_at(last), 0)
            weight *= jnp.where(goes_on, discount, 1)
        next_obs, known = self._next_observations(last, env)
        terminated = _at(rows.terminated, last, env)
        obs = self._frames(first, env, self.layout.history).reshape(len(bits), -1)
        if hindsight:
            goals, chosen, along = hindsight
            later = first + (along * (self._steps_to_follow(first, env) + 1)).astype(jnp.int32)
            reached = goals.reached(self._next_observations(later, env)[0])
            goal = jnp.where(chosen[:, None], reached, next_obs[:, goals.desired])
            reward += goals.gain(next_obs, goal) / scale.unit
            obs, next_obs = jnp.where(chosen[:, None], goals.aimed_at(obs, goal), obs), goals.aimed_at(next_obs, goal)
        return Batch(
            obs=obs,
            action=_at(rows.action, first, env),
            reward=reward,
            next_obs=next_obs,
            discount=jnp.where(terminated, 0, weight),
            weight=((_at(rows.episode_step, first, env) != GAP) & (known | terminated)).astype(jnp.float32),
            next_action_mask=_at(rows.next_action_mask, last, env),
            place=place,
            priority=priority,
        )

    def _steps_to_follow(self, row: Array, env: Array) -> Array:
        """In the same episode, found by bisection."""

        def leap(power: Array, count: Array) -> Array:
            further = count + (FURTHEST_GOAL >> power)
            is_same = _at(self.rows.episode_step, row + further, env) == _at(self.rows.episode_step, row, env) + further
            return jnp.where(is_same & (row + further < self.written), further, count)

        return jax.lax.fori_loop(1, FURTHEST_GOAL.bit_length(), leap, jnp.zeros_like(row))

    def _frames(self, row: Array, env: Array, count: int) -> Array:
        """[samples, count, frame]: the frames up to `row`, with an episode's first standing in for any before it."""
        back: Array = np.arange(count - 1, -1, -1, dtype=np.int32)[None]
        if count > 1:
            back = jnp.minimum(back, jnp.maximum(_at(self.rows.episode_step, row, env), 0)[:, None])
        sources = [self.images.frames if self.images else None, self.rows.obs]
        return _joined([_at(x, row[:, None] - back, env[:, None]) for x in sources if x is not None])

    def _next_observations(self, row: Array, env: Array) -> tuple[Array, Array]:
        """Also whether each is known. An old final image is not, nor that of an episode which a resume abandoned."""
        parts: list[Array] = []
        known: Array = jnp.ones(len(row), bool)
        if images := self.images:
            number, size = _at(images.final_number, row, env), len(images.finals)
            cut_off = number > jnp.maximum(images.finals_written[0] - size, 0)
            parts = [jnp.where(cut_off[:, None], images.finals[(number - 1) % size], _at(images.frames, row + 1, env))]
            known = cut_off | (row + 1 == self.written) | (_at(self.rows.episode_step, row + 1, env) > 0)
        if self.rows.next_obs is not None:
            parts.append(_at(self.rows.next_obs, row, env))
        frames = _joined(parts)[:, None]
        if self.layout.history > 1:
            frames = jnp.concatenate([self._frames(row, env, self.layout.history - 1), frames], 1)
        return frames.reshape(len(row), -1), known


def _at(array: Array, row: Array, env: Array) -> Array:
    return jnp.asarray(array).at[row % len(array), env].get(mode="promise_in_bounds")


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else jnp.concatenate([part.astype(jnp.float32) for part in parts], -1)
