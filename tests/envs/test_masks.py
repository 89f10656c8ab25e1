"""Action masks in each way that environments give them."""

import functools
import sys

import cloudpickle
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from probes import small, stored, train
from toys import Sampler

import upslope
from upslope.envs.loading.source import Source
from upslope.plotting import predictions

# Other processes cannot import this file, so they are sent its classes whole.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

DQN = small("dqn")
slow = pytest.mark.slow


class Berths(gymnasium.Env):
    """Two of four berths are free. A higher one pays more, and one that is taken is an error."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(4)

    def seen(self):
        return np.float32(self.free)

    def shuffled(self):
        self.free = self.np_random.permutation(4) < 2
        return self.seen()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_step = 0
        return self.shuffled(), {}

    def step(self, action):
        assert self.free[action], "an illegal action"
        self.episode_step += 1
        return self.shuffled(), float(action), False, self.episode_step == 3, {}


class WithMethod(Berths):
    def action_masks(self):
        return self.free.tolist()


class Observed(Berths):
    observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, (4,), np.float64), tide=spaces.Box(0, 1, (1,)))

    def seen(self):
        return {"action_mask": np.float64(self.free), "tide": np.float32([self.episode_step / 3])}


class Masker(gymnasium.Wrapper):
    """As sb3-contrib's ActionMasker does."""

    def action_masks(self):
        return self.unwrapped.free


def flattened():
    return wrappers.FlattenObservation(Observed())


MASKED = {
    "method": WithMethod,
    "method under wrappers": lambda: wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(WithMethod(), 2)),
    "method of a wrapper": lambda: wrappers.TimeLimit(Masker(Berths()), 2),
    "observation": Observed,
    "flattened observation": flattened,
    "stacked observation": lambda: wrappers.FrameStackObservation(Observed(), 2),
    "dropped observation": lambda: wrappers.FilterObservation(Observed(), ["tide"]),
}


def assert_obeys(env, **options):
    run = train(env, DQN, steps=256, eval_every=128, **options)
    assert (stored(run, "next_action_mask")[~stored(run, "truncated")].sum(-1) == 2).all()
    return run


@pytest.mark.parametrize("kind", [name if name == "method" else pytest.param(name, marks=slow) for name in MASKED])
def test_every_kind_of_mask_is_obeyed_in_training_evaluation_checks_and_plots(kind):
    run = assert_obeys(MASKED[kind])
    assert (stored(run, "next_action_mask").sum(-1) == 2).all()
    assert upslope.check(MASKED[kind], steps=20).passed
    played = predictions.play(run.policy, Source(MASKED[kind]), 0.9)
    assert len(played.real) >= 20
    assert np.isfinite(played.real).all()


@slow
@pytest.mark.parametrize("name", ["ppo", "a2c", "reinforce", "q-learning", "sarsa"])
@pytest.mark.parametrize("env", [WithMethod, Observed])
def test_every_agent_obeys(name, env):
    assert train(env, small(name), steps=512, eval_every=256).mean_return <= 9


@slow
@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
@pytest.mark.parametrize("member", [WithMethod, Observed, flattened])
@pytest.mark.parametrize("wrapper", [None, wrappers.vector.DictInfoToList])
def test_vectors_obey(mode, member, wrapper):
    assert_obeys(lambda: (wrapper or (lambda env: env))(SyncVectorEnv([member] * 2, autoreset_mode=mode)))


@slow
@pytest.mark.parametrize("member", [WithMethod, Observed])
def test_other_processes_obey(member):
    assert_obeys(member, workers=2)
    assert_obeys(functools.partial(AsyncVectorEnv, [member] * 2, context="spawn"))


@slow
def test_a_vector_whose_observations_are_flattened_obeys():
    flat, listed = wrappers.vector.FlattenObservation, wrappers.vector.DictInfoToList
    assert_obeys(lambda: flat(listed(SyncVectorEnv([Observed] * 2))))
    assert_obeys(lambda: listed(flat(SyncVectorEnv([Observed] * 2))))


def test_a_policy_that_needs_a_mask_refuses_to_act_without_one(tmp_path):
    train(WithMethod, DQN, steps=256, out=tmp_path)
    policy, free = upslope.load(tmp_path), np.float32([1, 0, 0, 0])
    with pytest.raises(upslope.UpslopeError, match=r"trained with action masks.*policy\(obs, env.action_masks\(\)\)"):
        policy(free)
    assert policy(free, free) == 0


@slow
def test_a_policy_finds_the_mask_in_its_observation(tmp_path):
    train(Observed, DQN, steps=256, out=tmp_path)
    policy = upslope.load(tmp_path)
    assert policy({"action_mask": np.eye(4), "tide": np.zeros((4, 1))}).tolist() == [0, 1, 2, 3]
    assert policy({"action_mask": [1, 1, 0, 0], "tide": [0]}, [1, 0, 1, 1]) == 0
    with pytest.raises(upslope.UpslopeError, match="allows no action"):
        policy({"action_mask": [0, 0, 0, 0], "tide": [0]})


def test_a_mask_that_a_discrete_observation_does_not_foretell_is_needed():
    blind = wrappers.TransformObservation(WithMethod(), lambda obs: 0, spaces.Discrete(1))
    policy = train(blind, "sarsa", steps=64).policy
    with pytest.raises(upslope.UpslopeError, match="trained with action masks"):
        policy(0)


def test_an_observed_mask_of_the_wrong_size_is_refused():
    env = Observed()
    env.action_space = spaces.Discrete(5)
    with pytest.raises(upslope.EnvError, match=r"observation\['action_mask'\] has 4 entries, but Discrete\(5\)"):
        train(env, DQN)


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), np.float32([0, -np.inf, 0]), "holds -inf. Give 1 for an allowed action"),
        (spaces.MultiDiscrete([2, 2]), [0, -1e9, 0, 0], "holds -1000000000.0"),
        (spaces.MultiBinary(2), [True, False], "would force every switch"),
    ],
)
def test_a_mask_that_would_be_misread_is_refused(space, mask, message):
    env = Sampler(spaces.Discrete(2), space)
    env.action_masks = lambda: mask
    with pytest.raises(upslope.EnvError, match=message):
        train(env, small("ppo"))


def test_a_loop_of_your_own_must_give_its_masks_to_observe():
    with upslope.Trainee(Berths.observation_space, Berths.action_space, DQN, progress=False) as trainee:
        free = np.float32([0, 0, 1, 0])
        assert trainee.act(free, free) == 2
        trainee.observe(free, 1.0)
        with pytest.raises(upslope.UpslopeError, match="Give the mask to both"):
            trainee.act(free, free)


class CompiledBerths(upslope.Env):
    """A berth that is taken pays NaN."""

    free: int = 2
    max_episode_steps: int | None = 3
    observation_space = property(lambda self: spaces.Dict(action_mask=spaces.MultiBinary(4)))
    action_space = property(lambda self: Berths.action_space)

    def reset(self, key):
        return {"action_mask": jax.random.permutation(key, 4) < self.free}

    def step(self, state, action, key):
        return self.reset(key), jnp.where(state["action_mask"][action], action, jnp.nan), False


@slow
def test_a_compiled_environments_observed_mask():
    assert assert_obeys(CompiledBerths).policy({"action_mask": [0, 1, 0, 0]}) == 1
    with pytest.raises(upslope.EnvError, match="step 1: the action mask allows no action"):
        train(CompiledBerths(free=0), DQN)
