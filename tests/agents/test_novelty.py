"""SAC's bonus for unusual states."""

import jax
import numpy as np
import pytest

import upslope
from upslope.data import novelty
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.spaces.layout import ObservationLayout

STEPS = np.arange(400)


def test_the_bonus_goes_to_states_that_are_far_from_the_rest():
    states = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    states[[5, 500]] = [[9, 0, 0], [0, -9, 0]]
    bonus = np.asarray(novelty.bonus(states))
    assert set(bonus.argsort()[-2:]) == {5, 500}
    assert bonus.mean() == pytest.approx(0, abs=1e-5)
    assert not np.any(novelty.bonus(np.ones((600, 3), np.float32)))


@pytest.mark.parametrize(
    ("rewards", "falls", "needed"),
    [
        (0 * STEPS, False, 1),
        (STEPS == 70, False, 1),
        (0 * STEPS - 1, True, 1),
        (np.sin(STEPS), False, 0),
        (0 * STEPS + 1, True, 0),
    ],
    ids=["nothing", "one prize", "a cost of time", "dense", "paid to survive"],
)
def test_it_is_needed_only_where_rewards_say_little(rewards, falls, needed):
    layout = ObservationLayout(reals=1)
    rollout = Transition.zeros(len(STEPS), 1, layout, 1)._replace(
        reward=np.float32(rewards)[:, None],
        episode_step=np.int32(STEPS % 100)[:, None],
        terminated=(falls & (STEPS % 100 == 99))[:, None],
    )
    assert jax.jit(lambda units: novelty.need(units.update(rollout, 0.99)[0].rewards))(Units.empty(layout, 1)) == needed


@pytest.mark.parametrize(("options", "weight"), [({}, 0.3), ({"limits": {2: (-6, 6)}}, 0), ({"rate_limit": 0.5}, 0)])
def test_a_plant_with_limits_is_not_led_astray(options, weight):
    assert upslope.train("Pendulum-v1", "sac", stop_at=0, progress=False, **options).settings["novelty"] == weight


def test_nor_is_a_rig_even_after_a_simulator():
    simulated = upslope.train("Pendulum-v1", "sac", stop_at=0, progress=False)
    spaces = simulated.policy.observation_space, simulated.policy.action_space
    for trainee in (upslope.Trainee(*spaces, progress=False), upslope.Trainee.resume(simulated, progress=False)):
        assert trainee.close().settings["novelty"] == 0
