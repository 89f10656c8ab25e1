"""A policy as plain data and arrays, and back."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.nn.actuation import Actuation
from upslope.nn.layers import LAYERS, Beside, Heads, Network, Sizes, stored_kind
from upslope.policy import shapes
from upslope.policy.shapes import require
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.memory import MOST_TRACKED, Filters
from upslope.spaces.nested import MOST_DISCRETE_ENTRIES, describe, leaves, rebuild
from upslope.spaces.observations import Observations
from upslope.storage.names import STORED_NAMES, stored_as

LONGEST_HISTORY = 1_000
DEEPEST = 32  # nesting, of spaces or of networks
MOST_LAYERS = 1_000  # in one network
MOST_BINARY_ENTRIES = 16 * MOST_DISCRETE_ENTRIES
USER_MODULE = "UserModule"  # the kind of a layer that is the user's own code


@stored_as("role", "inputs", "outputs", "weights")
class UserModule(NamedTuple):
    """What a file holds of a user's own module. It is checked in this form, before their code is given its sizes."""

    role: str
    inputs: int
    outputs: int
    weights: list[NumpyArray]


def to_fields(record: Any) -> dict[str, Any]:
    """The fields of a named tuple or a dataclass, by their stored names."""
    return {stored: getattr(record, name) for stored, name in _field_names(type(record)).items()}


def from_fields(cls: Any, /, **fields: Any) -> Any:
    """The inverse of `to_fields`."""
    names = _field_names(cls)
    for stored in fields:
        require(stored in names, f"there is no field called {stored!r}")
    return cls(**{names[stored]: value for stored, value in fields.items()})


def _field_names(cls: Any) -> dict[str, str]:
    """From each stored name to Python's."""
    return dict(zip(STORED_NAMES.get(cls, cls.__match_args__), cls.__match_args__, strict=True))


def of(
    observations: Observations, actions: Actions, heads: Heads, usual_masks: NumpyArray | None, mask_from: str | None
) -> dict[str, Any]:
    networks = {name: head for name, head in to_fields(heads).items() if isinstance(head, tuple)}
    return {
        "observation_space": describe(observations.space),
        "action_space": describe(actions.space),
        "anchored": actions.anchored,
        "history": observations.layout.history,
        "filters": _described_filters(observations.layout.filters),
        "channels": list(observations.channels),
        "datum": observations.datum if observations.datum.any() else None,
        "heads": {name: _described(head) for name, head in networks.items()},
        "stochastic": bool(heads.stochastic),
        "value_offset": float(heads.offset),
        "usual_masks": usual_masks,
        "mask_from": mask_from,
    }


def parts(stored: dict[str, Any], like: Any) -> tuple[Observations, Actions, Heads, NumpyArray | None, str | None]:
    """The inverse of `of`. It trusts nothing in `stored`, and raises ValueError or the like at the first fault."""
    history, stochastic, usual_masks = stored["history"], stored["stochastic"], stored["usual_masks"]
    require(type(history) is int and 1 <= history <= LONGEST_HISTORY, f"history must be 1 to {LONGEST_HISTORY:,}")
    require(isinstance(stochastic, bool), "stochastic must be true or false")
    anchored, mask_from = stored["anchored"], stored["mask_from"]
    require(isinstance(anchored, bool), "anchored must be true or false")
    actions = Actions(_space(stored["action_space"]), anchored)
    observations = _observations(stored, history, actions)
    suited = {None: True, "caller": actions.choices, "observation": observations.holds_mask_for(actions)}
    require(suited.get(mask_from), "the source of its masks does not suit its spaces")
    offset = stored["value_offset"]
    require(isinstance(offset, float) and math.isfinite(offset), "its value offset is not a number")
    networks = {name: _rebuilt(head) for name, head in stored["heads"].items()}
    scalars = {"stochastic": stochastic, "value_offset": offset}
    shapes.check(from_fields(Heads, **networks, **scalars), observations.layout, actions, usual_masks)
    networks = {name: tuple(_with_code(layer, like) for layer in head) for name, head in networks.items()}
    return observations, actions, from_fields(Heads, **networks, **scalars), usual_masks, mask_from


def of_actuation(actuation: Actuation | None) -> dict[str, Any] | None:
    if actuation is None:
        return None
    limits = {"residual": actuation.residual, "rate_limit": actuation.rate_limit, "bounds": actuation.bounds}
    return {"base": _described(actuation.base), **limits}


def actuation(stored: dict[str, Any] | None, observations: Observations, actions: Actions) -> Actuation | None:
    """The inverse of `of_actuation`."""
    if stored is None:
        return None
    found = Actuation(
        observations.layout, _rebuilt(stored["base"], 1), stored["residual"], stored["rate_limit"], stored.get("bounds")
    )
    if found.bounds is not None:
        shapes.checked_shape(found.bounds, (2, actions.size))
        require((found.bounds[0] < found.bounds[1]).all(), "an action's limits are the wrong way round")
    require(all(actions.limited), "its actuation needs actions with limits")
    require(found.rate_limit is None or found.layout.filters, "its rate limit needs memory")
    if found.base or found.residual is not None or (found.rate_limit is None and found.bounds is None):
        given = shapes.through(found.base, shapes.Vector(found.layout.size))
        require(given == shapes.Vector(actions.size), f"its baseline gives {given.width} numbers")
    for limit in (found.residual, found.rate_limit):
        require(
            limit is None or (shapes.checked_shape(limit, (actions.size,)) and limit.min() >= 0), "a limit is negative"
        )
    pair = isinstance(observations.space, spaces.Tuple) and len(observations.space) == 2
    require(found.residual is None or pair, "it does not observe its baseline")
    return found


def _observations(stored: dict[str, Any], history: int, actions: Actions) -> Observations:
    space = _space(stored["observation_space"])
    channels = stored["channels"]
    require(isinstance(channels, list) and set(channels) <= {"first", "last"}, "channels must be first or last")
    observations = Observations(space, history, channels)
    if stored.get("filters") is not None:
        filters = _filters(observations.layout, actions, **stored["filters"])
        observations = Observations(space, history, channels, filters)
    if (datum := stored["datum"]) is not None:
        shapes.checked_shape(datum, (observations.layout.reals,))
        observations.measure_from(datum)
    return observations


def _described_filters(filters: Filters | None) -> dict[str, Any] | None:
    if filters is None:
        return None
    return {
        "lags": filters.lags,
        "tracked": filters.tracked,
        "reading_rates": filters.reading_rates,
        "action_rates": filters.action_rates,
        "integral_steps": filters.integral_steps,
    }


def _filters(
    layout: ObservationLayout,
    actions: Actions,
    /,
    lags: Any,
    tracked: Any,
    reading_rates: Any,
    action_rates: Any,
    integral_steps: Any,
) -> Filters:
    require(layout.reals and layout.history == 1 and not layout.images, "its filters do not suit its observations")
    require(type(lags) is int and 1 <= lags <= LONGEST_HISTORY, f"lags must be 1 to {LONGEST_HISTORY:,}")
    pairs = tuple((found, wanted) for found, wanted in tracked)
    known = all(type(place) is int and 0 <= place < layout.reals for pair in pairs for place in pair)
    require(known and len(pairs) <= min(layout.reals, MOST_TRACKED), "it tracks readings that it does not have")
    for rates in (reading_rates, action_rates):
        require(rates and all(type(rate) is float and 0 < rate <= 1 for rate in rates), "a rate is not from 0 to 1")
    require(type(integral_steps) is float and 0 < integral_steps < 1e9, "the limit on its integrals is not a number")
    limited = actions.limited
    return Filters(layout.reals, limited, lags, pairs, tuple(reading_rates), tuple(action_rates), integral_steps)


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
    return [_described_layer(layer) for layer in network]


def _described_layer(layer: Any) -> dict[str, Any]:
    kind = stored_kind(layer)
    if kind is None:
        weights = [_plain(weight) for weight in layer.weights]
        return {
            "kind": USER_MODULE,
            **to_fields(UserModule(layer.role, int(layer.inputs), int(layer.outputs), weights)),
        }
    return {"kind": kind, **{name: _plain(field) for name, field in to_fields(layer).items()}}


def _plain(field: Any) -> Any:
    if isinstance(field, Sizes):
        return [int(size) for size in field]
    if isinstance(field, tuple):
        return [_described(network) for network in field]
    array = np.asarray(field)
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def _rebuilt(described: Any, depth: int = 0) -> Network:
    require(isinstance(described, list), "a network is not a list of layers")
    require(len(described) <= MOST_LAYERS and depth <= DEEPEST, "a network is too long, or nested too deeply")
    return tuple(_rebuilt_layer(depth, **layer) for layer in described)


def _rebuilt_layer(depth: int, /, kind: str, **fields: Any) -> Any:
    if kind == USER_MODULE and depth == 0:
        return from_fields(UserModule, **fields)
    require(kind in LAYERS, f"there is no layer called {kind!r}")
    layer = from_fields(LAYERS[kind], **{name: Sizes(x) if isinstance(x, list) else x for name, x in fields.items()})
    if isinstance(layer, Beside):
        return layer._replace(networks=tuple(_rebuilt(network, depth + 1) for network in layer.networks))
    return layer


def _with_code(layer: Any, like: Any) -> Any:
    if not isinstance(layer, UserModule):
        return layer
    role = layer.role
    # A role is the name of a setting, and the message below repeats it.
    require(isinstance(role, str) and re.fullmatch(r"[^\W_]\w{0,99}", role), "a module has an unknown role")
    make = like.settings().get(role) if hasattr(like, "settings") else None
    if not callable(make):
        raise UpslopeError(
            f"This policy's {role} is your own code, and files hold no code. Open it in Python with "
            f"upslope.load(path, like=agent), where the agent has the same {role}."
        )
    from upslope.nn import networks  # it imports JAX, which other policies do without

    return networks.UserModule.build(make, role, layer.inputs, layer.outputs).holding(list(layer.weights))
