import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import upslope
from upslope.parts.spaces import Actions, Observations, describe, rebuild


@given(
    low=st.floats(-1e6, 1e6),
    width=st.floats(1, 1e6),
    action=st.floats(-3, 3),
    dtype=st.sampled_from(["f4", "f8", "i4"]),
)
def test_any_action_decodes_to_a_member(low, width, action, dtype):
    space = spaces.Box(
        np.full((2, 1), low).astype(dtype), np.full((2, 1), low + width).astype(dtype), dtype=np.dtype(dtype)
    )
    decoded = Actions.of(space).decode(np.full(2, action, np.float32))
    assert decoded.dtype == space.dtype
    assert space.contains(decoded)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-np.inf, 3, (2, 3), np.float64),
        spaces.Discrete(19, start=2),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.MultiBinary((2, 3)),
        spaces.Dict([("z", spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, ())])), ("a", spaces.Box(0, 1, (2,)))]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_a_stored_space_encodes_the_same(space):
    space.seed(0)
    obs = space.sample()
    vector = Observations(rebuild(describe(space))).encode(obs)
    assert vector.dtype == np.float32
    np.testing.assert_allclose(vector, spaces.flatten(space, obs), rtol=1e-6)


def test_spaces_without_a_fixed_size_and_discrete_actions_are_refused():
    with pytest.raises(upslope.UpslopeError, match="not supported"):
        Observations(spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(upslope.UpslopeError, match="continuous actions"):
        Actions.of(spaces.Discrete(2))
