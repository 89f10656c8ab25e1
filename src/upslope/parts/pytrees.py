"""Tells JAX which of our classes are structure and not data. They are defined without it, for policies' sake."""

import jax

from upslope.parts.actions import Actions
from upslope.parts.form import Form
from upslope.parts.layers import Sizes
from upslope.parts.observations import Observations

for kind in (Actions, Form, Observations, Sizes):
    jax.tree_util.register_static(kind)
