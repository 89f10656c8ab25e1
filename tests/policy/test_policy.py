import itertools
import subprocess
import sys

import equinox as eqx
import numpy as np
import pytest
from gymnasium import spaces
from policy.exported import box, samples, stacked, untrained

import upslope
from upslope.agents import registry

UNIT, LOPSIDED, GEARS = box([-1, -1], [1, 1]), box([0, 100], [1, 300]), spaces.Discrete(3, start=-1)
NESTED = spaces.Dict(pose=UNIT, room=spaces.Discrete(4, start=2))
OBS, BATCH = np.float32([0.1, 0.2]), np.array(samples(UNIT, 7))


def policy_of(name, **settings):
    return untrained(name, UNIT, GEARS if name in ("dqn", "q-learning", "a2c") else LOPSIDED, **settings)


@pytest.mark.parametrize("name", ["td3", "sac", "dqn", "q-learning", "copdac-q", "dac"])
def test_a_batch_equals_its_members_and_value_is_q_at_the_action(name):
    policy = policy_of(name)
    action = policy.action_space.sample()
    for method in (policy, policy.value, lambda obs: policy.q(obs, action)):
        np.testing.assert_allclose(method(BATCH), [method(one) for one in BATCH], rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(method(BATCH[None]), method(BATCH)[None], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(policy.value(BATCH), policy.q(BATCH, policy(BATCH)), atol=1e-5)
    assert isinstance(policy.value(OBS), float)


def test_a_nested_batch_equals_its_members():
    actions = spaces.Tuple([GEARS, spaces.MultiBinary(2)])
    policy, members = untrained("ppo", NESTED, actions), samples(NESTED, 20)
    for found, expected in zip(
        policy(stacked(NESTED, members)), stacked(actions, [*map(policy, members)]), strict=True
    ):
        np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_allclose(np.add.reduceat(policy.probabilities(members[0]), [0, 3, 5]), 1)


def test_history_follows_actions_and_not_questions():
    policy = policy_of("td3", history=3)
    first, second = policy(BATCH[0]), policy(BATCH[1])
    assert policy.value(BATCH[1]) == pytest.approx(policy.q(BATCH[1], second), abs=1e-5)
    policy.reset()
    assert (policy(BATCH[1]) != second).all()
    policy.reset()
    np.testing.assert_array_equal(policy(BATCH[0]), first)
    policy.value(BATCH[2])
    with pytest.raises(upslope.UpslopeError):
        policy([np.nan, 0])
    np.testing.assert_array_equal(policy(BATCH[1]), second)


def test_masks_rule_out_actions_probabilities_and_values():
    policy, only = policy_of("a2c", q_critic=True), np.eye(3, dtype=np.int8)
    np.testing.assert_array_equal(policy(BATCH[:3], only), [-1, 0, 1])
    np.testing.assert_array_equal(policy(BATCH[:3], [0, 0, 1]), [1, 1, 1])
    np.testing.assert_array_equal(policy.probabilities(BATCH[:3], only), only)
    assert policy.value(OBS, only[2]) == pytest.approx(policy.q(OBS, 1))
    assert policy.value(OBS) == pytest.approx(policy.q(OBS) @ policy.probabilities(OBS))


def test_sampling_follows_the_probabilities_and_the_mask_and_keeps_continuous_means():
    policy, mask = untrained("ppo", UNIT, spaces.Tuple([LOPSIDED, GEARS])), [1, 0, 1]
    policy.rng = np.random.default_rng(0)
    valves, gears = policy(np.tile(OBS, (4000, 1)), mask, sample=True)
    np.testing.assert_allclose(np.bincount(gears + 1) / 4000, policy.probabilities(OBS, mask), atol=0.03)
    np.testing.assert_allclose(valves, np.tile(policy(OBS)[0], (4000, 1)), rtol=1e-5)
    first, again = (policy.choose(BATCH, None, np.random.default_rng(1)) for _ in range(2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, policy.choose(BATCH, None))


def test_the_usual_masks_hold_unless_one_is_given():
    policy = untrained("q-learning", spaces.Discrete(3, start=5), GEARS, usual_masks=np.eye(3, dtype=bool))
    assert ([policy(5), policy(7)], list(policy([6, 7])), policy(5, [0, 1, 0])) == ([-1, 1], [0, 1], 0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("td3", lambda p: p([1, 2, 3]), r"^The observation has shape \(3,\)"),
        ("td3", lambda p: p([0, np.nan]), "^Entry 1 of the observation is nan"),
        ("td3", lambda p: p("up"), "^The observation 'up' does not fit"),
        ("td3", lambda p: p.value((OBS, {})), "^The observation .* does not fit"),
        ("td3", lambda p: p(BATCH[:0]), "empty"),
        ("td3", lambda p: p([3.4e38, -3.4e38]), "overflowed"),
        ("td3", lambda p: p.q(OBS), "needs an action"),
        ("td3", lambda p: p.q(OBS, "up"), "^The action 'up' does not fit"),
        ("td3", lambda p: p.q(OBS, [0, np.nan]), "not finite"),
        ("td3", lambda p: p.q(BATCH, BATCH[:2]), r"shape \(7,\), but that of actions has \(2,\)"),
        ("td3", lambda p: p.probabilities(OBS), "no probabilities"),
        ("dqn", lambda p: p(OBS, sample=True), "no probabilities"),
        ("td3", lambda p: p.save(None), "needs the path"),
        ("td3", lambda p: p.save("."), "is a folder"),
        ("ppo", lambda p: p.q(OBS, [0, 100]), "no action values"),
        ("dqn", lambda p: p.q(OBS, 2), "is not in Discrete"),
        ("dqn", lambda p: p(OBS, [0, 0, 0]), "allows no action"),
        ("dqn", lambda p: p(OBS, [1, 1]), "^The action mask has 2 entries"),
        ("dqn", lambda p: p(BATCH, np.ones((2, 3))), "that of masks has"),
        ("dqn", lambda p: p(OBS, np.ones((2, 3))), "more action masks"),
    ],
)
def test_mistakes_are_explained(name, call, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        call(policy_of(name, hidden=(8,), spread=0.1))


def test_a_policy_runs_without_jax(tmp_path):
    (policy := policy_of("td3")).save(tmp_path / "p")
    code = "import sys, upslope; print(upslope.load('p')([0.5, 0])[0], 'jax' in sys.modules)"
    action, imported = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert (np.float32(action), imported) == (policy([0.5, 0])[0], "False")


def test_a_users_own_module_is_given_again(tmp_path):
    def make(inputs, outputs, key):
        return eqx.nn.Linear(inputs, outputs, key=key)

    (policy := policy_of("td3", actor=make)).save(tmp_path / "p")
    with pytest.raises(upslope.UpslopeError, match="like=agent"):
        upslope.load(tmp_path / "p")
    np.testing.assert_array_equal(upslope.load(tmp_path / "p", like=upslope.TD3(actor=make))(OBS), policy(OBS))


@pytest.mark.parametrize("name", registry.AGENTS)
def test_whatever_the_settings_a_saved_policy_opens(name, tmp_path):
    kind, box = registry.agent_class(name), spaces.Box(-1, 1, (2,))
    usual = kind().settings()
    variants = [{key: not value} for key, value in usual.items() if isinstance(value, bool)] + [{"history": 2}] * (
        name != "svg"
    )
    families = [{"approximator": one} for one in ("tiles", "linear", "network")] if "approximator" in usual else [{}]
    actions, opened = box if kind.takes == "continuous" else spaces.Discrete(3), 0
    for family, variant in itertools.product(families, variants):
        try:
            policy = untrained(name, box, actions, **family, **variant)
        except upslope.UpslopeError:  # settings that do not go together
            continue
        policy.save(tmp_path / "policy")
        assert np.array_equal(upslope.load(tmp_path / "policy")([0.3, -0.2]), policy([0.3, -0.2]))
        opened += 1
    assert opened >= len(variants)
