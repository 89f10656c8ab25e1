"""One update of DDPG, TD3 and SAC against the papers' equations in float64, with gradients by finite differences."""

import float64
import gymnasium
import jax
import numpy as np
import pytest
from float64 import gradient
from scipy.special import softmax

from upslope.agents import registry
from upslope.agents.base import Task
from upslope.data.replay import Batch
from upslope.nn.value_bins import ValueBins

OBS, ACTIONS, HIDDEN, BATCH, RATE, TAU = 3, 2, 5, 6, 0.01, 0.1
BINS = 11
VALUES = 10 * np.sinh(np.linspace(-5, 5, BINS))


def mlp(weights, x, outputs):
    return float64.mlp(weights, x, HIDDEN, outputs)


def adam(learner, grad):
    return float64.adam(learner, grad, RATE)


def soft_sample(weights, obs, normal):
    mean, raw = np.split(mlp(weights, obs, 2 * ACTIONS), 2, axis=1)
    std = np.exp(-1.5 + 3.5 * np.tanh(raw))
    action = np.tanh(mean + std * normal)
    density = np.exp(-0.5 * normal**2) / (std * np.sqrt(2 * np.pi)) / (1 - action**2)
    return action, np.log(density).sum(1)


def expected_update(agent, nets, batch, normal):
    """The new weights by name. With `normalise`, a critic's output z stands for Q = 10 sinh(z / 10)."""
    value, slope = (
        (lambda z: 10 * np.sinh(z / 10), lambda z: np.cosh(z / 10)) if agent.normalise else (lambda z: z, np.ones_like)
    )

    def activate(x):
        return np.maximum(x / np.sqrt(np.mean(x**2, 1, keepdims=True) + 0.01) if agent.layer_norm else x, 0)

    def chances(weights, obs, action):
        return softmax(float64.mlp(weights, np.hstack([obs, action]), HIDDEN, BINS, activate), 1)

    def critic_outputs(weights, count, obs, action):
        if has_bins:
            return 10 * np.arcsinh(chances(weights, obs, action) @ VALUES / 10)[None]
        x = np.hstack([obs, action])
        return np.array([float64.mlp(part, x, HIDDEN, 1, activate)[:, 0] for part in np.split(weights, count)])

    has_bins, count, new = getattr(agent, "bins", 0), 1 if agent.name == "ddpg" else 2, {}
    if agent.name == "sac":
        alpha = agent.temperature * np.exp(nets.log_alpha.params.values[0])
        next_action, log_prob = soft_sample(nets.actor.params.values, batch.next_obs, normal[0])
        bonus = -alpha * log_prob
    else:
        next_action, bonus = np.tanh(mlp(nets.target_actor.values, batch.next_obs, ACTIONS)), 0
    if agent.name == "td3":
        next_action = np.clip(next_action + np.clip(0.6 * normal[0], -0.5, 0.5), -1, 1)
    next_q = value(critic_outputs(nets.target_critics.values, count, batch.next_obs, next_action)).min(0)
    y = batch.reward + batch.discount * (next_q + bonus)
    held = slope(critic_outputs(nets.critics.params.values, count, batch.obs, batch.action))

    def critic_loss(w):
        if has_bins:
            aside = np.minimum(0.7 * 100 / (BINS - 1) * np.hypot(1, y / 10), VALUES[-1] - abs(y))
            wanted = [np.interp([y - aside, y + aside], VALUES, one).mean(0) for one in np.eye(BINS)]
            return -np.mean(batch.weight * (np.transpose(wanted) * np.log(chances(w, batch.obs, batch.action))).sum(1))
        return (
            (batch.weight * ((value(critic_outputs(w, count, batch.obs, batch.action)) - y) / held) ** 2).mean(1).sum()
        )

    new["critics"] = adam(nets.critics, gradient(critic_loss, nets.critics.params.values))
    if agent.name == "sac":
        action, log_prob = soft_sample(nets.actor.params.values, batch.obs, normal[1])
        weight = batch.weight / slope(critic_outputs(new["critics"], 2, batch.obs, action).min(0))
        spare_entropy = np.mean(weight * (-log_prob + ACTIONS))
        new["log_alpha"] = float64.adam(nets.log_alpha, spare_entropy, agent.actor_delay * RATE)

    def actor_loss(w):
        if agent.name == "sac":
            action, log_prob = soft_sample(w, batch.obs, normal[1])
            return np.mean(
                weight * (alpha * log_prob - value(critic_outputs(new["critics"], 2, batch.obs, action)).min(0))
            )
        return -np.mean(
            batch.weight * critic_outputs(new["critics"], count, batch.obs, np.tanh(mlp(w, batch.obs, ACTIONS)))[0]
        )

    if agent.name == "td3" and (nets.critics.updates + 1) % 2:
        return new | {
            "actor": nets.actor.params.values,
            "target_actor": nets.target_actor.values,
            "target_critics": nets.target_critics.values,
        }
    new["target_critics"] = (1 - TAU) * nets.target_critics.values + TAU * new["critics"]
    if agent.name == "sac" and (nets.critics.updates + 1) % agent.actor_delay:
        return new | {"actor": nets.actor.params.values, "log_alpha": nets.log_alpha.params.values}
    new["actor"] = adam(nets.actor, gradient(actor_loss, nets.actor.params.values))
    if agent.name != "sac":
        new["target_actor"] = (1 - TAU) * nets.target_actor.values + TAU * new["actor"]
    return new


@pytest.mark.parametrize("normalise", [False, True], ids=["published", "default"])
@pytest.mark.parametrize("name", ["ddpg", "td3", "sac"])
def test_updates_match_float64(name, normalise):
    require_float64(name, normalise, {"td3": {"target_noise": 0.6}, "sac": {"temperature": 0.7}}.get(name, {}))


def test_an_update_with_bins_matches_float64():
    require_float64("sac", True, {"temperature": 0.7, "bins": BINS, "critics": 1}, tolerance=2e-5)


@pytest.mark.parametrize("largest", [0, 1e6])
def test_the_bins_that_a_critic_is_taught_have_the_targets_mean(largest):
    bins = ValueBins.of(61, np.float32(largest))
    targets = np.float32([0, 0.003, -0.9, 1, 57, -699, 740, largest, -2 * largest])
    wanted = 1 / 61 - np.array(jax.grad(lambda x: bins.cross_entropy(x, targets).sum())(np.zeros((9, 61), "f4")))
    np.testing.assert_allclose(wanted.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(np.where(wanted > 1e-6, wanted, 0) @ bins.values, targets, rtol=1e-4, atol=1e-4)


def require_float64(name, normalise, own, tolerance=2e-6):
    own |= {"actor_delay": 1, "layer_norm": False} if name == "sac" and not normalise else {}
    agent = registry.agent_class(name)(hidden=HIDDEN, learning_rate=RATE, target_rate=TAU, normalise=normalise, **own)
    box, rng = gymnasium.spaces.Box, np.random.default_rng(0)
    nets = agent.init_networks(Task.of(box(-1, 1, (OBS,)), box(-1, 1, (ACTIONS,)), 1, 1, 100), rng)
    # Targets apart from their networks, and critics large enough to leave the linear part of their range.
    nets = jax.tree.map(lambda x: x + np.float32(0.1) * rng.random(x.shape, np.float32) if x.ndim else x, nets)
    nets = nets._replace(
        critics=jax.tree.map(lambda x: 5 * x, nets.critics),
        target_critics=jax.tree.map(lambda x: 5 * x, nets.target_critics),
    )
    update = jax.jit(type(agent).update)
    for _ in range(2):  # a delayed actor sits out the first, and not the second
        batch = Batch(
            obs=rng.normal(size=(BATCH, OBS)),
            action=rng.uniform(-1, 1, (BATCH, ACTIONS)),
            reward=rng.normal(size=BATCH),
            next_obs=rng.normal(size=(BATCH, OBS)),
            discount=0.9 * (np.arange(BATCH) % 3 > 0),
            weight=rng.uniform(0.5, 1, BATCH),
        )
        normal = 0.7 * rng.normal(size=(2, BATCH, ACTIONS))
        expected = expected_update(agent, jax.tree.map(lambda x: np.asarray(x, float), nets), batch, normal)
        nets = update(agent, nets, batch, normal)
        for field, weights in expected.items():
            found = getattr(nets, field)
            np.testing.assert_allclose(
                getattr(found, "params", found).values, weights, rtol=tolerance, atol=tolerance, err_msg=field
            )
