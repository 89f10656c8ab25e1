"""REINFORCE, A2C and PPO: whole updates against float64, advantages at episode ends, and awkward rollouts."""

import jax
import numpy as np
import pytest
from float64 import adam, gradient, mlp
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from probes import GRADIENT, PythonProbe, probe, small, train

import upslope
from upslope.agents.base import Task
from upslope.agents.on_policy import reinforce
from upslope.data import returns

OBS, HIDDEN, STEPS, DISCOUNT, DECAY = 3, 4, 9, 0.9, 0.8
AGES = np.array([0, 1, 2, 0, 1, 2, 3, 0, 1])  # one episode terminates, one is cut off, and one goes on
TERMINATED, TRUNCATED = np.arange(STEPS) == 2, np.arange(STEPS) == 6
EPISODES = [range(3), range(3, 7), range(7, 9)]
MIXED = Tuple([MultiDiscrete([2, 3]), Box(-1, 1, (2,))])


def summed(terms, decay):
    return np.array([sum(decay ** (k - t) * terms[k] for k in steps if k >= t) for steps in EPISODES for t in steps])


class Model:
    """The networks of a state, in float64."""

    def __init__(self, actor, critic, actions, critic_outputs):
        self.actions, self.critic_outputs, self.critic = actions, critic_outputs, np.asarray(critic, float)
        self.actor, self.log_std = np.split(np.asarray(actor, float), [len(actor) - actions.reals])

    def critic_at(self, obs):
        return mlp(self.critic, obs, HIDDEN, self.critic_outputs, np.tanh) if self.critic_outputs else 0 * obs[:, :1]

    def policy(self, obs, action_mask):
        """The Gaussian's mean, and each choice's probabilities."""
        mean, scores = np.split(mlp(self.actor, obs, HIDDEN, self.actions.outputs, np.tanh), [self.actions.reals], 1)
        odds = np.split(np.exp(scores) * action_mask, np.cumsum(self.actions.choices)[:-1], 1)
        return mean, [one / one.sum(1, keepdims=True) for one in odds]

    def log_prob_and_entropy(self, steps):
        (mean, choices), std, reals = (
            self.policy(steps.obs, steps.action_mask),
            np.exp(self.log_std),
            self.actions.reals,
        )
        density = np.exp(-0.5 * ((steps.action[:, :reals] - mean) / std) ** 2) / (std * np.sqrt(2 * np.pi))
        chances = [p[np.arange(STEPS), steps.action[:, reals + i].astype(int)] for i, p in enumerate(choices)]
        entropy = np.log(std * np.sqrt(2 * np.pi * np.e)).sum() - sum((p * np.log(p + 1e-300)).sum(1) for p in choices)
        return np.log(density.prod(1) * np.prod(chances, 0)), entropy


def expected_weights(agent, learners, actions, outputs, steps):
    old, counted = Model(learners[0].params.values, learners[-1].params.values, actions, outputs), np.ones(STEPS, bool)
    rows, column = np.arange(STEPS), steps.action[:, 0].astype(int) if outputs > 1 else 0
    estimate, value, next_value = (
        old.critic_at(steps.obs)[rows, column],
        *(old.critic_at(x)[:, 0] for x in steps[0:4:3]),
    )
    if outputs > 1:
        value = (old.policy(steps.obs, steps.action_mask)[1][0] * old.critic_at(steps.obs)).sum(1)
        next_value = (old.policy(steps.next_obs, steps.next_action_mask)[1][0] * old.critic_at(steps.next_obs)).sum(1)
    advantage = summed(steps.reward + DISCOUNT * ~TERMINATED * next_value - estimate, DISCOUNT * DECAY)
    target, old_log_prob = estimate + advantage, old.log_prob_and_entropy(steps)[0]
    if agent.name == "ppo":
        advantage = (advantage - advantage.mean()) / advantage.std()
    elif outputs > 1:
        advantage = estimate - value
    elif agent.name == "reinforce":
        counted, target = rows < 7, summed(steps.reward, DISCOUNT)
        advantage = {
            "episode": np.concatenate([[steps.reward[episode].sum()] * len(episode) for episode in EPISODES]),
            "to-go": summed(steps.reward, 1),
            "discounted": target,
            "average": target - 0.3,
            "baseline": target - value,
            "advantage": steps.reward + DISCOUNT * ~(TERMINATED | TRUNCATED) * np.roll(value, -1) - value,
        }[agent.estimator]

    def actor_loss(weights):
        log_prob, entropy = Model(weights, 0, actions, outputs).log_prob_and_entropy(steps)
        ratio = np.exp(log_prob - old_log_prob)
        clipped = np.minimum(ratio * advantage, ratio.clip(0.9, 1.1) * advantage)
        return -np.mean(((clipped if agent.name == "ppo" else log_prob * advantage) + 0.05 * entropy)[counted])

    def critic_loss(weights):
        error = Model(old.actor, weights, actions, outputs).critic_at(steps.obs)[rows, column] - target
        return np.mean(error[counted] ** 2)

    def trained(learner, loss):
        for _ in range(getattr(agent, "epochs", 1)):
            slope = gradient(loss, learner.params.values)
            slope *= min(1, 0.5 / np.linalg.norm(slope))
            mean, square = learner.gradient_mean.values, learner.gradient_square.values
            numbers = adam(learner, slope, 0.1), 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
            learner = type(learner)(*(learner.params._replace(values=x) for x in numbers), learner.updates + 1, 0)
        return learner.params.values

    return [trained(*pair) for pair in zip(learners, (actor_loss, critic_loss), strict=False)]


CASES = {
    "ppo": (upslope.PPO, MIXED, {"trace_decay": DECAY, "epochs": 3, "clip": 0.1}),
    "a2c": (upslope.A2C, MIXED, {"trace_decay": DECAY}),
    "a2c with Q": (upslope.A2C, Discrete(3), {"trace_decay": DECAY, "q_critic": True}),
    **{
        name: (upslope.Reinforce, Discrete(3), {"estimator": name, "longest_episode": 5})
        for name in reinforce.ESTIMATORS
    },
}


@pytest.mark.parametrize("case", CASES)
def test_an_update_matches_float64(case):
    kind, space, own = CASES[case]
    agent = kind(
        discount=DISCOUNT, learning_rate=0.1, anneal_steps=0, hidden=HIDDEN, horizon=STEPS, entropy_weight=0.05,
        normalise=False, **own,
    )  # fmt: skip
    task, rng = Task.of(Box(-1, 1, (OBS,)), space, 1, 1, 100), np.random.default_rng(0)
    state, actions = agent.init(task, rng), task.actions
    # Weights far from a uniform policy, and moments that make Adam's step depend on the gradient's size.
    actor, critic = jax.tree.map(lambda x: x + 0.5 * rng.random(x.shape, np.float32) if x.ndim else x, state[:2])
    own = state.carry._replace(average=np.float32(0.3)) if agent.name == "reinforce" else state.carry
    state = state._replace(actor=actor, critic=critic, carry=own)
    action_mask = np.ones((2, STEPS, actions.options), bool)
    action_mask[:, ::2, -1] = False
    steps = task.zeros(STEPS)._make(
        [
            rng.normal(size=(STEPS, OBS)),
            np.hstack([rng.normal(size=(STEPS, actions.reals)), rng.integers(2, size=(STEPS, len(actions.choices)))]),
            rng.normal(size=STEPS),
            rng.normal(size=(STEPS, OBS)),
            *(TERMINATED, TRUNCATED, AGES, *action_mask, {}),
        ]
    )
    steps = steps._replace(extras={"reward_remainder": np.zeros(STEPS)})
    learnt = jax.jit(kind.learn)(agent, state, jax.tree.map(lambda x: x[:, None], steps), STEPS, jax.random.key(0))
    before, after = ([part for part in one[:2] if part] for one in (state, learnt))
    expected = expected_weights(agent, before, actions, agent.critic_outputs(task), steps)
    for old, new, weights in zip(before, after, expected, strict=True):
        assert abs(weights - old.params.values).max() > 1e-3
        np.testing.assert_allclose(new.params.values, weights, atol=2e-6)


@pytest.mark.parametrize(("terminated", "expected"), [(False, [18.1, 19]), (True, [1.9, 1])])
def test_advantages_stop_at_an_episodes_end_and_bootstrap_through_a_time_limit(terminated, expected):
    rollout = Task.of(Box(-1, 1, (1,)), Discrete(2), 1, 1, 100).zeros(4)
    rollout.reward[:, 0], rollout.episode_step[:, 0], rollout.terminated[1] = [1, 1, 100, 100], [0, 1, 0, 1], terminated
    next_value = np.float32([[0], [20], [0], [0]])
    found = returns.generalised_advantages(rollout, 0 * next_value, next_value, 0.9, 1.0)
    np.testing.assert_allclose(found[:2, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("pay", [0, 1])
def test_ppo_with_a_row_left_over_and_constant_rewards_stays_finite(pay):
    run = train(probe("python", pay=pay, terminate_after=1), small("ppo", horizon=65, batch_size=64), steps=650)
    assert run.metrics[-1]["updates"] == 10 * 3 * 2
    assert run.policy.value([0]) == pytest.approx(pay, abs=0.05)


def test_reinforce_waits_for_an_episode_to_end_but_not_for_ever():
    class Long(PythonProbe):
        def step(self, action):
            obs, reward, _, _, info = super().step(action)
            return obs, reward, self.episode_step == self.p["length"], False, info

    def updates(length, steps):
        agent = small("reinforce", horizon=10, longest_episode=40)
        return train(Long(pay=1, length=length), agent, steps=steps).metrics[-1]["updates"]

    assert [updates(35, 30), updates(35, 40), updates(35, 70)] == [0, 1, 2]
    assert [updates(-1, 40), updates(-1, 70)] == [0, 3]


@pytest.mark.parametrize("name", [*GRADIENT, "a2c with Q"])
def test_discrete_actions_are_learnt_with_their_probabilities(name):
    agent = small("a2c", q_critic=True) if " " in name else small(name)
    policy = train(probe("python", True, penalty=1e3, slope=1, spread=1, terminate_after=1), agent, steps=4000).policy
    assert policy(np.float32([[-0.8], [0.8]])).tolist() == [-1, 1]
    assert policy.probabilities([0.8]) == pytest.approx([0, 0, 1], abs=0.2)
    assert policy.value([0.8]) == pytest.approx(-90, abs=60)
