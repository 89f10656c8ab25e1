"""Memory that a run finds it needs."""

import gymnasium
import numpy as np
import pytest
from probes import same_state, small, train
from training.test_baseline import Tank

import upslope


def blind(name, seen):
    env = gymnasium.make(name)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (len(seen),))
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[seen], space)


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0"])
def test_a_fully_measured_plant_needs_none_however_nonlinear(name):
    assert [upslope.check(name, steps=512, seed=seed).hidden_state for seed in range(3)] == [None] * 3


@pytest.mark.parametrize(("name", "seen"), [("Pendulum-v1", [0, 1]), ("CartPole-v1", [0, 2])])
def test_an_unmeasured_speed_is_found(name, seen):
    assert upslope.check(blind(name, seen), steps=512).hidden_state


def test_check_says_how_long_the_dead_time_is():
    report = upslope.check(Tank)
    assert report.dead_time == 3
    assert "about 3 steps of dead time" in str(report)


def test_a_run_gains_memory_with_no_further_step_and_resumes_exactly_from_before_that(tmp_path, capsys):
    whole = train(plant := Tank(), steps=700, progress=True)
    assert "about 3 steps of dead time" in " ".join(capsys.readouterr().err.split())
    assert whole.policy.observations.layout.filters.lags == 8
    assert sum(map(len, plant.episodes)) == 700
    assert sum(row["episodes"] for row in whole.metrics) == 13  # the last ends within an unfinished rollout

    # The new agent's replay holds the steps from before it too, with the memory that they would have had.
    last_flows = 5 + 5 * whole.arrays["agent/replay/rows/obs"][1:50, 0, 8]
    np.testing.assert_allclose(last_flows, [action for _, action in plant.episodes[0][:49]], atol=1e-5)

    assert train(Tank, steps=700, stop_at=333, out=tmp_path).policy.observations.layout.filters is None
    assert same_state(whole, upslope.resume(tmp_path, Tank, replay_episode=True, progress=False))


def test_memory_0_keeps_a_policy_stateless():
    assert train(Tank, steps=600, settings={"memory": 0}).policy.observations.layout.memory is None


def test_a_loop_of_your_own_gains_it_too():
    plant = Tank()
    with upslope.Trainee(plant.observation_space, plant.action_space, small(), steps=600, progress=False) as trainee:
        while not trainee.finished:
            obs, ended = plant.reset(seed=trainee.steps)[0], False
            while not ended:
                obs, reward, _, ended, _ = plant.step(trainee.act(obs))
                trainee.observe(obs, reward, truncated=ended)
    assert trainee.run.policy.observations.layout.filters
