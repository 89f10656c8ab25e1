import gymnasium
import jax
import numpy as np

from upslope.envs.builtin.cartpole import CartPole


def test_it_follows_gymnasiums_step_for_step():
    ours, theirs, rng, endings = CartPole(), gymnasium.make("CartPole-v1"), np.random.default_rng(0), set()
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    step = jax.jit(lambda state, action: ours.step(state, action, None))
    for episode in range(20):
        obs, ended = theirs.reset(seed=episode)[0], False
        while not ended:
            # Every other episode balances at a lean, and so runs off the track.
            action = int(obs[2] + 0.3 * obs[3] > 0.05) if episode % 2 else int(rng.integers(2))
            state, reward, terminated = step(obs, action)
            obs, paid, ended, _, _ = theirs.step(action)
            np.testing.assert_allclose(state, obs, atol=1e-5)
            assert (reward, terminated) == (paid, ended)
        endings.add(abs(obs[0]) > 2.4)
    assert endings == {True, False}
    starts = jax.vmap(ours.reset)(jax.random.split(jax.random.key(0), 500))
    assert 0.049 < abs(starts).max() <= 0.05
