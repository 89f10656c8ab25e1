import jax
import numpy as np
import pytest

from upslope.compiling import device
from upslope.compiling.packing import Packed

MIXED = {
    "count": np.array(2**24 + 1, np.int32),  # which float32 would round
    "flag": np.array(True),
    "large": np.arange(33, dtype=np.float32),
    "matrix": np.arange(6, dtype=np.float32).reshape(2, 3),
    "nothing": np.zeros(0, np.float32),
    "signed zero": np.array(-0.0, np.float32),
    "scalar": np.array(np.inf, np.float32),
}


@pytest.mark.parametrize(("tree", "others"), [(MIXED, 2), ({"large": MIXED["large"]}, 1)])
def test_a_state_is_the_same_after_crossing_a_compiled_call(tree, others):
    packed = Packed.on_host(tree)
    assert len(packed.others) == others
    with device.on():
        crossed = jax.jit(lambda packed: Packed.of(packed.unpacked()))(packed)
    for name, array in jax.device_get(crossed).unpacked().items():
        np.testing.assert_array_equal(array, tree[name], strict=True)
        assert array.tobytes() == tree[name].tobytes()
