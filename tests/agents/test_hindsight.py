"""Goals that are relabelled in hindsight, and a discount that waits for a late prize."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from probes import same_state, small
from training.test_trainee import drive

import upslope
from upslope.data.hindsight import Goals, Hindsight
from upslope.data.replay import Replay
from upslope.data.transition import Transition
from upslope.data.units.rewards import RewardScale
from upslope.spaces.observations import Observations

FAR = 1_000.0  # so that each goal has a datum


class Reach(gymnasium.Env):
    """A point that is paid only within a tiny distance of its goal, where chance hardly ever takes it."""

    box = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    observation_space = spaces.Dict({"observation": box, "achieved_goal": box, "desired_goal": box})
    action_space = spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.steps = self.np_random.uniform(-1, 1, (2, 3)), 0
        return self.seen(), {}

    def seen(self):
        return {"observation": self.place, "achieved_goal": FAR + self.place, "desired_goal": FAR + self.goal}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + 0.2 * action, -1, 1), self.steps + 1
        return self.seen(), self.compute_reward(self.place, self.goal, {}), False, self.steps == 20, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1)


def test_a_new_goal_comes_from_later_in_the_same_episode_and_is_paid_for():
    box = spaces.Box(-np.inf, np.inf, (1,))
    seen = Observations(spaces.Dict({"achieved_goal": box, "desired_goal": box}))
    seen.measure_from(np.float32([100, 7]))
    goals = Goals.of(seen, lambda achieved, desired, info: -abs(achieved - desired)[:, 0])
    place = np.arange(12, dtype=np.float32)  # episodes of five steps, the last unfinished; the goal is 7 throughout
    before, after = (np.stack([x, 0 * x], -1)[:, None] for x in (place, place + 1))
    steps = Transition.zeros(12, 1, seen.layout, 1)._replace(
        obs=before, next_obs=after, reward=-94.5 - place[:, None], episode_step=np.int32(place % 5)[:, None]
    )
    bits = jax.random.bits(jax.random.key(0), (2, 2_000))
    replay = Replay.empty(16, 1, seen.layout, 1).add(steps)
    batch = jax.tree.map(
        np.asarray, replay.sample(bits[0], 1, 0.9, RewardScale(), Hindsight.drawn(goals, 0.8, bits[1]))
    )
    start, goal = batch.obs[:, 0], batch.obs[:, 1] + 7 - 100
    new = batch.obs[:, 1] != 0
    assert new.mean() == pytest.approx(0.8, abs=0.03)
    later = {(row, end + 1) for row in range(12) for end in range(row, 12) if row // 5 == end // 5}
    assert set(zip(start[new], goal[new], strict=True)) == later
    np.testing.assert_array_equal(batch.next_obs[:, 1], batch.obs[:, 1])
    np.testing.assert_allclose(batch.reward, -abs(start + 1 - goal) - 0.5)  # the half is no part of the goal's reward


@pytest.mark.slow
def test_by_default_a_goal_that_chance_never_finds_is_reached(optimised):
    def successes(**settings):
        run = upslope.train(Reach, steps=12_000, settings=settings, progress=False)
        return np.mean(upslope.evaluate(run.policy, Reach, 50).returns > -20)

    assert successes() > 0.9
    assert successes(hindsight=0) < 0.5


def test_it_is_on_by_default_and_resumes_exactly(tmp_path):
    whole = upslope.train(Reach, small(), steps=300, progress=False)
    upslope.train(Reach, small(), steps=300, stop_at=170, out=tmp_path, progress=False).close()
    assert whole.settings["hindsight"] == 0.8
    assert same_state(upslope.resume(tmp_path, Reach, replay_episode=True, progress=False), whole)


@pytest.mark.slow
def test_a_run_goes_on_without_it_in_a_loop_of_your_own(tmp_path):
    upslope.train(Reach, small(), steps=300, stop_at=160, out=tmp_path, progress=False).close()
    with upslope.Trainee.resume(tmp_path, progress=False) as trainee:
        drive(trainee, Reach())
    assert trainee.run.steps == 300


def test_it_is_off_where_a_wrapper_changes_the_reward_and_refused_if_asked_for():
    def scaled():
        return gymnasium.wrappers.TransformReward(Reach(), lambda reward: 5 * reward)

    assert upslope.train(scaled, small(), steps=300, stop_at=0, progress=False).settings["hindsight"] == 0
    with pytest.raises(upslope.UpslopeError, match="hindsight needs"):
        upslope.train(scaled, small(hindsight=0.5), steps=300, progress=False)


@pytest.mark.slow
def test_a_reward_for_one_pair_at_a_time_is_learnt_from_too():
    class OneAtATime(Reach):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return -float(np.linalg.norm(achieved_goal - desired_goal) > 0.1)

    runs = [upslope.train(env, small(), steps=128, progress=False) for env in (Reach, OneAtATime)]
    assert same_state(*runs)


class Wait(gymnasium.Env):
    """The first action takes 1 and ends the episode, or else waits for 100."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def __init__(self, delay=500):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([1, 0]), {}

    def step(self, action):
        takes, self.steps = self.steps == 0 and action == 0, self.steps + 1
        reward = 1 if takes else 100 * (self.steps == self.delay)
        return np.float32([0, self.steps / self.delay]), reward, bool(reward), False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "taken"), [({}, 100), ({"discount": 0.98}, 1)])
def test_it_waits_for_a_late_prize_unless_it_is_given_a_discount(settings, taken, optimised):
    run = upslope.train(Wait, settings=settings, progress=False)
    assert upslope.evaluate(run.policy, Wait, 1).mean == taken


@pytest.mark.parametrize(("delay", "low", "high"), [(500, 0.997, 0.999), (20, 0.99, 0.99)])
def test_the_discount_rises_only_for_prizes_that_are_late(delay, low, high):
    run = upslope.train(
        Wait, small("dqn", updates_per_step=0.01), env_args={"delay": delay}, steps=3_000, progress=False
    )
    assert low - 1e-6 <= run.metrics[-1]["discount"] <= high + 1e-6
