"""Each update of the paper's agents against its equations, written out in float64 with explicit Jacobians."""

import gymnasium
import jax
import numpy as np
import pytest

import upslope
from upslope.agents import registry
from upslope.agents.base import Task
from upslope.agents.dpg.base import Step

OBS, HIDDEN, TILINGS, ROWS = 2, 3, 3, 2 * 3 * 3**2
GAMMA, A_THETA, A_W, A_V, A_U, SIGMA = 0.9, 0.05, 0.07, 0.11, 0.13, 0.8
COMMON = {"discount": GAMMA, "learning_rate": A_THETA, "value_rate": A_V, "noise": SIGMA, "normalise": False}
COMMON |= {
    "hidden": HIDDEN,
    "critic_hidden": HIDDEN,
    "activation": "tanh",
    "tilings": TILINGS,
    "tiles": 2,
    "table_size": ROWS,
}

shapes = pytest.mark.parametrize(
    ("kind", "size"), [("tiles", 1), ("tiles", 3), ("linear", 2), ("network", 1), ("network", 3)]
)


def task(size):
    box = gymnasium.spaces.Box
    return Task.of(box(-1, 1, (OBS,)), box(-1, 1, (size,)), 1, 1, 100)


def output(kind, weights, x):
    if kind == "tiles":
        return np.bincount(x, minlength=ROWS) / np.sqrt(TILINGS) @ weights.reshape(ROWS, -1)
    if kind == "network":
        first, weights = np.split(weights, [(len(x) + 1) * HIDDEN])
        x = np.tanh(np.append(x, 1) @ first.reshape(-1, HIDDEN))
    return np.append(x, 1) @ weights.reshape(len(x) + 1, -1)


def derivative(f, at):
    """[len(at), outputs], by central differences."""
    return np.array([(f(at + 1e-6 * e) - f(at - 1e-6 * e)) / 2e-6 for e in np.eye(len(at))])


def jacobian(kind, weights, x):
    return derivative(lambda w: output(kind, w, x), weights)


def check(agent, kind, size, expected_update):
    """Four steps from random weights: a first, a middle, a terminal, and the first of another episode."""
    rng, agent = np.random.default_rng(0), agent.suited_to(task(size))
    state = agent.init(task(size), rng)
    weights = jax.tree.map(lambda w: (0.3 * rng.normal(size=w.shape)).astype(np.float32), state.weights)
    carry, kept = jax.tree.map(lambda x: x[0], state.carry), {}
    update = jax.jit(type(agent).update)
    for t in range(4):
        # Drawn from five rows, so that tiles overlap and repeat, as hashing can make them.
        x, next_x = (
            rng.integers(5, size=(2, TILINGS), dtype=np.uint32) if kind == "tiles" else rng.normal(size=(2, OBS))
        )
        step = Step(x, 0.5 * rng.normal(size=size), rng.normal(), next_x, GAMMA * (t != 2), np.bool_(t % 3 == 0))
        expected = expected_update(jax.tree.map(lambda w: np.asarray(w, float).ravel(), weights), step, kept)
        weights, carry, _ = update(agent, state.functions, weights, carry, step, jax.random.key(0))
        for name, value in expected.items():
            np.testing.assert_allclose(
                getattr(weights, name).ravel(), value, rtol=1e-4, atol=2e-5, err_msg=f"{name} at {t}"
            )


def td_parts(kind, v, step):
    """r + γV(s′) − V(s), ∇V(s) and ∇V(s′)."""
    delta = step.reward + step.discount * output(kind, v, step.next_x)[0] - output(kind, v, step.x)[0]
    return delta, jacobian(kind, v, step.x)[:, 0], jacobian(kind, v, step.next_x)[:, 0]


@shapes
@pytest.mark.parametrize("natural", [False, True])
@pytest.mark.parametrize("gq", [False, True], ids=["copdac-q", "copdac-gq"])
def test_copdac(kind, size, natural, gq):
    def expected(weights, step, kept):
        theta, w, v, u = weights
        g = jacobian(kind, theta, step.x)
        phi, (delta, dv, next_dv) = g @ (step.action - output(kind, theta, step.x)), td_parts(kind, v, step)
        delta -= phi @ w
        new = {
            "theta": theta + A_THETA * (w if natural else g @ g.T @ w),
            "w": w + A_W * delta * phi,
            "v": v + A_V * delta * dv,
        }
        if gq:
            new["v"] -= A_V * step.discount * (phi @ u) * next_dv
            new["u"] = u + A_U * (delta - phi @ u) * phi
        return new

    settings = COMMON | {"approximator": kind, "critic_rate": A_W, "natural": natural}
    check(
        upslope.COPDACGQ(correction_rate=A_U, **settings) if gq else upslope.COPDACQ(**settings), kind, size, expected
    )


@shapes
@pytest.mark.parametrize("name", ["opdac", "dac"])
def test_deterministic_actor_critics(kind, size, name):
    def expected(weights, step, kept):
        theta, w = weights

        def q(w, x, action):
            if kind == "network":
                return output(kind, w, np.append(x, action))[0]
            d = action - output(kind, theta, x)
            return output(kind, w, x) @ np.concatenate([[1], d, d**2 / 4])

        next_action = output(kind, theta, step.next_x)
        if name == "dac":  # one step late; the only episode end here is terminal, where a′ does not count
            next_action, step, kept["step"] = step.action, kept.get("step"), step
            if step is None:
                return {"theta": theta, "w": w}
        delta = step.reward + step.discount * q(w, step.next_x, next_action) - q(w, step.x, step.action)
        slope = derivative(lambda action: q(w, step.x, action), output(kind, theta, step.x))
        rates = A_V if kind == "network" else np.resize([A_V] + [A_W] * 2 * size, len(w))
        return {
            "theta": theta + A_THETA * jacobian(kind, theta, step.x) @ slope,
            "w": w + rates * delta * derivative(lambda w: q(w, step.x, step.action), w),
        }

    check(registry.agent_class(name)(approximator=kind, critic_rate=A_W, **COMMON), kind, size, expected)


def log_density(action, mean, std):
    return np.sum(-((action - mean) ** 2) / (2 * std**2) - np.log(std * np.sqrt(2 * np.pi)))


def policy_parts(kind, theta, step, scaled):
    """∇ log π, and π/β."""
    mean, y = np.split(output(kind, theta, step.x), 2)
    by_output = derivative(
        lambda z: log_density(step.action, z[: len(y)], SIGMA * np.exp(z[len(y) :])), np.append(mean, y)
    )
    std = SIGMA * np.exp(y)
    rho = np.exp(log_density(step.action, mean, std) - log_density(step.action, mean, SIGMA))
    return jacobian(kind, theta, step.x) @ (by_output * (np.tile(std**2, 2) if scaled else 1)), rho


def trace(kept, name, step, decay, gradient, rho=1.0):
    kept[name] = rho * (gradient + (0 if step.first else GAMMA * decay * kept[name]))
    return kept[name]


@shapes
@pytest.mark.parametrize(
    ("decay", "scaled", "critic"),
    [(0.0, False, "td"), (0.6, True, "td"), (0.6, False, "compatible"), (0.0, False, "natural")],
)
def test_stochastic_actor_critic(kind, size, decay, scaled, critic):
    def expected(weights, step, kept):
        theta, v, w = weights
        (psi, _), (delta, dv, _) = policy_parts(kind, theta, step, scaled), td_parts(kind, v, step)
        e_pi, new = trace(kept, "pi", step, decay, psi), {"v": v + A_V * delta * trace(kept, "v", step, decay, dv)}
        if critic == "td":
            return new | {"theta": theta + A_THETA * delta * e_pi}
        ascent = w if critic == "natural" else psi * (psi @ w)
        return new | {"theta": theta + A_THETA * ascent, "auxiliary": w + A_W * (delta * e_pi - psi * (psi @ w))}

    options = {
        "trace_decay": decay,
        "scale_scores": scaled,
        "compatible": critic != "td",
        "natural": critic == "natural",
    }
    check(upslope.StochasticAC(approximator=kind, critic_rate=A_W, **options, **COMMON), kind, size, expected)


@shapes
@pytest.mark.parametrize("decay", [0.0, 0.6])
def test_offpac(kind, size, decay):
    def expected(weights, step, kept):
        theta, v, h = weights
        (psi, rho), (delta, dv, next_dv) = policy_parts(kind, theta, step, False), td_parts(kind, v, step)
        e_v, e_pi = trace(kept, "v", step, decay, dv, rho), trace(kept, "pi", step, decay, psi, rho)
        return {
            "theta": theta + A_THETA * delta * e_pi,
            "v": v + A_V * (delta * e_v - step.discount * (1 - decay) * (h @ e_v) * next_dv),
            "auxiliary": h + A_U * (delta * e_v - (h @ dv) * dv),
        }

    agent = upslope.OffPAC(approximator=kind, trace_decay=decay, scale_scores=False, correction_rate=A_U, **COMMON)
    check(agent, kind, size, expected)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("name", ["copdac-b", "sac-b", "sac-b with a baseline"])
def test_bandit_learners(name, size):
    settings = {"learning_rate": A_THETA, "noise": SIGMA}
    agent = (
        upslope.COPDACB(**settings)
        if name == "copdac-b"
        else upslope.SACB(noise_rate=A_W, baseline="with" in name, **settings)
    )
    agent, rng = agent.suited_to(task(size)), np.random.default_rng(0)
    assert agent.horizon == 2 * size
    theta, action, reward = rng.normal(size=size), rng.normal(size=(2 * size, size)), rng.normal(size=2 * size)
    state = agent.init(task(size), rng)._replace(theta=theta)
    found = agent.learn(
        state,
        task(size).zeros(2 * size)._replace(action=action[:, None], reward=reward[:, None]),
        0,
        None,
    )
    weights = np.append(theta, np.full(size, np.log(SIGMA)))
    scores = np.array([derivative(lambda z, a=a: log_density(a, z[:size], np.exp(z[size:])), weights) for a in action])
    features = action - theta if name == "copdac-b" else scores
    *w, bias = np.linalg.pinv(np.column_stack([features, np.ones(2 * size)])) @ reward
    if name == "copdac-b":
        weights[:size] += A_THETA * np.array(w)
    else:
        weights += np.repeat([A_THETA, A_W], size) * np.mean(
            scores * (scores @ w + bias * (not agent.baseline))[:, None], 0
        )
    np.testing.assert_allclose(np.append(found.theta, found.log_std), weights, atol=2e-4)
