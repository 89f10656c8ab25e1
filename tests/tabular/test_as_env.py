"""An MDP as an environment."""

import jax
import numpy as np
import pytest
from scipy import sparse

import upslope
from upslope.tabular import MDP, solve

KEYS = jax.random.split(jax.random.key(0), 20_000)


@pytest.fixture(scope="module")
def mdp():
    """Rows of every length from 0 to 5, some of which may end the episode. State 2 is terminal."""
    rng = np.random.default_rng(0)
    weights = (0.2 + rng.random((10, 5))) * (np.arange(5) < np.array([5, 4, 3, 2, 1, 1, 1, 5, 2, 5])[:, None])
    ending = np.array([0, 0.3, 0, 0, 0, 0, 1, 0, 0, 0.2])
    transitions = weights / weights.sum(1, keepdims=True) * (1 - ending[:, None])
    rewards, available = -rng.random((5, 2)), np.arange(10).reshape(5, 2) != 3
    start = [0.4, 0.1, 0, 0.2, 0.3]
    return MDP(transitions, rewards, 0.7, start=start, terminal=[2], available=available, ending=ending.reshape(5, 2))


def test_samples_follow_the_tables(mdp):
    env = mdp.as_env()
    assert np.bincount(jax.jit(jax.vmap(env.reset))(KEYS)) / len(KEYS) == pytest.approx(mdp.start, abs=0.015)
    step = jax.jit(jax.vmap(env.step, (None, None, 0)))
    for row, chances in enumerate(mdp.transitions.toarray() * ~mdp.terminal):
        successors, rewards, ended = map(np.asarray, step(*divmod(row, 2), KEYS))
        seen = np.bincount(successors[~ended], minlength=5) / len(KEYS)
        assert seen == pytest.approx(chances, abs=0.015)
        assert not seen[chances == 0].any()
        assert rewards[0] == pytest.approx(mdp.rewards.flat[row])
    assert env.action_mask(1).tolist() == [True, False]


def test_time_limits():
    assert MDP.from_env("FrozenLake-v1").as_env().max_episode_steps == 100
    limits = [MDP([[[1]]], [[0]], discount).as_env().max_episode_steps for discount in (0, 0.99, 1)]
    assert limits == [100, 500, 1000]


@pytest.mark.parametrize(("start", "limit"), [(0, 2_998), (None, 1_000)])
def test_the_usual_time_limit_leaves_no_state_out_of_reach(start, limit):
    line = MDP(sparse.eye_array(1_500, k=1), np.ones((1_500, 1)), 0.9999, start=start, terminal=[1_499])
    assert line.as_env().max_episode_steps == limit


def test_q_learning_finds_the_solved_values(mdp):
    run = upslope.train(mdp, "q-learning", steps=200_000, eval_every=0, progress=False)
    q = solve(mdp).q
    for state, action in np.argwhere(mdp.available & ~mdp.terminal[:, None]):
        assert run.policy.q(state, action) == pytest.approx(q[state, action], abs=0.06)
