import gymnasium
import numpy as np
import pytest
from probes import CompiledProbe, PythonProbe, probe, small, train

import upslope


@pytest.fixture(scope="module")
def policy():
    return train(probe("python"), stop_at=0).policy


class Endless(PythonProbe):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


def test_an_endless_environment_is_cut_off_at_a_stated_cap(policy):
    with pytest.warns(UserWarning, match="2 of 2 .* cap of 10,000 steps"):
        result = upslope.evaluate(policy, Endless, 2)
    assert repr(result) == "<Evaluation: 10000 ± 0 over 2 episodes, 2 cut off at 10,000 steps>"
    assert upslope.evaluate(policy, Endless, 2, max_steps=7).mean == 7
    assert upslope.evaluate(policy, gymnasium.wrappers.TimeLimit(Endless(), 12_000), 1).mean == 12_000


def test_a_wrapper_may_take_more_steps_than_the_time_limit_inside_it(policy):
    class Halting(gymnasium.Wrapper):
        waited = False

        def step(self, action):
            self.waited = not self.waited
            return (np.zeros(1, np.float32), 0.0, False, False, {}) if self.waited else self.env.step(action)

    result = upslope.evaluate(policy, Halting(gymnasium.wrappers.TimeLimit(Endless(), 20)), 1)
    assert (result.mean, result.capped) == (20, 0)


def test_a_large_constant_in_the_reward_hides_nothing(policy):
    class Long(CompiledProbe):
        max_episode_steps = property(lambda self: 4000)

    assert upslope.evaluate(policy, Long(pay=1000.0625), 1).mean == 4_000_250
    assert "50000.25 ± 0.4" in repr(upslope.Evaluation(np.array([49_999.85, 50_000.65]), np.ones(2), 0))


def test_short_episodes_are_not_over_counted(policy):
    class ShortOrLong(CompiledProbe):
        max_episode_steps = property(lambda self: 100)

        def step(self, state, action, key):
            return state, 1.0, state[0][0] < 0

    result = upslope.evaluate(policy, ShortOrLong(spread=1), episodes=1000)
    assert set(result.returns) == set(result.lengths) == {1, 100}
    assert result.mean == pytest.approx(50.5, abs=5)


@pytest.mark.parametrize("kind", ["python", "compiled"])
def test_a_seed_fixes_each_episode(policy, kind):
    env = probe(kind, penalty=1, slope=1, spread=1)
    returns = upslope.evaluate(policy, env, 6, seed=1).returns
    assert len(set(returns)) == 6
    np.testing.assert_allclose(upslope.evaluate(policy, env, 3, seed=1).returns, returns[:3], rtol=1e-5)
    assert not np.allclose(upslope.evaluate(policy, env, 6, seed=2).returns, returns)


def test_an_environment_with_other_spaces_is_refused(policy):
    with pytest.raises(upslope.UpslopeError, match="observation space"):
        upslope.evaluate(policy, "Pendulum-v1")


def test_a_stochastic_policy_can_be_scored_as_it_samples(policy):
    drawing = train(probe("python", True), small("a2c"), stop_at=0).policy
    for kind in ("python", "compiled"):
        env = probe(kind, True, penalty=4)  # two of the three actions cost 1
        assert upslope.evaluate(drawing, env, 200, sample=True).mean == pytest.approx(-5 * 2 / 3, abs=0.3)
    with pytest.raises(upslope.UpslopeError, match="no probabilities"):
        upslope.evaluate(policy, PythonProbe, sample=True)
