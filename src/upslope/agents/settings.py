"""Declaring an agent's settings, and the schedules that some of them describe."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from upslope.common.arrays import Array, Scalar
from upslope.common.checks import Check, optional


def setting(default: Any, check: Check, meaning: str, *, static: bool = False) -> Any:
    """Declare a setting of an agent, which `--set`, `tune` and saved runs then know by name.

    Args:
        default: If it is a float, the setting is an array inside compiled code, so a new value needs no recompile.
        check: Takes the name and a value, and returns the clean value or raises. `checks` has the usual ones.
        meaning: One line, for help.
        static: Compile a float in, as all other settings are, so that Python can branch on it.
    """
    static = static or not isinstance(default, float)
    return eqx.field(default=default, static=static, kw_only=True, metadata={"check": check, "meaning": meaning})


def new_default(family: type, name: str, default: Any) -> Any:
    """Declare a setting of `family` again, with another default."""
    (field,) = (field for field in dataclasses.fields(family) if field.name == name)
    return setting(default, field.metadata["check"], field.metadata["meaning"], static="static" in field.metadata)


def by_task(check: Check, meaning: str, *, static: bool = False) -> Any:
    """Declare a float setting whose default is None until `suited_to` fills it in."""
    return eqx.field(default=None, static=static, kw_only=True, metadata={"check": optional(check), "meaning": meaning})


def linear_schedule(first: Scalar, last: Scalar, length: Scalar, step: Scalar) -> Array:
    """From `first` to `last` over `length` steps, and then constant."""
    # Optax's cannot take its length from a sweep.
    remaining = jnp.maximum(1 - step / jnp.maximum(length, 1), 0)
    return last + (first - last) * remaining


def annealed(last: float, length: Scalar, step: Scalar) -> Array:
    """A factor that falls from 1 to `last` over `length` steps. With a length of 0 it stays at 1."""
    return jnp.where(length > 0, linear_schedule(1, last, length, step), 1)
