"""Tells JAX which of our classes are structure and not data. They are defined without it, for policies' sake."""

import jax

from upslope.nn.layers import Sizes
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.observations import Observations

for kind in (Actions, ObservationLayout, Observations, Sizes):
    jax.tree_util.register_static(kind)
