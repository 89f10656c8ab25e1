"""Building networks: the default perceptron, after convolutions for any images, or a user's own Equinox module."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from upslope.common import checks
from upslope.common.arrays import Array
from upslope.errors import UpslopeError
from upslope.nn import pytrees  # noqa: F401
from upslope.nn.layers import Beside, Conv, Dense, Network, Norm, Relu, Sigmoid, Sizes, Tanh, forward
from upslope.spaces.layout import ObservationLayout
from upslope.storage.names import stored_as

ACTIVATIONS = {"tanh": Tanh(), "sigmoid": Sigmoid(), "relu": Relu()}
FILTERS = (32, 64, 64)
PIECE = 2**20  # numbers in a batch; one of more is taken in pieces, as its patches would fill the memory

type Factory = Callable[[int, int, jax.Array], Any]
"""`factory(inputs, outputs, key)` returns an Equinox module that maps one vector to another."""


def check_factory(name: str, value: Any) -> Factory | None:
    """The check for a setting that replaces a network."""
    if value is None or (callable(value) and not isinstance(value, eqx.Module)):
        return value
    raise UpslopeError(
        f"{name} must be a function (inputs, outputs, key) that returns an Equinox module, so that each seed "
        f"gets its own weights. It can be given in Python only."
    )


def check_function(name: str, value: Any) -> Any:
    """The check for a setting that is a function."""
    if value is None or callable(value):
        return value
    raise UpslopeError(f"{name} must be a function of the observation. It can be given in Python only.")


def check_layer_norm(name: str, value: Any) -> bool | str:
    """The check for `layer_norm`: all hidden layers, none, or the last."""
    return "last" if str(value).lower() == "last" else checks.flag(f'{name}, unless "last",', value)


class Architecture(NamedTuple):
    """The shape of a default network."""

    hidden: tuple[int, ...]
    activation: str = "relu"
    layout: ObservationLayout = ObservationLayout()  # its images come first among the inputs
    filters: tuple[int, ...] = FILTERS
    gain: float = 1.0  # on the hidden layers' first weights
    last_gain: float = 1.0
    layer_norm: bool | str = False

    def network(self, inputs: int, outputs: int, rng: np.random.Generator) -> Network:
        layers: list[Any] = []
        if self.layout.images:
            towers = [self._tower(image, rng) for image in self.layout.images]
            widths = [self.layout.history * math.prod(image) for image in self.layout.images]
            outputs_of_towers = sum(math.prod(tower[-2].output_shape) for tower in towers)
            rest = inputs - sum(widths)
            if rest:  # the other inputs pass by unchanged
                widths.append(rest)
                towers.append(())
            layers.append(Beside(Sizes((1, *widths)), tuple(towers)))
            inputs = outputs_of_towers + rest
        for depth, (fan_in, fan_out) in enumerate(itertools.pairwise((inputs, *self.hidden)), 1):
            normalised = depth == len(self.hidden) if self.layer_norm == "last" else bool(self.layer_norm)
            layers.append(_dense(fan_in, fan_out, self.gain, rng))
            if normalised:
                layers.append(Norm())
            layers.append(ACTIVATIONS[self.activation])
        return (*layers, _dense((inputs, *self.hidden)[-1], outputs, self.last_gain, rng))

    def _tower(self, image: tuple[int, int, int], rng: np.random.Generator) -> Network:
        """At 84x84, the kernels of Mnih et al. 2015: 8 by 4, 4 by 2, 3 by 1. Small images skip the coarse ones."""
        layers: list[Any] = []
        frames, filters = self.layout.history, list(self.filters or FILTERS)
        while min(image[:2]) >= 3 and (filters or image[0] * image[1] > 400):
            stride, side = (4, 2) if min(image[:2]) >= 36 else (2, 2) if min(image[:2]) >= 13 else (1, 3)
            count = filters.pop(0) if filters else image[2]
            dense = _dense(frames * (stride * side) ** 2 * image[2], count, self.gain, rng)
            layers += [Conv(*dense, Sizes((frames, *image, stride, side))), Relu()]
            frames, image = 1, layers[-2].output_shape
            if stride == 1:
                break
        return tuple(layers)


def with_shortcut(hidden: tuple[int, ...], inputs: int, outputs: int, rng: np.random.Generator) -> Network:
    """A linear map plus a network of tanh units, as most plants need little more than the first. It starts at zero."""
    if not hidden:
        return (Dense(np.zeros((inputs, outputs), np.float32), np.zeros(outputs, np.float32)),)
    first, *middle, _ = Architecture(hidden, "tanh").network(inputs, outputs, rng)
    # The first layer's last few outputs pass the hidden layers by, and are all that the last layer takes at first.
    widened = Dense(np.pad(first.weight, ((0, 0), (0, outputs))), np.pad(first.bias, (0, outputs)))
    beside = Beside(Sizes((1, hidden[0], outputs)), (tuple(middle), ()))
    return widened, beside, select(hidden[-1] + outputs, hidden[-1], outputs)


def hidden_weight(network: Network) -> Array:
    """For `with_shortcut`, the group lasso over the hidden layer's inputs and its units. The linear map is left out."""
    first, beside, last = network
    _, hidden, _ = beside.cuts
    return group_lasso(first.weight[:, :hidden]) + group_lasso(last.weight[:hidden])


def group_lasso(weight: Array) -> Array:
    """The summed lengths of a layer's rows. As a penalty, it switches whole inputs off (Yuan and Lin 2006)."""
    return jnp.sqrt((weight**2).sum(1) + 1e-6).sum()


def _dense(inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> Dense:
    """Initial weights are drawn with NumPy, because compiling JAX's generators would delay the first step."""
    if inputs * outputs > 2**28:
        raise UpslopeError(f"A layer of {inputs:,} by {outputs:,} weights is too large. Shrink the spaces or `hidden`.")
    bound = inputs**-0.5
    weight, bias = gain * rng.uniform(-bound, bound, (inputs, outputs)), rng.uniform(-bound, bound, outputs)
    return Dense(weight.astype(np.float32), (min(gain, 1) * bias).astype(np.float32))


def forward_in_pieces(network: Network, x: Array) -> Array:
    """`forward` on rows of any number, in bounded memory even when differentiated."""
    if x.size <= 4 * PIECE:
        return forward(network, x)
    return jax.lax.map(jax.checkpoint(lambda row: forward(network, row)), x, batch_size=max(1, PIECE // x.shape[1]))


@stored_as("weights")
class UserModule(eqx.Module):
    """A user's module as a layer. `role` is the agent's setting that built it."""

    weights: list[Array]
    skeleton: Any = eqx.field(static=True)
    role: str = eqx.field(static=True)
    inputs: int = eqx.field(static=True)
    outputs: int = eqx.field(static=True)

    @classmethod
    def build(cls, given: Any, role: str, inputs: int, outputs: int = -1, seed: int = 0) -> UserModule:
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

    def holding(self, weights: list[Array]) -> UserModule:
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
    make: Factory | None, role: str, design: Architecture, inputs: int, outputs: int, rng: np.random.Generator
) -> Network:
    if make is None:
        return design.network(inputs, outputs, rng)
    return (UserModule.build(make, role, inputs, outputs, int(rng.integers(2**31))),)


def select(inputs: int, start: int, count: int) -> Dense:
    """The layer that keeps `count` of its inputs."""
    return Dense(np.eye(inputs, count, -start, np.float32), np.zeros(count, np.float32))
