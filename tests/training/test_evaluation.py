import gymnasium
import numpy as np
import pytest
from probes import CompiledProbe, PythonProbe, probe, train

import upslope


@pytest.fixture(scope="module")
def policy():
    return train(probe("python"), stop_at=0).policy


class Endless(PythonProbe):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


def test_an_endless_environment_trains_and_is_cut_off_at_a_stated_cap(capsys):
    run = train(Endless, eval_every=2000, progress=True)
    assert "cap of 10,000 steps" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="2 of 2 .* cap of 10,000 steps"):
        assert upslope.evaluate(run.policy, Endless, 2).mean == 10_000
    assert upslope.evaluate(run.policy, Endless, 2, max_steps=7).mean == 7
    assert upslope.evaluate(run.policy, gymnasium.wrappers.TimeLimit(Endless(), 12_000), 1).mean == 12_000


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
