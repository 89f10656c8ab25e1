"""The control tasks against reference trajectories in float64, and the bandit's cost."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from upslope.envs.builtin.bandit import ContinuousBandit
from upslope.envs.builtin.mountain_car import MountainCar
from upslope.envs.builtin.puddle_world import PuddleWorld
from upslope.envs.builtin.swing_pendulum import SwingPendulum


@pytest.mark.parametrize(
    ("env", "policy", "limit", "steps", "final", "total"),
    [
        (MountainCar(), lambda s: [1.0], 100, 100, (-0.335686792, 0.008825447), -100),
        (MountainCar(), lambda s: [1.0 if s[1] >= 0 else -1.0], 5000, 126, (0.6, 0.050728297), -126),
        (SwingPendulum(), lambda s: [2.0], 100, 100, (2.639767897, 21.308958297), -43.904822),
        (SwingPendulum(), lambda s: [0.0], 5000, 5000, None, -4946.228365),
        (PuddleWorld(noise=0.0), lambda s: [0.03, 0.03], 5000, 24, (0.92, 1.0), -523.714548),
    ],
)
def test_reference_trajectories(env, policy, limit, steps, final, total):
    with jax.enable_x64():
        key, step, rewards = jax.random.key(0), jax.jit(env.step), []
        state, terminated = env.reset(key), False
        while len(rewards) < limit and not terminated:
            state, reward, terminated = map(np.asarray, step(state, np.array(policy(state)), key))
            rewards.append(reward)
    assert (len(rewards), sum(rewards)) == (steps, pytest.approx(total, abs=1e-6))
    assert final is None or state == pytest.approx(final, abs=1e-9)


def test_the_car_stops_at_the_left_wall():
    assert MountainCar().step(jnp.array([-1.19, -0.05]), jnp.zeros(1), None)[0].tolist() == [np.float32(-1.2), 0]


def test_the_bandits_cost():
    env = ContinuousBandit(10)
    np.testing.assert_allclose(np.linalg.eigvalsh(env.curvature), [0.1] * 5 + [1] * 5, atol=1e-5)
    assert env.step(None, np.full(10, 4.0), None)[1:] == (0, True)
    assert env.step(None, 4 + 3 * np.linalg.eigh(env.curvature)[1][:, 0], None)[1] == pytest.approx(-0.9, abs=1e-4)
