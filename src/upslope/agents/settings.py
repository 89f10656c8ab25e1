"""Declaring an agent's settings, and the schedules that some of them describe."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from upslope.common.arrays import Array, Scalar
from upslope.common.checks import Check, optional


def setting(default: Any, check: Check, meaning: str, *, static: bool = False) -> Any:
    """Declare a setting. Floats are array leaves, so a new value, or a sweep over many, needs no recompile."""
    static = static or not isinstance(default, float)
    return eqx.field(default=default, static=static, kw_only=True, metadata={"check": check, "meaning": meaning})


def new_default(family: type, name: str, default: Any) -> Any:
    """Declare a setting of `family` again, with another default."""
    (field,) = (field for field in dataclasses.fields(family) if field.name == name)
    return setting(default, field.metadata["check"], field.metadata["meaning"], static="static" in field.metadata)


def by_task(check: Check, meaning: str) -> Any:
    """Declare a float setting whose default is None until `suited_to` fills it in."""
    return eqx.field(default=None, kw_only=True, metadata={"check": optional(check), "meaning": meaning})


def linear_schedule(first: Scalar, last: Scalar, length: Scalar, step: Scalar) -> Array:
    """From `first` to `last` over `length` steps, and then constant. Optax's cannot take its length from a sweep."""
    remaining = jnp.maximum(1 - step / jnp.maximum(length, 1), 0)
    return last + (first - last) * remaining
