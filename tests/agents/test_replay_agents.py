"""What is particular to the agents that learn from replay: units, limits, noise and the user's own networks."""

import equinox as eqx
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from probes import PythonProbe, probe, same_state, small, stored, train

import upslope

deep_agents = pytest.mark.parametrize("name", ["ddpg", "td3", "sac"])


class Bandit(gymnasium.Env):
    """One step an episode. `payoff(action as a fraction of its range, rng)` is the reward."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, action_space, payoff):
        self.action_space, self.payoff, self.fractions = action_space, payoff, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        space = self.action_space
        assert action.dtype == space.dtype
        assert space.contains(action)
        self.fractions.append((action - space.low) / (space.high - space.low))
        return np.zeros(1, np.float32), self.payoff(self.fractions[-1], self.np_random), True, False, {}


def near(best):
    return lambda fraction, rng: -np.sum((fraction - best) ** 2)


@deep_agents
def test_lopsided_limits(name):
    space, best = Box(np.float32([0, -5, 100]), np.float32([1, -1, 300])), np.array([0.1, -4, 250])
    span = space.high - space.low
    run = train(Bandit(space, near((best - space.low) / span)), small(name, hidden=(32, 32)), steps=4000)
    np.testing.assert_allclose(run.policy([0]) / span, best / span, atol=0.05)


@deep_agents
def test_the_size_of_the_action_limits_changes_nothing(name):
    narrow, wide = (Bandit(Box(-limit, limit, (1,)), near(0.7)) for limit in (1, 1024))
    one, other = train(narrow, small(name)), train(wide, small(name))
    np.testing.assert_array_equal(narrow.fractions, wide.fractions)
    assert same_state(one, other)


def test_float64_limits_that_float32_cannot_represent():
    env = Bandit(Box(-0.1, 0.1, (1,), np.float64), near(2.0))
    run = train(env, small(noise=1.0))
    assert max(env.fractions) == 1
    assert env.action_space.contains(run.policy([0]))


@deep_agents
@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_unbounded_actions_are_refused_with_the_dimension(name, high):
    with pytest.raises(upslope.UpslopeError, match=r"dimension 1 has none.*finite low and high"):
        train(Bandit(Box(np.float32([0, 0]), np.float32([1, high])), near(0)), small(name))


def test_rare_large_costs_count_in_full():
    """A critic that compressed or clipped its targets would answer about −1 here."""
    env = Bandit(Box(-1, 1, (1,)), lambda fraction, rng: -101.0 if rng.random() < 0.05 else -1.0)
    run = train(env, small("ddpg", batch_size=512))
    actions = np.asarray(stored(run, "action")[:, 0])
    assert run.policy.q([0], actions).mean() == pytest.approx(stored(run, "reward").mean(), rel=0.25)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_observations_and_rewards_in_any_units(scale):
    class Awkward(PythonProbe):
        observation_space = Box(-np.inf, np.inf, (2,))

        def observe(self):
            return np.array([1000 + 50 * super().observe()[0], 1000.1])

    run = train(lambda: Awkward(penalty=scale, slope=0.5, spread=1, terminate_after=1))
    for x in (-0.8, 0.8):
        assert run.policy([1000 + 50 * x, 1000.1])[0] == pytest.approx(0.5 * x, abs=0.12)
    assert run.policy.q([1000, 1000.1], [0.5]) == pytest.approx(-0.25 * scale, rel=0.3)


def test_an_environment_that_reuses_its_array_learns_the_same():
    class Reusing(PythonProbe):
        def observe(self):
            self.__dict__.setdefault("buffer", np.zeros(1, np.float32))[:] = super().observe()
            return self.buffer

    assert same_state(train(lambda: Reusing(penalty=1, spread=1)), train(probe("python", penalty=1, spread=1)))


@pytest.mark.parametrize("kind", ["python", "compiled"])
def test_correlated_noise_is_independent_between_environments_and_restarts_with_episodes(kind):
    agent = small("ddpg", warmup=0, learning_rate=0.0, noise=0.1, noise_correlation=0.9)
    run = train(probe(kind), agent, num_envs=4, steps=8000)
    noise = (stored(run, "action")[:1980, :, 0] - run.policy([0])[0]).reshape(-1, 5, 4) / 0.1
    # From zero, the variance after t steps is 1 − 0.81ᵗ.
    np.testing.assert_allclose(noise.var((0, 2)), 1 - 0.81 ** np.arange(1, 6), rtol=0.15)
    assert abs(np.corrcoef(noise[:, 4].T) - np.eye(4)).max() < 0.2


@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_sacs_exploration_is_as_correlated_as_asked(correlation):
    agent = small("sac", warmup=0, learning_rate=0.0, noise_correlation=correlation)
    noise = np.arctanh(stored(train(probe("python"), agent), "action")[:1980, 0, 0].reshape(-1, 5))
    assert np.corrcoef(noise[:, 3], noise[:, 4])[0, 1] == pytest.approx(correlation, abs=0.15)


def test_noise_restarts_only_in_the_environment_that_ended():
    lengths = iter([3, 5])
    run = train(lambda: PythonProbe(terminate_after=next(lengths)), small("ddpg"), num_envs=2, stop_at=6)
    assert (run.arrays["noise_state"][:, 0] == 0).tolist() == [True, False]


@pytest.mark.parametrize(("rate", "updates"), [(1.0, 1920), (0.3, 576), (2.5, 4800)])
def test_updates_per_step_is_exact(rate, updates):
    # 2,000 steps end 16 into a rollout, and the first 64 are warm-up.
    assert train(probe("python"), small(updates_per_step=rate)).metrics[-1]["updates"] == updates


@pytest.mark.parametrize(
    ("layer_norm", "layers"),
    [(False, "Relu Dense Relu"), ("Last", "Relu Dense Norm Relu"), (True, "Norm Relu Dense Norm Relu")],
)
def test_layer_norm_picks_the_critics_layers(layer_norm, layers):
    heads = train(probe("python"), small("sac", hidden=(4, 4), layer_norm=layer_norm), stop_at=0).policy.heads
    assert " ".join(type(layer).__name__ for layer in heads.q) == f"Dense {layers} Dense Expectation Scale"
    assert "Norm" not in [type(layer).__name__ for layer in heads.action]


def own_network(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 16, 1, key=key)


@pytest.mark.parametrize(("name", "kind"), [("sac", "python"), ("td3", "compiled")])
def test_own_modules_train_save_and_resume(name, kind, tmp_path):
    agent, env = small(name, actor=own_network, critic=own_network), probe(kind, penalty=1, best=0.4, terminate_after=1)
    train(env, agent, out=tmp_path, stop_at=1000)
    run = upslope.resume(tmp_path, env, like=agent, progress=False)
    assert run.policy([0])[0] == pytest.approx(0.4, abs=0.15)
    assert upslope.load(tmp_path, like=agent).q([0], [0.1]) == run.policy.q([0], [0.1])
    assert upslope.evaluate(run.policy, env, episodes=2).mean > -0.03
    with pytest.raises(upslope.UpslopeError, match="like="):
        upslope.load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"discout": 0.9}, "Did you mean 'discount'"),
        ({"discount": 1.5}, "at least 0 and at most 1"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number"),
        ({"batch_size": 2.5}, "whole number"),
        ({"hidden": (64, 0)}, "each width in hidden"),
        ({"layer_norm": "first"}, 'unless "last", must be true or false'),
        ({"normalise": "no"}, "true or false"),
        ({"actor": "my.module:Net"}, "must be a function"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        upslope.TD3(**settings)
