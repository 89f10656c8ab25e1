"""What every agent must do, on both kinds of environment."""

import numpy as np
import pytest
from probes import BANDITS, DEEP, DISCRETE, GRADIENT, probe, same_state, small, train

import upslope
from upslope.agents import registry

AGENTS = list(registry.AGENTS)
ZERO = np.zeros(1, np.float32)

every_agent = pytest.mark.parametrize("name", AGENTS)
both_kinds = pytest.mark.parametrize("kind", ["python", "compiled"])
# Where the test that the two kinds agree already covers most of it.
compiled_if_slow = pytest.mark.parametrize("kind", ["python", pytest.param("compiled", marks=pytest.mark.slow)])


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in (*BANDITS, "reinforce")])
@compiled_if_slow
@pytest.mark.parametrize(
    ("terminate_after", "expected"),
    # Ending for good every fifth step: Q = 1 + 0.9 · (4/5) · Q. A time limit must not look like that.
    [(-1, 10.0), (5, 1 / (1 - 0.72)), (1, 1.0)],
    ids=["cut off", "terminated", "one step"],
)
def test_values_bootstrap_through_a_time_limit_only(name, kind, terminate_after, expected):
    agent = small(name, discount=0.9, quick_values=True)
    run = train(probe(kind, name in DISCRETE, pay=1, terminate_after=terminate_after), agent)
    assert run.policy.value(ZERO) == pytest.approx(expected, rel=0.1)


@every_agent
@compiled_if_slow
def test_learns_the_best_action_for_each_observation(name, kind):
    slope = 0 if name in BANDITS else -0.5  # they ignore the observation
    env = probe(kind, name in DISCRETE, penalty=1, best=0.3, slope=slope, spread=1, terminate_after=1)
    run = train(env, small(name), steps=2000 if name in DEEP + BANDITS else 4000)
    obs = np.array([[-0.7], [0.0], [0.7]], np.float32)
    if name in DISCRETE:
        assert run.policy(np.float32([[-0.7], [0.6]])).tolist() == [1, 0]
    else:
        np.testing.assert_allclose(run.policy(obs), 0.3 + slope * obs, atol=0.15)


@every_agent
@both_kinds
def test_a_seed_fixes_the_run_and_any_pause_leaves_it_unchanged(name, kind):
    env = probe(kind, name in DISCRETE, penalty=1, slope=0.5, spread=1)
    whole = train(env, small(name), seed=3)
    paused = train(env, small(name), seed=3, stop_at=1003)
    assert (paused.steps, paused.plan.steps) == (1003, 2000)
    resumed = upslope.resume(upslope.resume(paused, stop_at=1024, progress=False), progress=False)
    assert same_state(whole, resumed)
    assert paused.steps == 1003
    assert not same_state(whole, train(env, small(name), seed=4))


@every_agent
@compiled_if_slow
def test_the_saved_policy_is_the_policy(name, kind, tmp_path):
    run = train(probe(kind, name in DISCRETE, penalty=1, slope=0.5, spread=1), small(name), stop_at=500)
    run.policy.save(tmp_path / "p.safetensors")
    loaded, obs = upslope.load(tmp_path / "p.safetensors"), np.linspace(-1, 1, 7, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(loaded(obs), run.policy(obs))
    if name not in BANDITS:
        np.testing.assert_array_equal(loaded.value(obs), run.policy.value(obs))
    assert all(loaded.action_space.contains(loaded(one)) for one in obs)


@every_agent
def test_the_environment_counts_exactly_the_budget(name):
    env = probe("python", name in DISCRETE, pay=1)()
    run = train(env, small(name), stop_at=1003)
    assert env.steps == run.steps == 1003
    run = upslope.resume(run, progress=False)
    assert env.steps == run.steps == 2000


@every_agent
def test_python_and_compiled_environments_agree(name):
    agent = small(name) if name in DEEP + BANDITS + GRADIENT + DISCRETE else name
    python, compiled = (
        train(probe(kind, name in DISCRETE, penalty=1, best=0.3), agent, stop_at=300) for kind in ("python", "compiled")
    )
    np.testing.assert_allclose(python.policy(ZERO), compiled.policy(ZERO), atol=2e-3)
    if name not in BANDITS:
        np.testing.assert_allclose(python.policy.value(ZERO), compiled.policy.value(ZERO), atol=2e-3)


@every_agent
@compiled_if_slow
def test_a_learning_rate_that_blows_up_is_reported_as_divergence(name, kind):
    with pytest.raises(upslope.DivergenceError, match="learning rate"):
        train(probe(kind, name in DISCRETE, penalty=1000, best=0.3, spread=1), small(name, reckless=True))
