"""A layer or a memory that is written once, in array code, serves NumPy, JAX, files, ONNX and C."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from gymnasium import spaces
from policy.exported import assert_follows, assert_same, box, every_runtime, samples, stacked

import upslope
from upslope.common.arrays import Array, clip, library, row
from upslope.nn import layers, pytrees  # noqa: F401
from upslope.nn.layers import Dense, Heads, forward
from upslope.nn.symbolic import FUNCTIONS, Symbol
from upslope.policy.policy import Origin, Policy
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.observations import Observations
from upslope.storage.names import stored_as

READINGS, VALVES = box([-1, -1, -1], [1, 1, 1]), box([-np.inf] * 2, [np.inf] * 2)
ACTIONS = {"continuous": VALVES, "mixed": spaces.Tuple([VALVES, spaces.MultiDiscrete([3, 2], start=[-1, 4])])}


@stored_as("w", "limit")
class Gate(NamedTuple):
    """It means nothing, and uses every operation that a symbol has."""

    weight: Array
    limit: Array

    def __call__(self, x):
        xp = library(x)
        mixed = x @ self.weight
        gated = mixed * xp.tanh(mixed) - xp.arcsinh(-x).mean(-1, keepdims=True)
        shares = xp.exp(gated) / xp.exp(gated).sum(-1, keepdims=True)
        inside = (x > -0.3) & ~(x >= 0.4) | (x[..., :1] <= -0.8)
        bent = xp.where(inside, xp.sinh(x), xp.log(1 + xp.sqrt(abs(x)))) + (x < 0) * xp.floor(x[..., -1:])
        joined = xp.concatenate([xp.clip(3 * shares, 0.5, row(self.limit, x)), 0.5 - bent], -1)
        return joined[..., 1:] - xp.maximum(joined[..., :-1], 0.1 * joined[..., :1])


class Averages(NamedTuple):
    """Moving averages of the readings and of the actions, and a clamped integral of reading 0 less reading 1."""

    readings: int
    actions: int

    @property
    def size(self):
        return self.readings + self.actions + 1

    def initial(self, frame):
        xp = library(frame)
        return xp.concatenate([frame, xp.zeros((*frame.shape[:-1], self.actions + 1), np.float32)], -1)

    def step(self, obs, action):
        xp = library(obs)
        averages, integral, frame = (
            obs[..., : self.size - 1],
            obs[..., self.size - 1 : self.size],
            obs[..., self.size :],
        )
        averages = averages + 0.2 * (xp.concatenate([frame, action], -1) - averages)
        return xp.concatenate([averages, clip(integral + frame[..., :1] - frame[..., 1:2], -1, 1)], -1)


@pytest.fixture(autouse=True)
def gate_is_a_layer(monkeypatch):
    monkeypatch.setitem(layers.LAYERS, "gate", Gate)


def controller(action_space, remembers=True):
    observations, actions = Observations(READINGS), Actions(action_space)

    class Remembering(ObservationLayout):
        memory = Averages(3, actions.size)

    if remembers:
        observations.layout = Remembering(reals=3)
    rng, size = np.random.default_rng(0), observations.layout.size

    def random(*shape):
        return rng.normal(0, 0.3, shape).astype(np.float32)

    network = (
        Gate(random(size, 4), 0.9 + random(4) / 3),
        Dense(random(size + 3, actions.outputs), random(actions.outputs)),
    )
    return Policy(observations, actions, Heads((), network, stochastic=True), Origin())


@pytest.mark.parametrize("actions", ACTIONS)
@every_runtime
def test_the_exports_follow_numpy_through_faults_and_episodes(actions, exported, tmp_path):
    policy, readings = controller(ACTIONS[actions]), samples(READINGS, 60)
    export = exported(policy, tmp_path)
    assert_follows(export, policy, readings[:30])
    export([0, np.nan, 0])
    assert export.fault
    carried_on = assert_follows(export, policy, readings[30:])
    export.reset()
    policy.reset()
    afresh = assert_follows(export, policy, readings[30:])
    assert abs(policy.actions.encode(afresh[0]) - policy.actions.encode(carried_on[0])).max() > 0.01


def test_jax_follows_numpy_on_a_batch_of_episodes():
    policy = controller(ACTIONS["mixed"])
    layout, actions = policy.observations.layout, policy.actions
    episodes = np.array(samples(READINGS, 60)).reshape(30, 2, 3)

    def step(obs, frame):
        action = actions.choose(forward(policy.network, obs), None)
        return layout.push(obs, action, frame), action

    _, chosen = jax.jit(lambda frames: jax.lax.scan(step, layout.first(frames[0]), frames[1:]))(episodes)
    for i in range(2):
        policy.reset()
        expected = [policy(frame) for frame in episodes[:-1, i]]
        assert_same(policy.action_space, [actions.decode(one) for one in np.asarray(chosen[:, i])], expected)


def test_a_new_layer_is_stored_by_its_given_names_and_checked(tmp_path):
    policy = controller(VALVES, remembers=False)
    assert policy.document()["heads"]["action"][0].keys() == {"kind", "w", "limit"}
    assert policy.document()["heads"]["action"][0]["kind"] == "gate"
    policy.save(tmp_path / "p")
    batch = stacked(READINGS, samples(READINGS, 5))
    np.testing.assert_array_equal(upslope.load(tmp_path / "p")(batch), policy(batch))
    gate, dense = policy.network
    policy.heads = policy.heads._replace(action=(gate._replace(limit=gate.limit[:1]), dense))
    policy.save(tmp_path / "p")
    with pytest.raises(upslope.UpslopeError, match=r"Gate: expected shape \(4,\), not \(1,\)"):
        upslope.load(tmp_path / "p")


def test_the_gate_uses_every_function():
    def ops(symbol):
        return {symbol.op}.union(*(ops(part) for part in symbol.inputs if isinstance(part, Symbol)))

    assert ops(controller(VALVES, remembers=False).network[0](Symbol.input(3))) >= set(FUNCTIONS)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda x: x if x > 0 else -x, "Python branch"),
        (lambda x: x[..., ::2], "only slices"),
        (lambda x: x.sum(-1), "keepdims"),
        (lambda x: library(x).where(x == 0, x, 1), "comparisons of its input"),
        (lambda x: library(x).cos(x), "the function cos"),
    ],
)
def test_what_an_export_cannot_hold_is_refused(code, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        code(Symbol.input(3))
