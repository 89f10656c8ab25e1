"""What is particular to the paper's actor-critics: their approximators, and the identities between them."""

import equinox as eqx
import gymnasium
import jax.numpy as jnp
import numpy as np
import plants
import pytest
from probes import PythonProbe, probe, small, train

import upslope
from upslope.agents import registry

TRACKING = {"penalty": 1, "best": 0.2, "slope": -0.5, "spread": 1, "terminate_after": 1}
OBS = np.float32([[-0.7], [0.0], [0.7]])


def weights(run, name):
    return run.arrays[f"agent/weights/{name}"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (upslope.COPDACGQ(correction_rate=0.0), upslope.COPDACQ()),
        (
            upslope.OffPAC(learn_noise=False, trace_decay=0.5, learning_rate=0.01, value_rate=0.5),
            upslope.StochasticAC(learn_noise=False, trace_decay=0.5),
        ),
    ],
    ids=["copdac-gq without its correction", "offpac with β = π"],
)
def test_identities(one, other):
    runs = [train(probe("compiled", penalty=1, slope=0.5, spread=1), agent) for agent in (one, other)]
    assert abs(weights(runs[0], "theta")).max() > 0.05
    for name in ("theta", "v"):
        np.testing.assert_allclose(weights(runs[0], name), weights(runs[1], name), atol=1e-4)


def polynomial(obs):
    return jnp.concatenate([obs, obs**2])


def own_network(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 16, 1, jnp.tanh, key=key)


@pytest.mark.parametrize(
    ("name", "settings", "chosen"),
    [
        ("copdac-q", {"features": polynomial}, "linear"),
        ("copdac-q", {"actor": own_network, "critic": own_network}, "network"),
        ("copdac-q", {"table_size": 200, "horizon": 8}, "tiles"),
        ("opdac", {"approximator": "network"}, "network"),
        (
            "stochastic-ac",
            {"approximator": "linear", "compatible": True, "learn_noise": False, "scale_scores": False},
            "linear",
        ),
    ],
    ids=["own features", "own modules", "hashed", "network", "linear"],
)
def test_any_approximator_learns_and_is_saved(name, settings, chosen, tmp_path):
    agent = registry.agent_class(name)(noise=0.2, learning_rate=0.003, **settings)
    run = train(probe("compiled", **TRACKING), agent, steps=40_000, out=tmp_path)
    assert run.agent.approximator == chosen
    np.testing.assert_allclose(run.policy(OBS), 0.2 - 0.5 * OBS, atol=0.2)
    np.testing.assert_array_equal(upslope.load(tmp_path, like=agent)(OBS), run.policy(OBS))


def test_the_parabola_critic_answers_in_the_environments_units():
    policy = train(
        probe("compiled", penalty=1000, best=0.3, terminate_after=1),
        small("opdac", noise=0.3, critic_rate=0.2),
        steps=40_000,
    ).policy
    actions = np.float32([[-0.1], [0.3], [0.6]])
    np.testing.assert_allclose(policy.q([0], actions), -1000 * (actions[:, 0] - 0.3) ** 2, atol=25)


@pytest.mark.usefixtures("optimised")
def test_sarsa_values_the_noisy_policy_and_q_learning_the_deterministic_one():
    """The reward is −a², so exploring with σ = 0.3 costs 0.09 a step. It does at a time limit too."""
    settings = {"discount": 0.9, "noise": 0.3, "learning_rate": 0.0, "value_rate": 0.005, "critic_rate": 0.1}
    env = probe("compiled", penalty=1)
    assert train(env, upslope.DAC(**settings), steps=100_000).policy.value([0]) == pytest.approx(-0.81, abs=0.05)
    assert train(env, upslope.OPDAC(**settings), steps=100_000).policy.value([0]) == pytest.approx(0, abs=0.05)


def test_without_noise_the_on_policy_actor_never_moves():
    run = train(probe("compiled", penalty=1, best=0.5), upslope.DAC(noise=0.0))
    assert not weights(run, "theta").any()
    assert run.policy.value([0]) < -1


@pytest.mark.slow
def test_the_default_network_regulates_a_plant_in_its_own_units():
    untrained = train(plants.Oven, "copdac-q", steps=15_000, stop_at=0)
    runs = untrained, upslope.resume(untrained, progress=False)
    before, after = (upslope.evaluate(run.policy, plants.Oven, 10).mean for run in runs)
    assert after / before < 0.1


class Unbounded(PythonProbe):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))


def test_unbounded_observations_get_a_network_and_never_tiles():
    assert train(Unbounded, "copdac-q", stop_at=10).settings["approximator"] == "network"
    with pytest.raises(upslope.UpslopeError, match="entry 0 has none"):
        train(Unbounded, upslope.COPDACQ(approximator="tiles"))


def test_observations_outside_their_stated_limits_are_not_clipped():
    env = probe("compiled", penalty=1, slope=0.25, spread=3, terminate_after=1)  # its space says ±1
    policy = train(env, upslope.COPDACQ(noise=0.2, learning_rate=0.003), steps=100_000).policy
    assert policy([2.7])[0] - policy([1.3])[0] > 0.15


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_units_of_reward_change_nothing(scale):
    plain, scaled = (
        train(probe("compiled", **TRACKING | {"penalty": size}), upslope.COPDACQ()).policy for size in (1, scale)
    )
    np.testing.assert_allclose(scaled(OBS), plain(OBS), atol=1e-3)
    np.testing.assert_allclose(scaled.value(OBS) / scale, plain.value(OBS), atol=1e-3)


def test_features_written_with_numpy_are_explained():
    with pytest.raises(upslope.UpslopeError, match=r"jax\.numpy"):
        train(probe("python"), upslope.COPDACQ(features=lambda obs: np.array([obs[0], 1.0])))


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("seed", range(3))
def test_a_small_cost_of_living_drives_the_search_for_a_goal(seed):
    """The puddles cost far more than a step does, and it would be easy to settle for keeping out of them."""
    run = train("upslope/PuddleWorld-v0", upslope.COPDACQ(discount=0.999), steps=100_000, seed=seed)
    assert upslope.evaluate(run.policy, episodes=3).mean > -100
