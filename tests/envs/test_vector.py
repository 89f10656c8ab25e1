import functools
import sys

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from probes import same_state, stored, train
from toys import Counter, counters

import upslope

# Other processes cannot import this file, so they are sent its classes whole.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

DQN = upslope.DQN(hidden=(8,), batch_size=8, warmup=32, n_step=1)
WRAPPERS = {
    "bare": lambda env: env,
    "counted": wrappers.RecordEpisodeStatistics,
    "transformed": lambda env: wrappers.TransformObservation(env, lambda obs: obs + 0),
}
every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)


def assert_counts(run, lengths):
    """Every real transition is one that a lone Counter makes, in order."""
    for i, length in enumerate(lengths):
        real = stored(run, "episode_step")[:, i] >= 0
        count = np.arange(real.sum()) % length
        ended = count + 1 == length
        assert len(count) >= 0.7 * len(real)
        expected = {
            "obs": count,
            "next_obs": count + 1,
            "reward": count + 1,
            "episode_step": count,
            "action": count % 2,
        }
        expected |= {"terminated": ended & (length == 3), "truncated": ended & (length != 3)}
        for field, values in expected.items():
            np.testing.assert_array_equal(stored(run, field)[real, i].ravel(), values, field)
        np.testing.assert_array_equal(stored(run, "next_action_mask")[real, i], np.eye(2)[(count + 1) % 2])


def train_and_evaluate(env, lengths=(3, 5)):
    run = train(env, DQN, steps=256)
    assert_counts(run, lengths)
    assert run.steps == 256
    result = upslope.evaluate(run.policy, env, 4)
    assert result.lengths.tolist() == list(lengths * 4)[:4]
    assert result.returns.tolist() == [length * (length + 1) / 2 for length in lengths * 4][:4]
    env.close()
    return run


@every_mode
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_autoreset_mode_gives_the_same_transitions(mode, wrapper):
    if (wrapper, mode) == ("transformed", AutoresetMode.SAME_STEP):
        pytest.skip("Gymnasium's observation wrappers refuse this mode")
    run = train_and_evaluate(WRAPPERS[wrapper](counters("sync", mode, copy=False)))
    if wrapper == "bare" or mode is not AutoresetMode.NEXT_STEP:
        lengths = iter([3, 5])
        assert same_state(run, train(lambda: Counter(next(lengths)), DQN, steps=256, num_envs=2))


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("wrapper", ["bare", "counted"])
@pytest.mark.parametrize("shared_memory", [True, False])
def test_asynchronous_vectors(mode, wrapper, shared_memory):
    train_and_evaluate(WRAPPERS[wrapper](counters("async", mode, shared_memory=shared_memory)))


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("wrapper", ["bare", "counted"])
def test_a_vector_of_one(mode, wrapper):
    train_and_evaluate(WRAPPERS[wrapper](counters("sync", mode, (5,))), (5,))


@every_mode
def test_a_paused_vector_continues_exactly_and_a_stored_one_at_fresh_episodes(mode, tmp_path, capsys):
    def env():
        return WRAPPERS["counted"](counters("sync", mode))

    whole = train(env, DQN, steps=256, eval_every=128)
    paused = train(env, DQN, steps=256, eval_every=128, stop_at=102)  # just after an episode's end
    assert same_state(whole, upslope.resume(paused, progress=False))
    assert whole.mean_return == (3 * 6 + 2 * 15) / 5
    assert upslope.resume(paused).steps == 256
    assert "resumes at a fresh one" in capsys.readouterr().err
    with pytest.raises(upslope.UpslopeError, match="has 3 environments of its own, but the run has 2"):
        upslope.resume(paused, counters("sync", mode, (3, 3, 3)))


def test_gymnasiums_native_vector():
    run = train(lambda: gymnasium.make_vec("CartPole-v1", 4), DQN, steps=1003, eval_every=500)
    assert (run.steps, run.plan.num_envs) == (1000, 4)
    real = stored(run, "episode_step") >= 0
    obs, after = stored(run, "obs")[real], stored(run, "next_obs")[real]
    np.testing.assert_allclose(after[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)  # no step spans a reset
    assert (stored(run, "reward")[real] == 1).all()
    assert stored(run, "terminated").sum() > 5
    result = upslope.evaluate(run.policy, gymnasium.make_vec("CartPole-v1", 4), 10)
    np.testing.assert_array_equal(result.returns, result.lengths)
    assert len(result.returns) == 10


def test_short_episodes_are_not_over_counted():
    policy = train(counters("sync", AutoresetMode.SAME_STEP), DQN, steps=256, stop_at=0).policy
    result = upslope.evaluate(policy, counters("sync", AutoresetMode.SAME_STEP, (1, 100)), 10)
    assert result.lengths.mean() == 50.5


@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_nan_names_its_environment(field):
    env = counters("sync", AutoresetMode.NEXT_STEP)
    spoilt = {"reward": gymnasium.wrappers.TransformReward, "observation": gymnasium.wrappers.TransformObservation}
    env.envs[1] = spoilt[field](env.envs[1], lambda x: x * np.nan if x == 4 else x, *[None] * (field != "reward"))
    with pytest.raises(upslope.EnvError, match=f"Environment 1 of 2.*step 4: .*{field} is nan") as caught:
        train(env, DQN, steps=256)
    assert caught.value.run.steps == 6


@every_mode
def test_infos_as_a_list(mode):
    train_and_evaluate(wrappers.DictInfoToList(counters("sync", mode)))


class Particular(Counter):
    def reset(self, *, seed=None, options=None):
        if options is not None:
            self.length = options["length"]
        return super().reset(seed=seed)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED], ids=lambda mode: mode.name)
@pytest.mark.parametrize("apart", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_member_that_is_reset_alone_gets_no_options(mode, apart):
    kind = functools.partial(gymnasium.vector.AsyncVectorEnv, context="spawn") if apart else SyncVectorEnv
    train_and_evaluate(kind([functools.partial(Particular, length) for length in (3, 5)], autoreset_mode=mode))


def test_a_vector_that_resets_in_the_same_step_without_saying_so_is_refused():
    inner = counters("sync", AutoresetMode.SAME_STEP)

    class Silent(gymnasium.vector.VectorEnv):
        reset, step = inner.reset, inner.step

    env = Silent()
    for name in ("num_envs", "observation_space", "single_observation_space", "action_space", "single_action_space"):
        setattr(env, name, getattr(inner, name))
    with pytest.raises(upslope.EnvError, match=r"info has final_obs, so it resets in the same step.*SAME_STEP"):
        train(env, DQN, steps=256)
