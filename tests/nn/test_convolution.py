import jax
import numpy as np
import pytest

from upslope.nn import networks
from upslope.nn.layers import Conv, Sizes, forward
from upslope.spaces.layout import ObservationLayout


@pytest.mark.parametrize(("height", "width", "stride", "side"), [(20, 16, 4, 2), (13, 14, 2, 2), (5, 7, 1, 3)])
def test_a_convolution_equals_xlas(height, width, stride, side):
    rng, frames, channels, filters = np.random.default_rng(0), 2, 3, 4
    weight = rng.normal(size=(side, side, frames, stride, stride, channels, filters)).astype(np.float32)
    layer = Conv(
        weight.reshape(-1, filters), np.float32([1, 2, 3, 4]), Sizes((frames, height, width, channels, stride, side))
    )
    x = rng.normal(size=(3, frames, height, width, channels)).astype(np.float32)
    expected = jax.lax.conv_general_dilated(
        x.transpose(0, 2, 3, 1, 4).reshape(3, height, width, -1),
        weight.transpose(0, 3, 1, 4, 2, 5, 6).reshape(side * stride, side * stride, -1, filters),
        (stride, stride),
        ((0, -height % stride), (0, -width % stride)),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    expected = (np.asarray(expected) + layer.bias).reshape(3, -1)
    for found in (layer(x.reshape(3, -1)), jax.jit(Conv.__call__)(layer, x.reshape(3, -1))):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_atari_frames_get_the_network_of_mnih_et_al():
    layout = ObservationLayout(images=((84, 84, 1),), brightest=(255,), history=4)
    network = networks.Architecture((512,), layout=layout).network(layout.feature_size, 6, np.random.default_rng(0))
    assert [leaf.shape for leaf in jax.tree.leaves(network)[::2]] == [
        (256, 32),
        (512, 64),
        (576, 64),
        (3136, 512),
        (512, 6),
    ]
    assert forward(network, np.zeros(layout.size, np.float32)).shape == (6,)


def test_a_batch_taken_in_pieces_gives_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    network, x = networks.Architecture((4,)).network(3, 2, rng), rng.normal(size=(50, 3)).astype(np.float32)
    monkeypatch.setattr(networks, "PIECE", 21)
    np.testing.assert_allclose(networks.forward_in_pieces(network, x), forward(network, x), atol=1e-6)
