"""Building networks: the default perceptron, or a user's own Equinox module."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from upslope.errors import UpslopeError
from upslope.parts.arrays import Array, Tree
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


def function(name: str, value: Any) -> Any:
    """The check for a setting that is a function."""
    if value is None or callable(value):
        return value
    raise UpslopeError(f"{name} must be a function of the observation. It can be given in Python only.")


def perceptron(
    inputs: int, hidden: tuple[int, ...], outputs: int, rng: np.random.Generator, activation: Any = None
) -> Network:
    """Initial weights are drawn with NumPy, because compiling JAX's generators would delay the first step."""
    layers: list[Any] = []
    for fan_in, fan_out in itertools.pairwise((inputs, *hidden, outputs)):
        bound = fan_in**-0.5
        weight, bias = rng.uniform(-bound, bound, (fan_in, fan_out)), rng.uniform(-bound, bound, fan_out)
        layers += [
            Dense(weight.astype(np.float32), bias.astype(np.float32)),
            Relu() if activation is None else activation,
        ]
    return tuple(layers[:-1])


class UserModule(eqx.Module):
    """A user's module as a layer. `role` is the agent's setting that built it."""

    weights: list[Array]
    skeleton: Any = eqx.field(static=True)
    role: str = eqx.field(static=True)
    inputs: int = eqx.field(static=True)
    outputs: int = eqx.field(static=True)

    @classmethod
    def build(cls, given: Any, role: str, inputs: int, outputs: int = -1, seed: int = 0) -> "UserModule":
        """`given` is a factory or, for the role "features", the function itself, with any number of outputs."""
        module = given if role == "features" else given(inputs, outputs, jax.random.key(seed))
        arrays, rest = eqx.partition(module, eqx.is_array)
        weights, structure = jax.tree.flatten(arrays)
        if not all(eqx.is_inexact_array(weight) for weight in weights) or not (weights or role == "features"):
            raise UpslopeError(f"The {role} module must hold arrays, and floating-point ones only.")
        rest_leaves, rest_structure = jax.tree.flatten(rest)
        weights, skeleton = (
            [np.asarray(weight, np.float32) for weight in weights],
            (structure, tuple(rest_leaves), rest_structure),
        )
        try:
            found = jax.eval_shape(
                cls(weights, skeleton, role, inputs, outputs)._one, np.zeros(inputs, np.float32)
            ).shape
        except jax.errors.JAXTypeError as error:
            raise UpslopeError(
                f"Write the {role} with jax.numpy, and with no Python branch on its input: {error}"
            ) from error
        if len(found) != 1 or outputs not in (-1, found[0]):
            wanted = "a vector" if outputs == -1 else f"{outputs} numbers"
            raise UpslopeError(f"The {role} must return {wanted}, but returns shape {found}.")
        return cls(weights, skeleton, role, inputs, found[0])

    def holding(self, weights: list[Array]) -> "UserModule":
        if [weight.shape for weight in weights] != [weight.shape for weight in self.weights]:
            raise UpslopeError(f"The {self.role} module has other shapes than the one that was saved.")
        return eqx.tree_at(lambda layer: layer.weights, self, weights)

    def _one(self, x: Array) -> Array:
        structure, rest_leaves, rest_structure = self.skeleton
        module = eqx.combine(structure.unflatten(self.weights), rest_structure.unflatten(rest_leaves))
        return jnp.atleast_1d(jnp.asarray(module(x), x.dtype))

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
    activation: Any = None,
) -> Network:
    if make is None:
        return perceptron(inputs, hidden, outputs, rng, activation)
    return (UserModule.build(make, role, inputs, outputs, int(rng.integers(2**31))),)


def select(inputs: int, start: int, count: int) -> Dense:
    """The layer that keeps `count` of its inputs."""
    return Dense(np.eye(inputs, count, -start, np.float32), np.zeros(count, np.float32))


class Layout(NamedTuple):
    """How a network's weights lie in one vector."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, network: Tree) -> tuple["Layout", Array]:
        leaves, structure = jax.tree.flatten(network)
        return cls(structure, tuple(np.shape(leaf) for leaf in leaves)), np.concatenate(
            [np.ravel(leaf) for leaf in leaves]
        )

    def pack(self, network: Tree) -> Array:
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(network)])

    def unpack(self, weights: Array) -> Tree:
        leaves, start = [], 0
        for shape in self.shapes:
            leaves.append(weights[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return self.structure.unflatten(leaves)
