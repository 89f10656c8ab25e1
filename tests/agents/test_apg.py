"""The gradient through the environment: against exact answers, and where a plain one would fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import probe, same_state, train

import upslope
from upslope.agents.base import Task
from upslope.agents.value_gradient.base import trusted, within_reach
from upslope.data.transition import NOISE_GRADIENT
from upslope.envs.builtin.linear_quadratic import LinearQuadratic
from upslope.nn.layers import Dense
from upslope.training.drivers import compiled, differentiated, state

GAIN, DISCOUNT = np.array([[0.3, -0.2]], np.float32), 0.9


class Linear(upslope.APG):
    def behaviour(self, state):
        return (Dense(GAIN.T, np.zeros(1, np.float32)),), ()


def played(env, copies):
    agent = Linear(discount=DISCOUNT, noise=0.0, smoothing=0.0, horizon=100)
    task = Task.of(env.observation_space, env.action_space, None, copies, 10**7)
    agent = agent.ready_for(task)
    setup = compiled.set_up(agent, task, env, 0)
    start = compiled.started(setup, state.initial(agent, task, 0))
    return jax.device_get(jax.jit(differentiated.play)(setup, start, jnp.arange(100))[1])


def test_the_gradient_is_that_of_the_exact_q():
    env = LinearQuadratic(noise=0.0, max_episode_steps=None)
    rollout = played(env, 4)
    exact = env.exact(GAIN, DISCOUNT).action_gradient(rollout.obs[:10], rollout.action[:10])
    np.testing.assert_allclose(rollout.extras[NOISE_GRADIENT][:10], exact, atol=1e-4)


def test_theorem_1_then_gives_the_exact_policy_gradient_of_a_noisy_plant():
    env = LinearQuadratic(noise=0.3, max_episode_steps=None)
    rollout = played(env, 4000)
    terms = np.einsum("t,tna,tns->nas", DISCOUNT ** np.arange(100), rollout.extras[NOISE_GRADIENT], rollout.obs)
    exact, error = env.exact(GAIN, DISCOUNT).gradient, terms.std(0) / np.sqrt(len(terms))
    assert (abs(terms.mean(0) - exact) < 4 * error).all()
    assert error.max() < 0.03 * abs(exact).max()


class Slide(upslope.Env):
    """A point that each action moves. Arrays choose its rewards and its ending, so every variant shares one program."""

    p: dict
    max_episode_steps: int | None = 50

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, **changes):
        usual = {
            "wage": 0,
            "slope": 0,
            "bowl": 0,
            "prize": 0,
            "fine": 0,
            "edge": np.inf,
            "growth": 1,
            "scale": 1,
            "shift": 0,
        }
        self.p = {name: np.array(value, np.float32) for name, value in (usual | changes).items()}

    def reset(self, key):
        return jax.random.uniform(key, (1,), minval=-1)

    def step(self, state, action, key):
        p = self.p
        after = p["growth"] * state + 0.3 * action + 0.03 * jax.random.normal(key, (1,))
        x = after[0]
        # The square root's derivative is not finite at zero, and so makes the reward's NaN, for x below −0.9.
        smooth = p["slope"] * x - p["bowl"] * (x - 0.5) ** 2 + 0 * jnp.sqrt((x > -0.9) * x**2)
        return after, p["wage"] + smooth + p["prize"] * (abs(x - 0.5) < 0.25) - p["fine"] * (x > 1.2), x > p["edge"]

    def observe(self, state):
        return self.p["scale"] * state + self.p["shift"]


AGENT = upslope.APG(hidden=(8,), horizon=16, discount=0.9, learning_rate=0.01)


def trained(env, steps=100_000, **options):
    return train(env, AGENT, steps=steps, **options)


def resting_place(env):
    policy, x = trained(env).policy, np.float32([-0.5])
    for _ in range(50):
        x = env.p["growth"] * x + 0.3 * policy(env.p["scale"] * x + env.p["shift"])
    return x[0]


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(Slide(bowl=1), id="a smooth reward"),
        pytest.param(Slide(bowl=1e-6, scale=1e-3, shift=1), id="other units"),
        pytest.param(Slide(bowl=1, wage=-1000), id="a wage"),
        pytest.param(Slide(bowl=1, growth=1.2), id="an unstable plant"),
        pytest.param(Slide(prize=1), id="a reward with no slope"),
    ],
)
def test_it_finds_the_best_place(env):
    assert resting_place(env) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(Slide(wage=1, slope=0.5, edge=1.2), id="it forfeits a wage"),
        pytest.param(Slide(slope=0.5, fine=10), id="it costs a fine"),
        pytest.param(Slide(wage=-1, slope=0.5, edge=1.2, fine=100), id="it ends a cost, for a larger fine"),
    ],
)
def test_it_stops_short_of_an_edge_that_the_reward_leads_it_to(env):
    assert 0.3 < resting_place(env) < 1.2


def test_a_run_resumes_exactly_from_within_a_rollout(tmp_path):
    env = Slide(bowl=1)
    whole = trained(env, 4000)
    assert trained(env, 4000, stop_at=1500, out=tmp_path).steps == 1488
    assert same_state(whole, upslope.resume(tmp_path, env, progress=False))
    assert not same_state(whole, trained(env, 4000, seed=1))


def test_a_fault_and_a_divergence_are_reported():
    with pytest.raises(upslope.EnvError, match="at its step 1: the reward is not finite"):
        trained(Slide(wage=np.nan))
    damaged = trained(env := Slide(bowl=1), 4000, stop_at=512)
    damaged.arrays["agent/actor/moments/0/mean"] = np.nan * damaged.arrays["agent/actor/moments/0/mean"]
    with pytest.raises(upslope.DivergenceError):
        upslope.resume(damaged, env, progress=False)


@pytest.mark.parametrize(("wanted", "taken"), [(0.001, 0.001), (5.0, 0.01)])
def test_a_step_is_shortened_only_if_it_changes_the_output_too_much(wanted, taken):
    before, after = ((Dense(np.full((1, 1), gain, np.float32), np.zeros(1, np.float32)),) for gain in (0, wanted))
    (layer,) = within_reach(before, after, jnp.array([[2.0], [-2.0]]), reach=0.02)
    assert layer.weight.item() == pytest.approx(taken)


def test_a_slope_that_has_exploded_counts_for_less_than_an_ordinary_one():
    ordinary, exploded = trusted(jnp.array([[1.0, -2.0], [1e6, 1.0]]))
    np.testing.assert_allclose(ordinary, [1, -2], rtol=0.01)
    assert abs(exploded).max() < 0.01


def test_what_cannot_be_differentiated_is_refused_with_the_remedy():
    class Iterative(Slide):
        def step(self, state, action, key):
            after = jax.lax.while_loop(lambda x: abs(x[0]) > 1, lambda x: x / 2, state + action)
            return after, -(after[0] ** 2), False

    with pytest.raises(upslope.UpslopeError, match="cannot take gradients through this environment, so use ppo"):
        trained(Iterative())
    with pytest.raises(upslope.UpslopeError, match="must be a compiled one"):
        trained(probe("python"))
