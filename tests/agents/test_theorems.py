"""The paper's theorems against the exact gradients of a linear-quadratic task. Each has a control that must fail."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import upslope
from upslope.envs.builtin.linear_quadratic import LinearQuadratic
from upslope.nn.approximators import NetworkFunction

STATES, ACTIONS, DISCOUNT = 3, 2, 0.8
ENV = LinearQuadratic(STATES, ACTIONS, noise=0.3)
# A policy with only two weights, K = θ₀K₀ + θ₁K₁. No critic that is compatible with it can be exact.
BASIS = 0.3 * np.random.default_rng(0).normal(size=(2, ACTIONS, STATES))
THETA = np.array([0.5, -0.4])


def gain(theta):
    return np.tensordot(theta, BASIS, 1)


@jax.tree_util.register_pytree_node_class
class Actor:
    """μ(x) = K(θ) x as a layer, so that the products with ∇θ μ are the ones that the agents use."""

    def __init__(self, theta):
        self.theta = theta

    def __call__(self, x):
        return jnp.tensordot(self.theta, BASIS, 1) @ x

    def tree_flatten(self):
        return (self.theta,), None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(*leaves)


@jax.jit
def times_jacobian(x, c):
    """G(x) c for each row."""
    net, theta = NetworkFunction.of((Actor(THETA.astype(np.float32)),), normalise=False)
    return jax.vmap(lambda x, c: net.at(jnp.asarray(theta), x).add_gradient(jnp.zeros(2), c))(x, c)


def true_gradient(std):
    """By finite differences of the objective, so it assumes no gradient theorem."""
    objective = [
        [ENV.exact(gain(THETA + sign * 1e-5 * e), DISCOUNT, std).objective for sign in (1, -1)] for e in np.eye(2)
    ]
    return -np.diff(objective)[:, 0] / 2e-5


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def trajectories(std, count=20_000, length=40):
    """States, actions and rewards [length, count, ...] from the environment itself."""

    def step(x, key):
        action_key, env_key = jax.random.split(key)
        action = x @ gain(THETA).T + std * jax.random.normal(action_key, (count, ACTIONS))
        after, reward, _ = jax.vmap(ENV.step)(x, action, jax.random.split(env_key, count))
        return after, (x, action, reward)

    start = jax.vmap(ENV.reset)(jax.random.split(jax.random.key(0), count))
    return jax.device_get(jax.lax.scan(step, start, jax.random.split(jax.random.key(1), length))[1])


def discounted_sample(std, count=400_000):
    """States with the discounted distribution's second moment, which is all that these integrands depend on."""
    exact, rng = ENV.exact(gain(THETA), DISCOUNT, std), np.random.default_rng(1)
    x = rng.multivariate_normal(np.zeros(STATES), exact.moment * (1 - DISCOUNT), count // 2)
    noise = rng.normal(size=(count // 2, ACTIONS))
    x, noise = np.concatenate([x, x]), np.concatenate([noise, -noise])  # antithetic, to tame the 1/σ term
    return exact, x, x @ gain(THETA).T, x @ gain(THETA).T + std * noise


def scores(std, x, mean, action):
    agent = upslope.StochasticAC(noise=std, learn_noise=False, scale_scores=False)
    return np.asarray(times_jacobian(x, jax.vmap(agent.score)(mean, action)), float)


def integral(samples):
    """Over the unnormalised discounted distribution, whose mass is 1 / (1 − γ)."""
    return samples.mean(0) / (1 - DISCOUNT)


def test_the_closed_forms_describe_the_environment():
    exact, (x, action, reward) = ENV.exact(gain(THETA), DISCOUNT, 0.5), trajectories(0.5)
    returns = DISCOUNT ** np.arange(len(reward)) @ reward
    assert returns.mean() == pytest.approx(exact.objective, rel=0.02)
    assert (returns - exact.q(x[0], action[0])).mean() == pytest.approx(0, abs=0.1)
    assert (returns - exact.q(x[0], action[0])).std() < (returns - exact.value(x[0])).std() < 0.6 * returns.std()
    assert error(np.tensordot(BASIS, exact.gradient), true_gradient(0.5)) < 1e-6
    assert abs(ENV.exact(ENV.optimal_gain(DISCOUNT), DISCOUNT).gradient).max() < 1e-9


def test_theorem_1_the_deterministic_policy_gradient():
    exact, (x, action, _) = ENV.exact(gain(THETA), DISCOUNT), trajectories(0.0)
    terms = times_jacobian(x.reshape(-1, STATES), exact.action_gradient(x, action).reshape(-1, ACTIONS))
    by_time = np.reshape(terms, (*x.shape[:2], 2)).mean(1)
    assert error(DISCOUNT ** np.arange(len(x)) @ by_time, true_gradient(0)) < 0.02
    assert error(by_time.sum(0), true_gradient(0)) > 0.5  # control: the undiscounted state distribution


def test_the_stochastic_policy_gradient():
    exact, x, mean, action = discounted_sample(0.5)
    terms = scores(0.5, x, mean, action) * exact.q(x, action)[:, None]
    assert error(integral(terms), true_gradient(0.5)) < 0.02
    density = np.exp(-((action - mean) ** 2).sum(1) / 0.5) / (2 * np.pi * 0.25)
    assert error(integral(terms * density[:, None]), true_gradient(0.5)) > 0.5  # control: ∇π for ∇ log π


def test_theorem_2_the_stochastic_gradient_tends_to_the_deterministic_one():
    errors, variances, off_centre = [], [], []
    for std in (1.0, 0.3, 0.1, 0.03):
        exact, x, mean, action = discounted_sample(std)
        terms = scores(std, x, mean, action) * exact.q(x, action)[:, None]
        errors.append(error(integral(terms), true_gradient(0)))
        variances.append(terms.var(0).sum())
        # Control: a policy that narrows onto another action than μ breaks the theorem's condition.
        shifted = scores(std, x, mean, action) * exact.q(x, action + 0.3 * x[:, :ACTIONS])[:, None]
        off_centre.append(error(integral(shifted), true_gradient(0)))
    assert errors[0] > 0.2 > errors[1] > 0.02 > errors[-1]
    assert variances[-1] / variances[-2] == pytest.approx((0.1 / 0.03) ** 2, rel=0.1)
    assert off_centre[-1] > 0.2


def fit(features, target):
    return np.linalg.lstsq(features.reshape(-1, features.shape[-1]), target.ravel())[0]


def test_theorem_3_a_compatible_critic_leaves_the_gradient_unbiased():
    exact, x, mean, _ = discounted_sample(0.0)
    slope, jacobian = exact.action_gradient(x, mean), np.einsum("kas,ns->nak", BASIS, x)
    fitted = jacobian @ fit(jacobian, slope)
    assert error(fitted, slope) > 0.3  # the critic is far from exact
    assert error(integral(np.asarray(times_jacobian(x, fitted), float)), true_gradient(0)) < 0.02
    # Controls: other features than Gᵀ; and a w that is not the least-squares one.
    others = np.einsum("kas,ns->nak", BASIS, x[:, ::-1])
    assert error(integral(times_jacobian(x, others @ fit(others, slope))), true_gradient(0)) > 0.3
    narrow = abs(x[:, 0]) < 0.1
    assert error(integral(times_jacobian(x, jacobian @ fit(jacobian[narrow], slope[narrow]))), true_gradient(0)) > 0.1


def test_a_compatible_stochastic_critic_leaves_the_gradient_unbiased():
    exact, x, mean, action = discounted_sample(0.5)
    psi, q = scores(0.5, x, mean, action), exact.q(x, action)
    assert error(psi @ fit(psi, q), q - exact.value(x)) > 0.3
    assert error(integral(psi * (psi @ fit(psi, q))[:, None]), true_gradient(0.5)) < 0.02
    others = scores(0.5, x[:, ::-1], mean, action)  # control: features that are not the scores
    assert error(integral(psi * (others @ fit(others, q))[:, None]), true_gradient(0.5)) > 0.3


@pytest.mark.parametrize("natural", [False, True])
@pytest.mark.usefixtures("optimised")
def test_copdac_q_closes_most_of_the_gap_to_the_riccati_controller(natural):
    name, settings = (
        "upslope/LinearQuadratic-v0",
        {"approximator": "network", "hidden": (), "natural": natural, "noise": 1.0, "activation": "tanh"},
    )
    agent = upslope.COPDACQ(
        discount=0.9, learning_rate=1e-4 if natural else 0.01, value_rate=0.2, critic_rate=0.03, **settings
    )
    policy = upslope.train(name, agent, steps=200_000, eval_every=0, progress=False).policy
    env, x = gymnasium.make(name).unwrapped.compiled, np.eye(2)
    learnt, best = (policy(x) - policy(-x)).T / 2, env.optimal_gain(0.9)
    idle, found, optimum = (env.exact(k, 0.9).objective for k in (0 * best, learnt, best))
    assert (optimum - found) / (optimum - idle) < 0.15
