"""The layers from an observation's vector to a network's input."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from upslope.common.arrays import Array, NumpyArray, scalar
from upslope.nn.layers import (
    Beside,
    Departures,
    Differences,
    Network,
    OneHot,
    Scale,
    Sizes,
    Standardise,
    Tiles,
    forward,
)
from upslope.spaces.datum import FAR
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.memory import Filters


def feature_layers(layout: ObservationLayout, standardise: Network = (), image_scales: Sequence[Any] = ()) -> Network:
    """Pixels in 0 to 1, then the reals through `standardise`, then one-hot codes.

    Without a layer for each in `image_scales`, images are divided by their declared limits.
    """
    scales = image_scales or [Scale(scalar(1 / limit)) for limit in layout.brightest]
    widths = [math.prod(shape) for shape in layout.images]
    networks: list[Network] = [(scale,) for scale in scales]
    if layout.reals:
        widths.append(layout.without_filters.reals)
        networks.append((*_differences(layout), *standardise))
    if layout.categories:
        widths.append(len(layout.categories))
        networks.append((OneHot(Sizes(layout.categories * layout.history)),))
    return networks[0] if len(networks) == 1 else (Beside(Sizes((layout.history, *widths)), tuple(networks)),)


def measurements(layout: ObservationLayout, obs: Array) -> Array:
    """The numbers that `feature_layers` standardises."""
    frames = obs.reshape(*obs.shape[:-1], layout.history, -1)
    reals = frames[..., layout.pixels : layout.pixels + layout.without_filters.reals]
    return forward(_differences(layout), reals.reshape(*obs.shape[:-1], layout.measured))


def action_features(filters: Filters) -> NumpyArray:
    """Which of the `measurements` are past actions, or their averages."""
    errors, averages, _, past, action_averages = filters.widths
    return np.repeat([False, True, False], [averages + errors, past + action_averages, filters.readings + errors])


def reading_features(filters: Filters) -> NumpyArray:
    """For each reading, which of the `measurements` come from it alone."""
    errors, _, _, past, action_averages = filters.widths
    own, none = np.eye(filters.readings, dtype=bool), np.zeros((filters.readings, 1), bool)
    return np.hstack(
        [*[own] * len(filters.reading_rates), *[none] * (errors + past + action_averages), own, *[none] * errors]
    )


def _differences(layout: ObservationLayout) -> Network:
    # Successive readings of a sensor are nearly equal, and what they say of its speed would be lost in the noise.
    if filters := layout.filters:
        places = Sizes(place + 1 for pair in filters.tracked for place in pair)
        return (Departures(Sizes((filters.readings, len(filters.reading_rates))), places),)
    return (Differences(Sizes((layout.reals,))),) if layout.history > 1 else ()


def centring_layer(features: Network, layout: ObservationLayout) -> Standardise | Tiles | None:
    """The layer that measures the reals from a centre of its own, and so makes any datum as good as zero."""
    if not (features and layout.reals):
        return None
    if isinstance(features[0], Beside):
        features = features[0].networks[min(len(layout.images), len(features[0].networks) - 1)]
    return next((layer for layer in features if isinstance(layer, Standardise | Tiles)), None)


def needs_doubles(datum: NumpyArray, features: Network, layout: ObservationLayout) -> NumpyArray:
    """For each real entry, whether a reading that was rounded to float32 first would have lost its signal."""
    layer = centring_layer(features, layout)
    if isinstance(layer, Standardise) and layout.filters and layer.spread.shape == (layout.measured,):
        pairs = layout.filters.tracked
        spread, error_spreads = np.split(np.abs(layer.spread)[-layout.reals - len(pairs) :], [layout.reals])
        for pair, error_spread in zip(pairs, error_spreads, strict=True):
            spread[list(pair)] = np.minimum(spread[list(pair)], error_spread)
        return abs(datum) > FAR * spread
    if isinstance(layer, Standardise) and layer.spread.shape == (layout.history * layout.reals,):
        return abs(datum) > FAR * np.abs(layer.spread).reshape(layout.history, layout.reals).min(0)
    return datum != 0  # tiles have a datum only where their limits call for one
