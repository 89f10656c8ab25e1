"""DQN and the table agents: their updates against independent computations, masks, pixels and history."""

import gymnasium
import jax
import numpy as np
import pytest
from float64 import adam, gradient, mlp
from gymnasium.spaces import Box, Discrete
from probes import probe, same_state, small, train

import upslope
from upslope.agents import registry
from upslope.agents.base import Task
from upslope.data.replay import Batch

OBS, ACTIONS, HIDDEN, BATCH = 3, 4, 5, 12


@pytest.mark.parametrize(("double", "dueling", "layer_norm"), [(False,) * 3, (True, False, False), (True,) * 3])
def test_updates_match_float64(double, dueling, layer_norm):
    settings = {"hidden": HIDDEN, "batch_size": BATCH, "learning_rate": 0.01, "target_period": 2, "normalise": False}
    agent = upslope.DQN(double=double, dueling=dueling, layer_norm=layer_norm, prioritised=True, **settings)
    rng = np.random.default_rng(0)
    nets = agent.init_networks(Task.of(Box(-1, 1, (OBS,)), Discrete(ACTIONS), 1, 1, 100), rng)
    nets = nets._replace(
        target_critics=jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), nets.target_critics)
    )

    def activation(x):
        return np.maximum(x / np.sqrt(np.mean(x**2, 1, keepdims=True) + 0.01) if layer_norm else x, 0)

    def q(weights, obs):
        out = mlp(np.asarray(weights, float), obs, HIDDEN, ACTIONS + dueling, activation)
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdims=True) if dueling else out

    for copies in (False, True):
        obs, next_obs, rows = *rng.normal(size=(2, BATCH, OBS)), np.arange(BATCH)
        action, action_mask = (
            rng.integers(ACTIONS, size=BATCH),
            rng.permuted(np.tile([True, False], (BATCH, 2)), axis=1),
        )
        reward, bootstrap, weight = rng.normal(size=BATCH), 0.9 * (rows % 3 > 0), rng.uniform(0.5, 1, BATCH)
        ranking = q(nets.critics.params.values if double else nets.target_critics.values, next_obs)
        y = (
            reward
            + bootstrap
            * q(nets.target_critics.values, next_obs)[rows, np.where(action_mask, ranking, -np.inf).argmax(1)]
        )

        def errors(weights, obs=obs, action=action, y=y):
            return q(weights, obs)[np.arange(BATCH), action] - y

        slope = gradient(lambda w, weight=weight: np.mean(weight * errors(w) ** 2), nets.critics.params.values)
        batch = Batch(obs, action[:, None], reward, next_obs, bootstrap, weight, action_mask)
        new = jax.jit(upslope.DQN.update)(agent, nets, batch, None)
        np.testing.assert_allclose(new.critics.params.values, adam(nets.critics, slope, 0.01), atol=2e-6)
        np.testing.assert_allclose(
            new.target_critics.values, new.critics.params.values if copies else nets.target_critics.values, atol=1e-6
        )
        np.testing.assert_allclose(new.priorities, (abs(errors(nets.critics.params.values)) + 1e-3) ** 0.6, rtol=1e-4)
        nets = new


class Lottery(gymnasium.Env):
    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 10.0 * (self.np_random.random() < 0.1), True, False, {}


def test_importance_weights_undo_the_bias_of_priorities():
    def value(correction):
        agent = small("dqn", prioritised=True, priority_power=1.0, correction=correction, correction_steps=1e9)
        return train(Lottery, agent, steps=4000).policy.q([0]).mean()

    assert value(1.0) == pytest.approx(1, abs=0.25)
    assert value(0.0) > 2  # control


def test_extending_a_prioritised_run_equals_the_longer_run():
    env = probe("compiled", discrete=True, penalty=1, spread=1)
    agent = small("dqn", prioritised=True, exploration_steps=500.0, correction_steps=500.0)
    assert same_state(
        upslope.resume(train(env, agent, steps=300), steps=900, progress=False), train(env, agent, steps=900)
    )


@pytest.mark.parametrize("name", ["q-learning", "sarsa"])
def test_table_updates_match_the_textbook(name):
    """The agent's own steps, replayed through Sutton and Barto's equations 6.7 and 6.8."""
    steps = []

    class Recording(gymnasium.Wrapper):
        def step(self, action):
            before, result = self.unwrapped.s, super().step(action)
            steps.append((before, action, *result[:3]))
            return result

    env = Recording(gymnasium.make("FrozenLake-v1", max_episode_steps=10**6, reward_schedule=(1, -2, -0.1)))
    agent = registry.agent_class(name)(discount=0.9, learning_rate=0.7, halving_visits=20.0)
    policy, q, visits = train(env, agent, steps=640).policy, np.zeros((16, 4)), np.zeros((16, 4))
    for t, (state, action, after, reward, terminated) in enumerate(steps[: 640 if name == "q-learning" else 639]):
        ahead = 0 if terminated else q[after].max() if name == "q-learning" else q[after, steps[t + 1][1]]
        q[state, action] += 0.7 * 20 / (20 + visits[state, action]) * (reward + 0.9 * ahead - q[state, action])
        visits[state, action] += 1
    np.testing.assert_allclose(policy.q(np.arange(16)), q, atol=1e-5)


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_sarsa_keeps_away_from_the_cliff_and_q_learning_does_not():
    def length(name):
        policy = train("CliffWalking-v1", name, steps=40_000, settings={"exploration_steps": 0, "horizon": 4}).policy
        return -upslope.evaluate(policy, episodes=1, max_steps=100).mean

    assert length("q-learning") == 13
    assert 13 < length("sarsa") < 20


class Catch(gymnasium.Env):
    """A ball falls slantwise, and one frame does not show which way. The bat jumps to a column, when asked in time."""

    observation_space, action_space = Box(0, 255, (7, 7), np.uint8), Discrete(7)

    def picture(self):
        screen = np.zeros((7, 7), np.uint8)
        screen[self.row, self.column] = 255
        return screen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.drift = 0, self.np_random.integers(7), self.np_random.choice([-1, 1])
        return self.picture(), {}

    def step(self, action):
        self.row, self.column = self.row + 1, (self.column + self.drift) % 7
        landed = self.row == 2
        return self.picture(), float(landed and action == self.column), landed, False, {}


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_learns_from_pixels_what_only_stacked_frames_show(name):
    settings = {"filters": (8,), "hidden": (32,)} | ({"horizon": 256, "learning_rate": 5e-3} if name == "ppo" else {})
    run = train(Catch, small(name, **settings), steps=8000)
    assert run.settings["history"] == 4
    assert upslope.evaluate(run.policy, Catch).mean > 0.9  # from one frame, the best is a half


class Drifting(gymnasium.Env):
    """Only a position is measured, far from zero. The best action is the speed."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, self.episode_step = (
            self.np_random.uniform(0, 200),
            self.np_random.uniform(-0.8, 0.8),
            0,
        )
        return np.float32([self.position]), {}

    def step(self, action):
        reward = -((action[0] - self.speed) ** 2) if self.episode_step else 0.0
        self.position, self.episode_step = self.position + self.speed, self.episode_step + 1
        return np.float32([self.position]), reward, self.episode_step == 3, False, {}


@pytest.mark.parametrize("name", ["td3", "ppo"])
def test_history_reveals_what_is_not_measured(name):
    def cost(history):
        return -upslope.evaluate(train(Drifting, small(name, history=history), steps=4000).policy, Drifting).mean

    assert cost(2) < 0.05
    if name == "td3":
        assert cost(1) > 0.3  # control
