import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import upslope
from upslope.parts.replay import Replay
from upslope.parts.transition import Transition

sample = jax.jit(Replay.sample, static_argnums=2)
BITS = np.random.default_rng(0).integers(2**32, size=200, dtype=np.uint32)
add = jax.jit(Replay.add)


def filled(capacity, rewards, ages, terminated):
    """A buffer whose observation is the step's number."""
    replay = Replay.empty(capacity, 1, 1, 1)
    for t, row in enumerate(zip(rewards, ages, terminated, strict=True)):
        step = Transition.zeros(1, 1, 1, 1)
        step.obs[:], step.next_obs[:] = t, t + 1
        step.reward[:], step.age[:], step.terminated[:] = row
        replay = add(replay, step)
    return replay


@pytest.mark.parametrize(("terminated", "expected"), [(False, 18.1), (True, 1.9)])
def test_a_three_step_target_stops_at_the_end_of_its_episode(terminated, expected):
    replay = filled(7, [1, 1, 100, 100], [0, 1, 0, 1], [False, terminated, False, False])
    batch = jax.device_get(sample(replay, BITS, 3, 0.9))
    targets = batch.reward + batch.bootstrap * np.where(batch.next_obs[:, 0] == 2, 20, 0)
    assert targets[batch.obs[:, 0] == 0][0] == pytest.approx(expected)


@settings(max_examples=25)
@given(steps=st.integers(1, 100), length=st.integers(1, 9), n_step=st.sampled_from([1, 3]), terminal=st.booleans())
def test_windows_cross_neither_an_episode_end_nor_the_write_position(steps, length, n_step, terminal):
    ages = np.arange(steps) % length
    replay = filled(7, np.arange(steps), ages, terminal & (ages == length - 1))
    batch = jax.device_get(sample(replay, BITS, n_step, 0.5))
    assert set(batch.obs[:, 0]) == set(range(max(0, steps - 7), steps))
    for first, reward, end, bootstrap in zip(
        batch.obs[:, 0].astype(int), batch.reward, batch.next_obs[:, 0], batch.bootstrap, strict=True
    ):
        taken = min(n_step, steps - first, length - ages[first])
        assert end == first + taken
        assert reward == sum(0.5**i * (first + i) for i in range(taken))
        assert bootstrap == (0 if terminal and ages[first] + taken == length else 0.5**taken)


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(upslope.UpslopeError, match=r"needs 80,0\d\d\.\d GB"):
        Replay.empty(10**9, 1, 10_000, 1)
