"""The bias and variance of policy gradient estimators, measured against exact gradients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope import tabular
from upslope.agents.on_policy import reinforce
from upslope.agents.on_policy.reinforce import Reinforce
from upslope.common.arrays import Array, NumpyArray
from upslope.envs.builtin.linear_quadratic import LinearQuadratic
from upslope.reproduce import figures
from upslope.reproduce.protocol import Benchmark, Lab, centre, finals

DISCOUNT = 0.9
CORRIDOR = 8
DEVIATIONS = (0.03, 0.1, 0.3, 1.0)
DIMENSIONS = (1, 2, 4, 8, 16, 32)
COLOURS = dict(
    zip(reinforce.ESTIMATORS, ("#d55e00", "#e69f00", "#cc79a7", "#009e73", "#0072b2", "#56b4e9"), strict=True)
)
CURVES = Benchmark("cartpole", "Learning CartPole", "upslope/CartPole-v1", 100_000, 21, episodes=5)


def corridor(discount: float) -> tabular.MDP:
    """Step left or right, slipping a fifth of the time. A step costs 1, and leaving by the far end pays 10."""
    transitions = np.zeros((CORRIDOR + 1, 2, CORRIDOR + 1))
    for state in range(CORRIDOR):
        for action, chance_of_right in enumerate((0.2, 0.8)):
            transitions[state, action, state + 1] += chance_of_right
            transitions[state, action, max(state - 1, 0)] += 1 - chance_of_right
    rewards = 10 * transitions[:, :, CORRIDOR] - 1
    transitions[CORRIDOR, :, CORRIDOR] = 1
    rewards[CORRIDOR] = 0
    ends = np.arange(CORRIDOR + 1) == CORRIDOR
    return tabular.MDP(transitions, rewards, discount, start=np.eye(CORRIDOR + 1)[0], terminal=ends)


class Estimates(NamedTuple):
    samples: NumpyArray  # [episodes, weights]: each episode's estimate
    estimated: NumpyArray  # the exact quantity that they estimate
    gradient: NumpyArray  # the exact gradient of the undiscounted return


def reinforce_estimates(episodes: int, seed: int = 0, longest: int = 200) -> dict[str, Estimates]:
    """Of a softmax policy in the corridor. The baselines are exact: the mean return, and V."""
    mdp = corridor(DISCOUNT)
    env = mdp.as_env()
    logits = np.tile([-0.6, 0.6], (CORRIDOR + 1, 1))
    undiscounted = tabular.policy_gradient(corridor(1.0), logits)
    discounted = tabular.policy_gradient(mdp, logits)
    pi = discounted.probabilities
    values = discounted.values

    def step(carry: tuple[Any, jax.Array], key: jax.Array) -> tuple[tuple[Any, jax.Array], tuple[Array, ...]]:
        state, live = carry
        action_key, step_key = jax.random.split(key)
        action = jax.random.categorical(action_key, jnp.asarray(logits)[env.observe(state)])
        after, reward, ended = env.step(state, action, step_key)
        return (after, live & ~ended), (env.observe(state), action, reward * live, env.observe(after), live)

    def episode(key: jax.Array) -> tuple[Array, ...]:
        return jax.lax.scan(step, (env.reset(key), jnp.array(True)), jax.random.split(key, longest))[1]

    keys = jax.random.split(jax.random.key(seed), episodes)
    played = jax.device_get(jax.jit(jax.vmap(episode, out_axes=1))(keys))  # each is [time, episodes]
    length = played[-1].any(1).sum()  # of the longest episode
    state, action, reward, after, live = (array[:length] for array in played)
    episode_step = np.arange(length)[:, None] * live
    visit = np.nonzero(live)[1], state[live]  # the episode and the state of each step
    score = np.eye(2)[action[live]] - pi[state[live]]  # ∇log π
    td_error = reward + DISCOUNT * values[after] - values[state]
    average = np.average(values, weights=undiscounted.visits)
    found = {}
    for name in reinforce.ESTIMATORS:
        baseline = values[state] if name == "baseline" else average
        psi = reinforce.psi(name, reward, episode_step, DISCOUNT, baseline, td_error)
        samples = np.zeros((episodes, *logits.shape))
        np.add.at(samples, visit, np.asarray(psi)[live][:, None] * score)
        # With the outer γᵗ dropped, states count by their undiscounted visits.
        advantage = (undiscounted if name in ("episode", "to-go") else discounted).advantage
        estimated = undiscounted.visits[:, None] * pi * advantage
        found[name] = Estimates(samples.reshape(episodes, -1), estimated.ravel(), undiscounted.gradient.ravel())
    return found


def relative_variance(samples: NumpyArray, truth: NumpyArray) -> float:
    """How many samples bring the standard error down to the gradient's own length."""
    return float(samples.var(0).sum() / (truth**2).sum())


def relative_error(found: NumpyArray, truth: NumpyArray) -> float:
    return float(np.linalg.norm(found - truth) / np.linalg.norm(truth))


def linear_quadratic_estimates(
    size: int, std: float, count: int, seed: int = 0
) -> dict[str, tuple[NumpyArray, NumpyArray]]:
    """Single-step estimates of ∇K J for the policy u = Kx with exact critics, each with the gradient it estimates."""
    env = LinearQuadratic(states=4, actions=size)
    rng = np.random.default_rng(seed)
    gain = np.zeros((size, 4))
    found = {}
    for name, noise in (("deterministic", 0.0), ("stochastic", std), ("stochastic with V", std)):
        exact = env.exact(gain, DISCOUNT, noise)
        # A Gaussian with the second moment of the discounted state distribution, whose mass is 1 / (1 − γ).
        x = rng.multivariate_normal(np.zeros(4), exact.moment * (1 - DISCOUNT), count)
        action = x @ gain.T + noise * rng.normal(size=(count, size))
        if noise:
            weight = exact.q(x, action) - (exact.value(x) if "V" in name else 0)
            direction = (action - x @ gain.T) / noise**2 * weight[:, None]
        else:
            direction = exact.action_gradient(x, action)
        found[name] = ((direction[:, :, None] * x[:, None]).reshape(count, -1) / (1 - DISCOUNT), exact.gradient.ravel())
    return found


def _estimators(lab: Lab, quick: bool) -> None:
    figure, (of_variance, of_bias, of_curves) = figures.subplots(3)
    benchmark = CURVES._replace(steps=20_000, evaluations=6) if quick else CURVES
    estimates = reinforce_estimates(5_000 if quick else 100_000)
    names = list(COLOURS)
    series = {name: {"agent": Reinforce.name, "estimator": name} for name in (names[::4] if quick else names)}
    results = lab.train(benchmark, series, 2 if quick else 20)
    for name, (samples, estimated, gradient) in estimates.items():
        variance = relative_variance(samples, estimated)
        bias = relative_error(estimated, gradient)
        of_variance.barh(name, variance, color=COLOURS[name])
        of_bias.bar_label(of_bias.barh(name, bias, color=COLOURS[name]), fmt="%.2f", padding=3)
        if name in results:
            figures.band(of_curves, results[name], name, COLOURS[name])
        lab.summarise(
            benchmark._replace(key="reinforce"),
            name,
            variance=variance,
            bias=bias,
            error_of_mean=relative_error(samples.mean(0), estimated),
            final_return=centre(finals(results.get(name, []))),
        )
    of_variance.set(
        title="Variance in the corridor", xscale="log", xlim=(1, None), xlabel="variance / squared length of the mean"
    )
    of_bias.set(
        title="Bias in the corridor", xlabel="distance from the undiscounted gradient / its length", xlim=(0, 1)
    )
    of_curves.set(title=benchmark.title, ylabel="return")
    of_variance.invert_yaxis()
    of_bias.invert_yaxis()
    figures.in_thousands(of_curves)
    figures.finish(figure, lab.out / "estimators.png", with_paper=False)


def _deterministic(lab: Lab, quick: bool) -> None:
    figure, (by_std, by_size) = figures.subplots(2)
    colours = {
        "deterministic": figures.DETERMINISTIC,
        "stochastic": figures.STOCHASTIC,
        "stochastic with V": figures.GREEN,
    }
    rows = [
        {
            "series": name,
            "actions": size,
            "std": std,
            "variance": relative_variance(samples, gradient),
            "error_of_mean": relative_error(samples.mean(0), gradient),
        }
        for size in DIMENSIONS
        for std in DEVIATIONS
        for name, (samples, gradient) in linear_quadratic_estimates(size, std, 2_000 if quick else 100_000).items()
    ]
    lab.append("deterministic.csv", rows)
    for axes, varied, held, value in ((by_std, "std", "actions", 4), (by_size, "actions", "std", 0.3)):
        for name, colour in colours.items():
            points = [(row[varied], row["variance"]) for row in rows if (row["series"], row[held]) == (name, value)]
            axes.loglog(*zip(*points, strict=True), "o-", color=colour, label=name)
        axes.set_ylabel("variance / squared length of the gradient")
    by_std.set(title="4 action dimensions", xlabel="the policy's deviation σ")
    by_size.set(title="σ = 0.3", xlabel="action dimensions")
    figures.finish(figure, lab.out / "deterministic.png", with_paper=False)


def reproduce(lab: Lab, quick: bool, sweep: bool) -> None:
    _estimators(lab, quick)
    _deterministic(lab, quick)
