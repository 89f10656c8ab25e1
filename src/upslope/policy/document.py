"""A policy as plain data and arrays, and back."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import Array
from upslope.errors import UpslopeError
from upslope.nn.layers import LAYERS, Beside, Heads, Network, Sizes
from upslope.policy import shapes
from upslope.policy.shapes import require
from upslope.spaces.actions import Actions
from upslope.spaces.nested import MOST_DISCRETE_ENTRIES, describe, leaves, rebuild
from upslope.spaces.observations import Observations

LONGEST_HISTORY = 1_000
DEEPEST = 32  # nesting, of spaces or of networks
MOST_LAYERS = 1_000  # in one network
MOST_BINARY_ENTRIES = 16 * MOST_DISCRETE_ENTRIES


class UserModule(NamedTuple):
    """What a file holds of a user's own module. It is checked in this form, before their code is given its sizes."""

    role: str
    inputs: int
    outputs: int
    weights: list[Array]


def of(
    observations: Observations, actions: Actions, heads: Heads, usual_masks: Array, mask_from: str | None
) -> dict[str, Any]:
    networks = {name: head for name, head in heads._asdict().items() if isinstance(head, tuple)}
    return {
        "observation_space": describe(observations.space),
        "action_space": describe(actions.space),
        "anchored": actions.anchored,
        "history": observations.layout.history,
        "channels": list(observations.channels),
        "datum": observations.datum if observations.datum.any() else None,
        "heads": {name: _described(head) for name, head in networks.items()},
        "stochastic": bool(heads.stochastic),
        "value_offset": float(heads.offset),
        "usual_masks": usual_masks,
        "mask_from": mask_from,
    }


def parts(stored: dict[str, Any], like: Any) -> tuple[Observations, Actions, Heads, Array, str | None]:
    """The inverse of `of`. It trusts nothing in `stored`, and raises ValueError or the like at the first fault."""
    history, stochastic, usual_masks = stored["history"], stored["stochastic"], stored["usual_masks"]
    require(type(history) is int and 1 <= history <= LONGEST_HISTORY, f"history must be 1 to {LONGEST_HISTORY:,}")
    require(isinstance(stochastic, bool), "stochastic must be true or false")
    anchored, mask_from = stored["anchored"], stored["mask_from"]
    require(isinstance(anchored, bool), "anchored must be true or false")
    observations, actions = _observations(stored, history), Actions(_space(stored["action_space"]), anchored)
    suited = {None: True, "caller": actions.choices, "observation": observations.holds_mask_for(actions)}
    require(suited.get(mask_from), "the source of its masks does not suit its spaces")
    offset = stored["value_offset"]
    require(isinstance(offset, float) and math.isfinite(offset), "its value offset is not a number")
    networks = {name: _rebuilt(head) for name, head in stored["heads"].items()}
    shapes.check(Heads(**networks, stochastic=stochastic), observations.layout, actions, usual_masks)
    networks = {name: tuple(_with_code(layer, like) for layer in head) for name, head in networks.items()}
    return observations, actions, Heads(**networks, stochastic=stochastic, offset=offset), usual_masks, mask_from


def _observations(stored: dict[str, Any], history: int) -> Observations:
    space = _space(stored["observation_space"])
    channels = stored["channels"]
    require(isinstance(channels, list) and set(channels) <= {"first", "last"}, "channels must be first or last")
    observations = Observations(space, history, channels)
    if (datum := stored["datum"]) is not None:
        shapes.checked_shape(datum, (observations.layout.reals,))
        observations.measure_from(datum)
    return observations


def _space(described: dict[str, Any]) -> Any:
    require(_binary_entries(described) <= MOST_BINARY_ENTRIES, "its MultiBinary spaces are too large")
    space = rebuild(described)
    for _, leaf in leaves(space):
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            highest = min(np.iinfo(leaf.dtype).max, np.iinfo(np.int64).max)
            require(np.all(leaf.start <= highest - (counts - 1)), "a discrete space overflows its type")
    return space


def _binary_entries(described: dict[str, Any], depth: int = 0) -> int:
    """Any other space is as large as its arrays in the file. A MultiBinary only declares its size."""
    require(depth <= DEEPEST, "its spaces are nested too deeply")
    if described["kind"] == "MultiBinary":
        shape = described["shape"]
        require(len(shape) <= DEEPEST and all(type(n) is int and n > 0 for n in shape), "a shape is not one")
        return math.prod(shape)
    inner = [part[1] if described["kind"] == "Dict" else part for part in described.get("parts", ())]
    return sum(_binary_entries(part, depth + 1) for part in inner)


def _described(network: Network) -> list[dict[str, Any]]:
    def plain(field: Any) -> Any:
        if isinstance(field, Sizes):
            return [int(size) for size in field]
        array = np.asarray(field)
        return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array

    def fields(layer: Any) -> dict[str, Any]:
        if isinstance(layer, Beside):
            return {"cuts": plain(layer.cuts), "networks": [_described(part) for part in layer.networks]}
        if type(layer).__name__ in LAYERS:
            return {key: plain(field) for key, field in layer._asdict().items()}
        own = UserModule(layer.role, int(layer.inputs), int(layer.outputs), list(map(plain, layer.weights)))
        return own._asdict()

    return [{"kind": type(layer).__name__, **fields(layer)} for layer in network]


def _rebuilt(described: list[dict[str, Any]], depth: int = 0) -> Network:
    def layer(kind: str, **fields: Any) -> Any:
        if kind == "Beside":
            return Beside(Sizes(fields["cuts"]), tuple(_rebuilt(part, depth + 1) for part in fields["networks"]))
        if kind == "UserModule" and depth == 0:
            return UserModule(**fields)
        require(kind in LAYERS, f"there is no layer called {kind!r}")
        return LAYERS[kind](**{key: Sizes(x) if isinstance(x, list) else x for key, x in fields.items()})

    require(isinstance(described, list), "a network is not a list of layers")
    require(len(described) <= MOST_LAYERS and depth <= DEEPEST, "a network is too long, or nested too deeply")
    return tuple(layer(**one) for one in described)


def _with_code(layer: Any, like: Any) -> Any:
    if not isinstance(layer, UserModule):
        return layer
    role = layer.role
    require(isinstance(role, str) and role.isidentifier(), "a module has an unknown role")
    make = like.settings().get(role) if hasattr(like, "settings") else None
    if not callable(make):
        raise UpslopeError(
            f"This policy's {role} is your own code, and files hold no code. Open it in Python with "
            f"upslope.load(path, like=agent), where the agent has the same {role}."
        )
    from upslope.nn import networks

    return networks.UserModule.build(make, role, layer.inputs, layer.outputs).holding(layer.weights)
