"""Building networks: the default perceptron, or a user's own Equinox module."""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from upslope.errors import UpslopeError
from upslope.parts.arrays import Array
from upslope.parts.layers import Dense, Network, Relu

Factory: TypeAlias = Callable[[int, int, jax.Array], Any]
"""`factory(inputs, outputs, key)` returns an Equinox module that maps one vector to another."""


def factory(name: str, value: Any) -> Factory | None:
    """The check for a setting that replaces a network."""
    if value is None or (callable(value) and not isinstance(value, eqx.Module)):
        return value
    raise UpslopeError(
        f"{name} must be a function (inputs, outputs, key) that returns an Equinox module, so that each seed "
        f"gets its own weights. It can be given in Python only."
    )


def perceptron(
    inputs: int, hidden: tuple[int, ...], outputs: int, rng: np.random.Generator, activation: Any = None
) -> Network:
    """Initial weights are drawn with NumPy, because compiling JAX's generators would delay the first step."""
    layers: list[Any] = []
    for fan_in, fan_out in itertools.pairwise((inputs, *hidden, outputs)):
        bound = fan_in**-0.5
        weight, bias = rng.uniform(-bound, bound, (fan_in, fan_out)), rng.uniform(-bound, bound, fan_out)
        layers += [Dense(weight.astype(np.float32), bias.astype(np.float32)), activation or Relu()]
    return tuple(layers[:-1])


class UserModule(eqx.Module):
    """A user's module as a layer. `role` is the agent's setting that built it."""

    weights: list[Array]
    skeleton: Any = eqx.field(static=True)
    role: str = eqx.field(static=True)
    inputs: int = eqx.field(static=True)
    outputs: int = eqx.field(static=True)

    @classmethod
    def build(cls, make: Factory, role: str, inputs: int, outputs: int, seed: int) -> "UserModule":
        arrays, rest = eqx.partition(make(inputs, outputs, jax.random.key(seed)), eqx.is_array)
        weights, structure = jax.tree.flatten(arrays)
        if not weights or not all(eqx.is_inexact_array(weight) for weight in weights):
            raise UpslopeError(f"The {role} module must hold arrays, and floating-point ones only.")
        rest_leaves, rest_structure = jax.tree.flatten(rest)
        skeleton = (structure, tuple(rest_leaves), rest_structure)
        layer = cls([np.asarray(weight, np.float32) for weight in weights], skeleton, role, inputs, outputs)
        found = jax.eval_shape(layer._one, jax.ShapeDtypeStruct((inputs,), jnp.float32)).shape
        if found != (outputs,):
            raise UpslopeError(f"The {role} module must return {outputs} numbers, but returns shape {found}.")
        return layer

    def holding(self, weights: list[Array]) -> "UserModule":
        if [weight.shape for weight in weights] != [weight.shape for weight in self.weights]:
            raise UpslopeError(f"The {self.role} module has other shapes than the one that was saved.")
        return eqx.tree_at(lambda layer: layer.weights, self, weights)

    def _one(self, x: Array) -> Array:
        structure, rest_leaves, rest_structure = self.skeleton
        module = eqx.combine(structure.unflatten(self.weights), rest_structure.unflatten(rest_leaves))
        return jnp.atleast_1d(module(x))

    def __call__(self, x: Array) -> Array:
        return np.asarray(_map_rows(self, x)) if isinstance(x, np.ndarray) else _map_rows(self, x)


@jax.jit
def _map_rows(layer: UserModule, x: Array) -> Array:
    return jax.vmap(layer._one)(x.reshape(-1, layer.inputs)).reshape(*x.shape[:-1], layer.outputs)


def build(
    make: Factory | None,
    role: str,
    inputs: int,
    hidden: tuple[int, ...],
    outputs: int,
    rng: np.random.Generator,
) -> Network:
    if make is None:
        return perceptron(inputs, hidden, outputs, rng)
    return (UserModule.build(make, role, inputs, outputs, int(rng.integers(2**31))),)
