import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from upslope.nn.approximators import tile_coding


def coding(size, table_size=2**19):
    return tile_coding(np.full(size, -2.0), np.full(size, 6.0), 10, 10, table_size, np.random.default_rng(0))


def test_tiles_within_the_box_never_collide():
    tiles = coding(2)
    rows = tiles(np.stack(np.meshgrid(*[np.linspace(-2, 6, 300, dtype=np.float32)] * 2), -1).reshape(-1, 2))
    np.testing.assert_array_equal(rows // 121, np.broadcast_to(np.arange(10), rows.shape))
    assert len(np.unique(rows)) > 1150


@pytest.mark.parametrize("size", [1, 12], ids=["direct", "hashed"])
@pytest.mark.parametrize("start", [1.0, 40.0], ids=["inside", "outside"])
def test_shared_tiles_fall_with_distance(size, start):
    tiles, x = coding(size), np.full(size, start, np.float32)
    shared = [
        (tiles(x) == tiles(x + np.float32(distance) * np.eye(size, dtype=np.float32)[0])).sum()
        for distance in (0, 0.4, 0.9)
    ]
    assert shared == [10, pytest.approx(5, abs=1), 0]


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=3, max_size=3), st.sampled_from([100, 2**19]))
def test_any_observation_has_rows_in_the_table_in_both_libraries(x, table_size):
    tiles, x = coding(3, table_size), np.float32(x)
    assert tiles(x).max() < tiles.direct + tiles.hashed <= table_size
    np.testing.assert_array_equal(tiles(x), tiles(jax.numpy.asarray(x)))
