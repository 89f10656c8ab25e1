import gymnasium
import numpy as np
import pytest

import upslope  # noqa: F401  (registers our ids)


@pytest.mark.parametrize("g", [10.0, 3.0])
def test_matches_gymnasium_step_for_step(g):
    ours, theirs = gymnasium.make("upslope/Pendulum-v1", g=g), gymnasium.make("Pendulum-v1", g=g)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    rng = np.random.default_rng(0)
    ours.reset(seed=0)
    theirs.reset(seed=0)
    for _ in range(200):
        theirs.unwrapped.state = np.array(ours.unwrapped.state, float)  # chaos would magnify float32's rounding
        action = rng.uniform(-3, 3, 1).astype(np.float32)
        found, expected = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
        assert found[1] == pytest.approx(expected[1], abs=1e-4)
        assert found[2:4] == expected[2:4]
    assert found[3]


def test_starts_are_spread_as_gymnasiums():
    env = gymnasium.make("upslope/Pendulum-v1").unwrapped
    starts = np.array([(env.reset(seed=seed), env.state)[1] for seed in range(500)])
    np.testing.assert_allclose([starts.min(0), starts.max(0)], [[-np.pi, -1], [np.pi, 1]], rtol=0.03)
