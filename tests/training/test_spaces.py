"""Training on every kind of space, with no wrappers."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import same_state, small, stored, train
from toys import Sampler

import upslope
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv
from upslope.storage import migrations

PPO = upslope.PPO(hidden=(16,), horizon=64, batch_size=64, epochs=4, learning_rate=0.01, filters=(4,))
UNIT = spaces.Box(-1, 1, (1,))
slow = pytest.mark.slow
swamped = pytest.mark.xfail(raises=AssertionError, strict=True, reason="Its steps shrink as its features multiply.")


def pictured():
    rest = spaces.Tuple([spaces.Discrete(2, start=5), spaces.Box(-1, 1, (2,), np.float64), spaces.MultiBinary((2, 3))])
    return spaces.Dict(rest=rest, camera=spaces.Box(0, 255, (6, 6, 3), np.uint8))


@pytest.mark.parametrize(
    "agent",
    [
        PPO,
        pytest.param(upslope.A2C(hidden=(16,), filters=(4,), learning_rate=0.01, history=1), marks=slow),
        pytest.param(upslope.Reinforce(hidden=(16,), filters=(4,), horizon=32, history=1), marks=slow),
        pytest.param(upslope.DQN(hidden=(16,), filters=(4,), batch_size=32), marks=slow),
        pytest.param(upslope.SAC(hidden=(32,), filters=(4,), batch_size=32), marks=slow),
        pytest.param(upslope.TD3(hidden=(32,), filters=(4,), batch_size=32), marks=slow),
        pytest.param(upslope.COPDACQ(history=1), marks=[slow, swamped]),
        pytest.param(upslope.StochasticAC(history=1), marks=[slow, swamped]),
    ],
    ids=lambda agent: agent.name,
)
@pytest.mark.slow
def test_images_mixed_with_vectors_in_nested_spaces(agent, tmp_path):
    def pay(obs, action):
        return -abs(float(np.ravel(action)[0]) - (obs["rest"][0] - 5))

    def env():
        return Sampler(pictured(), spaces.Box(0, 1, (1,)) if agent.takes == "continuous" else spaces.Discrete(2), pay)

    train(env, agent, steps=3000 if agent is PPO else 10_000, out=tmp_path)
    assert upslope.evaluate(upslope.load(tmp_path), env).mean > -0.2  # any that ignores the observation gets -0.5


@pytest.mark.slow
def test_ppo_learns_actions_that_mix_continuous_and_discrete_parts(tmp_path):
    choices = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 1))])
    grid, valve = spaces.MultiDiscrete([[2, 3], [4, 5]]), spaces.Box(-0.1, 0.1, (1,), np.float64)

    def pay(obs, action):
        (gear, bits), right = action["choices"], (action["grid"] == [[1, 0], [3, 2]]).sum()
        return right + 2 * (gear == obs - 3) + bits.sum() - 20 * abs(action["valve"][0] - 0.05)

    env = Sampler(spaces.Discrete(3, start=2), spaces.Dict(valve=valve, choices=choices, grid=grid), pay)
    train(env, PPO, steps=6000, out=tmp_path)
    for obs in (2, 3, 4):
        action = upslope.load(tmp_path)(obs)
        assert env.action_space.contains(action)
        assert pay(obs, action) > 7.6  # of 8


@pytest.mark.parametrize("name", ["q-learning", pytest.param("dqn", marks=slow)])
def test_offsets_are_right_in_training_and_after_loading(name, tmp_path):
    env = Sampler(spaces.Discrete(19, start=2), spaces.Discrete(3, start=-1), lambda obs, a: a == obs % 3 - 1)
    train(env, name, steps=3000, out=tmp_path)
    np.testing.assert_array_equal(upslope.load(tmp_path)(np.arange(2, 21)), np.arange(2, 21) % 3 - 1)


@slow
def test_blackjacks_tuple_trains():
    run = train("Blackjack-v1", "q-learning", steps=30_000)
    assert upslope.evaluate(run.policy, episodes=3000).mean > -0.13  # always sticking gets -0.18


def test_unbounded_actions_are_learnt_or_refused_with_the_remedy():
    wide = spaces.Box(np.float32([-1, -np.inf]), np.float32([1, np.inf]))
    env = Sampler(UNIT, wide, lambda obs, action: -abs(action[1] - 2))
    with pytest.raises(upslope.UpslopeError, match=r"(?s)\b1\b.*ppo"):
        train(env, "sac")
    assert upslope.train(env, steps=1024, stop_at=0, progress=False).agent.name == "ppo"
    assert train(env, PPO, steps=6000).policy([0])[1] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("name", "observation_space", "action_space", "suggested"),
    [
        ("td3", UNIT, spaces.Discrete(2), "dqn"),
        ("sac", spaces.Discrete(4), spaces.Discrete(2), "q-learning"),
        ("dqn", UNIT, UNIT, "sac"),
        ("dqn", UNIT, spaces.MultiDiscrete([2, 3]), "ppo"),
        ("copdac-q", UNIT, spaces.Tuple([UNIT, spaces.Discrete(2)]), "ppo"),
        ("sarsa", spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2), "dqn"),
        ("q-learning", pictured(), spaces.Discrete(2), "dqn"),
    ],
)
def test_an_agent_that_cannot_take_a_space_names_one_that_can(name, observation_space, action_space, suggested):
    env = Sampler(observation_space, action_space)
    with pytest.raises(upslope.UpslopeError, match=f"Use {suggested}"):
        train(env, name)
    assert not hasattr(env, "obs")  # it was never even reset
    assert train(env, suggested, stop_at=0).agent.name == suggested


def test_an_environment_that_reuses_its_array_trains_the_same():
    class Reusing(gymnasium.ObservationWrapper):
        buffer = np.zeros(1, np.float32)

        def observation(self, obs):
            self.buffer[:] = obs
            return self.buffer

    def env():
        return Sampler(spaces.Box(-1, 1, (1,)), UNIT, lambda obs, action: obs[0] * action[0], length=4)

    assert same_state(train(env), train(lambda: Reusing(env())))


class Strict(gymnasium.Wrapper):
    def reset(self, **options):
        obs, self.info = self.env.reset(**options)
        return obs, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *rest, self.info = self.env.step(action)
        return *rest, self.info


def taxi():
    return Strict(gymnasium.make(max(name for name in gymnasium.registry if name.startswith("Taxi-"))))


@pytest.mark.parametrize(
    "name", ["q-learning", *(pytest.param(name, marks=slow) for name in ("sarsa", "dqn", "ppo", "a2c", "reinforce"))]
)
def test_no_masked_action_is_taken_in_training_or_evaluation(name):
    run = train(taxi, name, steps=3000, num_envs=2, eval_every=1500)
    assert run.mean_return >= -200  # an illegal pick-up or drop-off costs 10 more
    assert upslope.check(taxi, steps=200).passed


class Doors(upslope.Env):
    """The lit door pays 1, and a locked one NaN."""

    max_episode_steps: int | None = 4
    observation_space = property(
        lambda self: spaces.Dict(lit=spaces.Discrete(3, start=1), rest=spaces.Tuple([spaces.Box(0, 1, (2,))]))
    )
    action_space = property(lambda self: spaces.Discrete(3, start=1))

    def reset(self, key):
        return jax.random.permutation(key, 3)  # the lit door, then the locked one

    def observe(self, doors):
        return {"lit": doors[0] + 1, "rest": (jnp.ones(2) / 2,)}

    def action_mask(self, doors):
        return jnp.arange(3) != doors[1]

    def step(self, doors, action, key):
        return self.reset(key), jnp.where(action - 1 == doors[1], jnp.nan, action - 1 == doors[0]), False


def test_a_compiled_environment_with_nested_observations_and_masks():
    run = train(Doors, small("dqn", discount=0.0), num_envs=2)
    assert upslope.evaluate(run.policy, Doors).mean == 4
    assert upslope.evaluate(run.policy, GymnasiumEnv(Doors()), 5).mean == 4
    assert set(stored(run, "next_action_mask").sum(-1).ravel()) == {2}


@pytest.mark.parametrize(
    ("shape", "given", "image", "channels"),
    [
        ((30, 40, 6), None, (30, 40, 6), "last"),
        ((24, 32, 12), None, (24, 32, 12), "last"),
        ((19, 9, 9), None, (9, 9, 19), "first"),
        ((9, 9, 19), None, (9, 9, 19), "last"),
        ((6, 30, 40), None, (30, 40, 6), "first"),
        ((2, 3, 20, 30), None, (20, 30, 6), "first"),
        ((2, 20, 30, 3), None, (20, 30, 6), "last"),
        ((12, 6, 7), "first", (6, 7, 12), "first"),
    ],
)
def test_an_images_channels_are_found_shown_and_stored(shape, given, image, channels, tmp_path, capsys):
    env, settings = Sampler(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2)), {"channels": given}
    upslope.train(env, "ppo", settings=settings | {"filters": (4,), "horizon": 64}, stop_at=0).policy.save(
        tmp_path / "p"
    )
    assert f"channels={channels}" in capsys.readouterr().err
    assert upslope.load(tmp_path / "p").observations.layout.images == (image,)


def test_a_policy_from_format_1_keeps_its_reading_of_an_image():
    env = Sampler(spaces.Box(0, 255, (6, 8, 5), np.uint8), spaces.Discrete(2))
    policy = train(env, dataclasses.replace(PPO, channels="first"), stop_at=0).policy
    later = ("channels", "datum", "mask_from", "anchored")
    document = {key: value for key, value in policy.document().items() if key not in later}
    old = upslope.Policy.from_document(migrations.policy(document, 1), None)
    obs = env.observation_space.sample()
    np.testing.assert_array_equal(old.probabilities(obs), policy.probabilities(obs))


def test_a_long_history_of_few_states_gets_an_agent_that_can_hold_it():
    env = Sampler(spaces.Discrete(12), spaces.Discrete(2))
    chosen = [upslope.train(env, settings={"history": n}, stop_at=0, progress=False).agent.name for n in (2, 100)]
    assert chosen == ["q-learning", "dqn"]


def test_an_unsupported_part_is_named_with_the_way_round_it():
    env = Sampler(spaces.Dict(view=UNIT, orders=spaces.Text(9)), UNIT)
    with pytest.raises(upslope.UpslopeError, match=r"observation\['orders'\].*leave 'orders' out.*FilterObservation"):
        train(env)
    assert train(gymnasium.wrappers.FilterObservation(env, ["view"]), stop_at=0).steps == 0


def test_a_space_of_the_old_gym_is_called_that():
    old = type("Box", (), {"__module__": "gym.spaces.box"})
    with pytest.raises(upslope.UpslopeError, match=r"action is a Box of the old gym.*import gymnasium as gym"):
        train(Sampler(UNIT, old()))


@pytest.mark.parametrize("outer", [lambda env: env, gymnasium.wrappers.RecordEpisodeStatistics])
@pytest.mark.parametrize("vector", [False, True])
def test_a_wrapper_whose_reset_takes_no_seed_is_named(outer, vector):
    class Dated(gymnasium.Wrapper):
        def reset(self):
            return self.env.reset()

    def env():
        return outer(Dated(Sampler(UNIT, UNIT)))

    with pytest.raises(upslope.UpslopeError, match=r"Dated needs reset\(self, \*, seed=None, options=None\)"):
        train(gymnasium.vector.SyncVectorEnv([env]) if vector else env)


def test_an_action_with_one_limit_is_explored_from_that_limit():
    env = Sampler(UNIT, spaces.Box(273, np.inf, (1,)), lambda obs, action: -abs(action[0] - 275))
    assert train(env, PPO, steps=6000).policy([0])[0] == pytest.approx(275, abs=0.3)


class Noisy(upslope.Env):
    """Keeps random keys of two kinds in its state."""

    max_episode_steps: int | None = 5
    observation_space = action_space = property(lambda self: UNIT)

    def reset(self, key):
        return {"level": jnp.zeros(1), "key": key, "own": jax.random.split(jax.random.key(1), 3)}

    def observe(self, state):
        return state["level"]

    def step(self, state, action, key):
        kept, used = jax.random.split(state["key"])
        level = jax.random.uniform(used, (1,)) - jax.random.uniform(state["own"][0])
        return state | {"level": level, "key": kept}, -abs(action - level)[0], False


@slow
def test_a_compiled_environment_with_keys_in_its_state_trains_and_resumes(tmp_path):
    whole = train(Noisy, steps=300, eval_every=150)
    train(Noisy, steps=300, eval_every=150, stop_at=102, out=tmp_path)
    assert same_state(whole, upslope.resume(tmp_path, Noisy, progress=False))
    assert len(np.unique(stored(whole, "reward"))) > 250
    assert upslope.check(Noisy, steps=20).passed
    assert upslope.train_many(Noisy, [(small(), 0)], steps=200, evaluations=2)[0].diverged_at is None
