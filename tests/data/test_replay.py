import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import upslope
from upslope.data import replay as replay_module
from upslope.data.priorities import Priorities
from upslope.data.replay import Replay
from upslope.data.transition import Transition
from upslope.data.units.rewards import RewardScale
from upslope.spaces.layout import ObservationLayout

sample = jax.jit(functools.partial(Replay.sample, scale=RewardScale()), static_argnums=2)
BITS = np.random.default_rng(0).integers(2**32, size=200, dtype=np.uint32)
add = jax.jit(Replay.add)


def filled(capacity, rewards, ages, terminated):
    """A buffer whose observation is the step's number."""
    replay = Replay.empty(capacity, 1, ObservationLayout(1), 1)
    for t, row in enumerate(zip(rewards, ages, terminated, strict=True)):
        step = Transition.zeros(1, 1, ObservationLayout(1), 1)
        step.obs[:], step.next_obs[:] = t, t + 1
        step.reward[:], step.episode_step[:], step.terminated[:] = row
        replay = add(replay, step)
    return replay


@pytest.mark.parametrize(("terminated", "expected"), [(False, 18.1), (True, 1.9)])
def test_a_three_step_target_stops_at_the_end_of_its_episode(terminated, expected):
    replay = filled(7, [1, 1, 100, 100], [0, 1, 0, 1], [False, terminated, False, False])
    batch = jax.device_get(sample(replay, BITS, 3, 0.9))
    targets = batch.reward + batch.discount * np.where(batch.next_obs[:, 0] == 2, 20, 0)
    assert targets[batch.obs[:, 0] == 0][0] == pytest.approx(expected)


@settings(max_examples=25)
@given(steps=st.integers(1, 100), length=st.integers(1, 9), n_step=st.sampled_from([1, 3]), terminal=st.booleans())
def test_windows_cross_neither_an_episode_end_nor_the_write_position(steps, length, n_step, terminal):
    ages = np.arange(steps) % length
    replay = filled(7, np.arange(steps), ages, terminal & (ages == length - 1))
    batch = jax.device_get(sample(replay, BITS, n_step, 0.5))
    assert set(batch.obs[:, 0]) == set(range(max(0, steps - 7), steps))
    for first, reward, end, bootstrap in zip(
        batch.obs[:, 0].astype(int), batch.reward, batch.next_obs[:, 0], batch.discount, strict=True
    ):
        taken = min(n_step, steps - first, length - ages[first])
        assert end == first + taken
        assert reward == sum(0.5**i * (first + i) for i in range(taken))
        assert bootstrap == (0 if terminal and ages[first] + taken == length else 0.5**taken)


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(upslope.UpslopeError, match=r"needs 80,0\d\d\.\d GB"):
        Replay.empty(10**9, 1, ObservationLayout(10_000), 1)


PICTURES = {"images": ((5, 5, 1),), "brightest": (255,)}


def counted(layout, steps, lengths, capacity=7, prioritised=False):
    """Two environments, cut off after `lengths` steps. Every frame ever shown has a number of its own throughout."""
    replay, shown, truth = Replay.empty(capacity, 2, layout, 1), iter(range(256)), {}
    replay = replay.prioritised(1000) if prioritised else replay
    obs = [None, None]
    for t in range(steps):
        step = Transition.zeros(1, 2, layout, 1)
        for env, length in enumerate(lengths):
            if t % length == 0:
                obs[env] = layout.first(np.full(layout.frame_size, next(shown)))
            step.obs[0, env] = obs[env]
            step.next_obs[0, env] = obs[env] = layout.push(obs[env], None, np.full(layout.frame_size, next(shown)))
            step.action[0, env], step.episode_step[0, env], step.truncated[0, env] = (
                2 * t + env,
                t % length,
                (t + 1) % length == 0,
            )
            truth[2 * t + env] = (step.obs[0, env], step.next_obs[0, env])
        replay = add(replay, step)
    return replay, truth


@pytest.mark.parametrize("prioritised", [False, True])
@pytest.mark.parametrize(
    "layout",
    [ObservationLayout(2, history=3), ObservationLayout(**PICTURES, history=4), ObservationLayout(1, **PICTURES)],
    ids=["vector", "image", "both"],
)
def test_stacks_are_rebuilt_exactly_across_resets_and_the_write_position(layout, prioritised):
    for steps in (2, 8, 9, 61):
        replay, truth = counted(layout, steps, (3, 5), prioritised=prioritised)
        batch = jax.device_get(sample(replay, BITS, 1, 0.9))
        assert set(batch.action[:, 0]) == set(range(max(0, 2 * steps - 14), 2 * steps))
        assert batch.weight.all()
        for number, obs, next_obs in zip(batch.action[:, 0], batch.obs, batch.next_obs, strict=True):
            np.testing.assert_array_equal([obs, next_obs], truth[number])


def test_a_step_whose_final_image_is_gone_counts_for_nothing(monkeypatch):
    monkeypatch.setattr(replay_module, "FINAL_IMAGE_BYTES", 3 * 25)
    replay, truth = counted(ObservationLayout(**PICTURES), 30, (2, 2))
    batch = jax.device_get(sample(replay, BITS, 1, 0.9))
    right = [np.array_equal(obs, truth[n][1]) for n, obs in zip(batch.action[:, 0], batch.next_obs, strict=True)]
    np.testing.assert_array_equal(batch.weight, right)
    assert 0 < np.mean(right) < 1


def test_ten_thousand_steps_of_stacked_frames_take_under_100_mb():
    replay = Replay.empty(10_000, 1, ObservationLayout(images=((84, 84, 1),), brightest=(255,), history=4), 1, 6)
    assert sum(array.nbytes for array in jax.tree.leaves(replay)) < 100e6


def test_places_are_drawn_in_proportion_to_their_priorities():
    places, values = np.array([0, 17, 17, 299, 300, 4999]), np.float32([1, 2, 3, 0.5, 0, 5.5])
    tree = jax.jit(Priorities.set)(Priorities.empty(5000, 10**6), places, values)
    drawn, priority = jax.jit(Priorities.draw)(tree, np.linspace(0, 1, 1000, dtype=np.float32))
    found = dict(zip(*np.unique(drawn, return_counts=True), strict=True))
    assert found == pytest.approx({0: 100, 17: 300, 299: 50, 4999: 550}, abs=1)
    assert set(priority[drawn == 17].tolist()) == {3}
