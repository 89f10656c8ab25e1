import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given
from hypothesis import strategies as st

import upslope
from upslope.spaces.actions import Actions
from upslope.spaces.nested import describe, rebuild, require_same
from upslope.spaces.observations import Observations

SPACES = {
    "float64": spaces.Box(-0.1, 0.1, (2, 3), np.float64),
    "integers": spaces.Box(-3, 4, (2,), np.int16),
    "scalar": spaces.Box(0, 1, ()),
    "offset": spaces.Discrete(19, start=2),
    "grid": spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [7, 0]]),
    "bits": spaces.MultiBinary((2, 3)),
    "nested": spaces.Dict(
        [("z", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, ())])), ("a", spaces.MultiBinary(2))]
    ),
}
SENSORS = spaces.Dict(b=spaces.Box(-1, 1, (2, 3), np.float64), a=spaces.Tuple([spaces.Box(0, 9, (2,), np.int16)] * 2))
PICTURED = spaces.Dict(camera=spaces.Box(0, 255, (3, 6, 7), np.uint8), rest=SPACES["nested"])
every_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


@given(
    low=st.floats(-1e6, 1e6),
    width=st.floats(1, 1e6),
    action=st.floats(-3, 3),
    dtype=st.sampled_from(["f4", "f8", "i4"]),
)
def test_any_action_decodes_to_a_member(low, width, action, dtype):
    low, high = (np.full((2, 1), end).astype(dtype) for end in (low, low + width))
    space = spaces.Box(low, high, dtype=np.dtype(dtype))
    decoded = Actions(space).decode(np.full(2, action, np.float32))
    assert decoded.dtype == space.dtype
    assert space.contains(decoded)


@every_space
def test_any_output_is_a_member_alone_in_a_batch_and_under_jax(space):
    actions = Actions(rebuild(describe(space)))
    chosen = actions.choose(np.random.default_rng(0).normal(0, 2, (20, actions.outputs)).astype(np.float32), None)
    together = list(iterate(batch_space(space, 20), actions.decode(chosen)))
    for one, from_batch in zip(chosen, together, strict=True):
        member = actions.decode(one)
        assert space.contains(member)
        np.testing.assert_array_equal(actions.encode(member), actions.encode(from_batch))
        np.testing.assert_array_equal(actions.encode(member)[actions.reals :], one[actions.reals :])
    traced = jax.jit(actions.decode)(chosen[-1])
    np.testing.assert_allclose(actions.encode(traced), actions.encode(member), atol=1e-6)


@pytest.mark.parametrize("space", [*SPACES.values(), SENSORS, PICTURED], ids=[*SPACES, "sensors", "pictured"])
def test_observations_encode_the_same_stored_in_a_batch_and_under_jax(space):
    batched = batch_space(space, 5)
    batched.seed(0)
    batch, codec, stored = batched.sample(), Observations(space), Observations(rebuild(describe(space)))
    frames = codec.encode(batch)
    assert len(np.unique(frames, axis=0)) > 1
    for frame, obs in zip(frames, iterate(batched, batch), strict=True):
        np.testing.assert_array_equal(stored.encode(obs), frame)
    np.testing.assert_array_equal(jax.jit(codec.pack)(obs), frame)


def test_a_frame_is_pixels_then_reals_then_indices():
    camera = np.arange(126, dtype=np.uint8).reshape(3, 6, 7)
    frame = Observations(PICTURED).encode({"rest": {"a": [1, 0], "z": (-1, 0.5)}, "camera": camera})
    np.testing.assert_array_equal(frame, [*camera.transpose(1, 2, 0).ravel(), 0.5, 1, 0, 0])


def test_the_order_of_keys_does_not_matter():
    parts = [("b", spaces.Box(0, 1, (1,))), ("a", spaces.Box(5, 9, (2,)))]
    one, other = spaces.Dict(parts), spaces.Dict(parts[::-1])
    require_same(one, other, "action")
    np.testing.assert_array_equal(*(Observations(x).encode({"a": [6, 7], "b": [0]}) for x in (one, other)))
    assert data_equivalence(*(dict(Actions(x).decode(np.float32([-1, 0, 1]))) for x in (one, other)))


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (SPACES["offset"], 21, "is 21, which is outside"),
        (SPACES["offset"], 2.5, "is 2.5"),
        (SPACES["bits"], [0, 1], r"shape \(2,\)"),
        (SPACES["nested"], {"a": [0, 1]}, "does not fit"),
        (SPACES["nested"], {"a": [0, 1], "z": (0, np.nan)}, r"observation\['z'\]\[1\] is nan"),
        (spaces.Box(0, 1, (2,)), "ab", "does not fit"),
    ],
)
def test_an_observation_that_does_not_fit_is_named(space, obs, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        Observations(space).encode(obs)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3, start=-1), np.int8([0, 0, 1])),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 0]))),
        (spaces.MultiDiscrete([[2], [3]]), ((np.int8([0, 1]),), (np.int8([0, 1, 0]),))),
        (spaces.MultiBinary(3), np.int8([0, 1, 1])),
        (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]), (np.int8([1, 0]), np.int8([1]))),
        (spaces.Dict(b=spaces.Discrete(2), a=spaces.Discrete(3)), {"b": np.int8([0, 1]), "a": np.int8([1, 0, 0])}),
    ],
)
def test_a_mask_means_what_it_means_to_the_spaces_own_sample(space, mask):
    actions = Actions(space)
    for output in np.random.default_rng(0).normal(size=(10, actions.outputs)):
        action = actions.decode(actions.choose(output, actions.action_mask(mask)))
        np.testing.assert_array_equal(spaces.flatten(space, action), spaces.flatten(space, space.sample(mask)))
    with pytest.raises(upslope.UpslopeError, match="action mask"):
        actions.action_mask([1] * 17)


@pytest.mark.parametrize("codec", [Observations, Actions])
@pytest.mark.parametrize("space", [spaces.Sequence(spaces.Discrete(2)), spaces.Dict(a=spaces.Text(3)), None])
def test_spaces_without_a_fixed_size_are_refused(codec, space):
    with pytest.raises(upslope.UpslopeError, match="not supported"):
        codec(space)


@pytest.mark.parametrize("bad", [np.nan, 1e300])
def test_a_bad_reading_among_several_is_named(bad):
    obs = SENSORS.sample()
    obs["b"][1, 1] = bad
    with pytest.raises(upslope.UpslopeError, match=r"entry 4 of the observation\['b'\]"):
        Observations(SENSORS).encode(obs)
