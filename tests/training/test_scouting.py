"""With no options, a plant that has a set point and hidden state is trained as if `track` had been given."""

import collections

import gymnasium
import numpy as np
import pytest

import upslope
from benchmarks import lqg


class Tank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, delay=4, shows_set_point=True):
        self.delay, self.shows_set_point, self.steps = delay, shows_set_point, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.wanted = 0.0, self.np_random.uniform(-0.3, 0.3)
        self.on_their_way = collections.deque([0.0] * self.delay)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.on_their_way.append(action[0])
        self.level += 0.2 * (self.on_their_way.popleft() - self.level)
        return self.observe(), -abs(self.wanted - self.level), False, False, {}

    def observe(self):
        return np.array([self.level, self.wanted - (0 if self.shows_set_point else self.level)], np.float32)


def chosen(env, **options):
    settings = upslope.train(env, stop_at=0, progress=False, **options).settings
    return settings["agent"], settings.get("track")


def test_the_track_is_found_and_the_run_says_so(capsys):
    run = upslope.train(Tank, stop_at=0)
    assert (run.agent.name, run.policy.observations.layout.filters.tracked) == ("svg", ((0, 1),))
    assert "with the track that a trial found (0=1)" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(("shows_set_point", "steps"), [(True, 512), (False, 2048)])
def test_a_fully_measured_plant_keeps_its_agent_after_a_short_trial(shows_set_point, steps):
    env = Tank(0, shows_set_point)
    assert (chosen(env), env.steps) == (("sac", None), steps)


def test_a_plant_with_dead_time_and_no_set_point_gets_a_model_if_its_cost_is_a_regulators():
    assert chosen(Tank(shows_set_point=False)) == ("svg", None)
    assert chosen(gymnasium.wrappers.TransformReward(Tank(shows_set_point=False), lambda r: np.sin(60 * r))) == (
        "sac",
        None,
    )


@pytest.mark.parametrize("options", [{"steps": 20_000}, {"rate_limit": 0.1}, {"settings": {"memory": 0}}])
def test_no_trial_is_taken_against_the_users_settings(options):
    env = Tank()
    assert (chosen(env, **options), env.steps) == (("sac", None), 0)


@pytest.mark.slow
def test_with_no_options_a_linear_plant_with_dead_time_comes_near_the_optimal_controller(optimised):
    run = upslope.train(lqg.Spring, seed=1, progress=False)
    ours, best = (upslope.evaluate(one, lqg.Spring, episodes=50).mean for one in (run.policy, lqg.LQG()))
    assert (run.agent.name, ours / best) == ("svg", pytest.approx(1.05, abs=0.05))
