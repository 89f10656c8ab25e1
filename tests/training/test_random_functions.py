"""A compiled environment may use any of `jax.random`."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import train

import upslope
from upslope.compiling import programs, streams
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations

ONES, EYE = np.ones(2, np.float32), np.eye(2, dtype=np.float32)
# Each function's arguments after its key.
CALLS = {
    **dict.fromkeys(["bernoulli", "bits", "cauchy", "exponential", "gumbel", "laplace", "logistic", "maxwell"], ()),
    **dict.fromkeys(["normal", "rademacher", "uniform"], ()),
    **dict.fromkeys(["ball", "choice", "orthogonal", "permutation"], (2,)),
    **dict.fromkeys(["chisquare", "gamma", "generalized_normal", "geometric", "loggamma", "lognormal"], (0.5,)),
    **dict.fromkeys(["pareto", "poisson", "rayleigh", "t", "wald"], (0.5,)),
    **dict.fromkeys(["beta", "binomial", "double_sided_maxwell", "f", "weibull_min"], (2.0, 0.5)),
    **dict.fromkeys(["categorical", "dirichlet"], (ONES,)),
    "multinomial": (3, ONES / 2),
    "multivariate_normal": (ONES, EYE),
    "randint": ((), 0, 3),
    "triangular": (0.0, 0.5, 1.0),
    "truncated_normal": (-1.0, 1.0),
}


class Shop(upslope.Env):
    """Takes in what `draw` gives at each step."""

    draw: object = lambda key: jax.random.poisson(key, 3.0)
    max_episode_steps: int = 50
    observation_space = action_space = property(lambda self: gymnasium.spaces.Discrete(2))

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return state, jnp.sum(self.draw(key)), False


class Carrying(Shop):
    """Draws from a key in its state."""

    def reset(self, key):
        return key

    def step(self, state, action, key):
        later, now = jax.random.split(state)
        return later, self.draw(now), False

    def observe(self, state):
        return 0


class Mixing(Carrying):
    """Begins with a key of its own, and goes on with those that it is given."""

    def reset(self, key):
        return jax.random.key(7)

    def step(self, state, action, key):
        return key, 6 * jax.random.uniform(state), False


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_every_function_can_be_traced(name):
    env = Shop(lambda key: getattr(jax.random, name)(key, *CALLS[name]))
    envs = programs.Frozen.of(env).batched(Observations(env.observation_space), Actions(env.action_space))
    keys = streams.key(streams.key_data(0), streams.Purpose.DYNAMICS, 0)[None]
    with jax.numpy_rank_promotion("allow"):
        jax.eval_shape(lambda: envs.step(envs.reset(keys), np.zeros((1, 2), np.float32), keys))


@pytest.mark.parametrize("kind", [Shop, *(pytest.param(kind, marks=pytest.mark.slow) for kind in (Carrying, Mixing))])
def test_draws_that_need_jaxs_default_keys_have_their_true_mean(kind, tmp_path):
    train(kind, upslope.QLearning(), steps=2_000, stop_at=1_000, out=tmp_path)
    run = upslope.resume(tmp_path, env=kind, progress=False)
    assert np.mean([row["train_return"] for row in run.metrics]) == pytest.approx(150, abs=8)
    returns = upslope.evaluate(run.policy, kind, 200).returns
    assert (np.mean(returns), np.std(returns)) == pytest.approx((150, 150**0.5), abs=4)
    assert upslope.check(kind, steps=20).passed


def test_any_other_environment_keeps_the_quicker_keys():
    assert programs.Frozen.of(Shop(jax.random.normal)).key_kind == streams.PHILOX
