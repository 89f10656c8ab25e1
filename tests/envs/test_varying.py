"""`vary`: arguments that are drawn for each episode."""

import gymnasium
import jax
import numpy as np
import pytest
from probes import same_state, train
from servo import Servo

import upslope
from upslope.envs.loading.source import Source
from upslope.envs.loading.varying import check_vary


class Dial(gymnasium.Env):
    """It shows its arguments."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, delay=0, gain=0.0):
        self.shown = np.float32([delay, gain])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown, {}

    def step(self, action):
        return self.shown, 0.0, False, self.np_random.random() < 0.2, {}


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ([3, 5, 8], "x=3,5,8"),
        ((0.5, 2), "x=0.5..2"),
        ([3], "x=3,"),
        (["a,b", "c"], "x='a,b','c'"),
        ([[1], [2]], "x=[1],[2]"),
    ],
)
def test_values_are_stored_as_they_are_typed(given, text):
    assert check_vary("vary", {"x": given}) == check_vary("vary", [text]) == (text,)


def test_each_episode_draws_its_own_and_the_run_resumes_exactly(tmp_path):
    vary = {"delay": [3, 5, 8], "gain": (0.5, 2)}
    whole = train(Dial, vary=vary, steps=400)
    (delays, gains) = whole.policy.trained_ranges.values()
    assert (delays, gains) == ((3, 8), pytest.approx((0.5, 2), abs=0.1))
    train(Dial, vary=vary, steps=400, stop_at=203, out=tmp_path).close()
    assert same_state(upslope.resume(tmp_path, Dial, replay_episode=True, progress=False), whole)


def test_a_compiled_environment_plays_each_episode_as_one_of_its_variants():
    mixture = Source(Servo).varying(("delay=1,3",)).make()

    def first_move(key):
        state = mixture.reset(key)
        for _ in range(3):
            state, *_ = mixture.step(state, np.float32([12]), key)
        return state[0], mixture.observe(state)[1]

    variant, angle = jax.jit(jax.vmap(first_move))(jax.random.split(jax.random.key(0), 8))
    assert (set(variant.tolist()), mixture.dt) == ({0, 1}, Servo.dt)
    np.testing.assert_array_equal(angle > 0.04, variant == 0)


@pytest.mark.parametrize(
    ("env", "vary", "message"),
    [
        (Dial(), {"delay": [1]}, "give its class"),
        (Dial, {"dealy": [1]}, "Cannot build Dial"),
        (Dial, {"delay": (3, 5, 8)}, "a list of up to"),
        (Dial, {"gain": (2, 1)}, "low end first"),
        (Dial, {"gain": [object()]}, "numbers or text"),
    ],
)
def test_what_cannot_be_varied_is_refused(env, vary, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        train(env, vary=vary)
