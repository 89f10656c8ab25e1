"""Maps of the policy and its value, over observations with two entries."""

from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator

from upslope.common.arrays import NumpyArray
from upslope.plotting import predictions
from upslope.policy.policy import Policy
from upslope.reports import curve
from upslope.spaces.nested import assembled, at, leaves
from upslope.spaces.observations import Observations

POINTS = 81  # along each side
MOST_MAPS = 3
LOOSE_LIMIT = 1e6  # a wider range than this tells nothing of where the states lie


def panels(policy: Policy, visited: NumpyArray | None, title: str) -> list[Callable[[Any], None]]:
    """`visited` holds encoded observations, whose range serves for an entry with no limits."""
    codec = policy.observations
    if codec.layout.frame_size != 2 or codec.layout.memory is not None or policy.mask_from or policy.is_correction:
        return []
    grid = _grid(codec, visited)
    if grid is None:
        return []
    parts = _decoded(codec, grid.reshape(-1, 2))
    obs = assembled(codec.space, parts)
    points = np.concatenate([part.reshape(len(part), -1) for part in parts.values()], -1)
    names = [_name("observation", part.path, i, part.size) for part in codec.parts for i in range(part.size)]

    action = policy(obs)
    maps = []  # the title, the numbers and the colours of each
    for path, _ in leaves(policy.action_space):
        entries = np.reshape(at(action, path), (len(points), -1)).T
        maps += [(_name("action", path, i, len(entries)), entry, "coolwarm") for i, entry in enumerate(entries)]
    values = predictions.value(policy, obs)
    if np.isfinite(values).all():
        maps.insert(MOST_MAPS - 1, ("value", values, "viridis"))
    draw = partial(_draw, points.reshape(grid.shape), names)
    return [partial(draw, title + name, shown, colours) for name, shown, colours in maps[:MOST_MAPS]]


def _grid(codec: Observations, visited: NumpyArray | None) -> NumpyArray | None:
    """Encoded observations [rows, columns, 2]. None if an entry's range is unknown."""
    ticks = []
    for i, (low, high) in enumerate(zip(*codec.limits(), strict=True)):
        if not high - low < LOOSE_LIMIT:
            if visited is None:
                return None
            low, high = visited[:, i].min(), visited[:, i].max()
        points = np.linspace(low, high, POINTS)
        ticks.append(points if i < codec.layout.reals else np.unique(points.round()))
    return np.stack(np.meshgrid(*ticks), -1)


def _decoded(codec: Observations, encoded: NumpyArray) -> dict[Any, NumpyArray]:
    """Each part of the observations as the environment would give it, by its path in the space."""
    remaining = encoded + codec.offsets
    parts = {}
    for part in codec.parts:
        own, remaining = np.split(remaining, [part.size], -1)
        if part.starts is not None:
            own = own.astype(int) + part.starts
        parts[part.path] = own.reshape(-1, *part.space.shape)
    return parts


def _name(what: str, path: tuple[Any, ...], index: int, size: int) -> str:
    keys = (*path, index) if size > 1 else path
    return curve.literal(what + "".join(f"[{key!r}]" for key in keys))


def _draw(points: NumpyArray, names: list[str], title: str, shown: NumpyArray, colours: str, axes: Any) -> None:
    across, up = np.moveaxis(points, -1, 0)
    style: dict[str, Any] = {"cmap": colours}
    if whole := shown.dtype.kind in "iu":
        low, high = int(shown.min()), int(shown.max())
        style = {"cmap": matplotlib.colormaps[colours].resampled(high - low + 1), "vmin": low - 0.5, "vmax": high + 0.5}
    mesh = axes.pcolormesh(across, up, shown.reshape(across.shape), rasterized=True, **style)
    axes.figure.colorbar(mesh, ax=axes, ticks=MaxNLocator(integer=True, min_n_ticks=1) if whole else None)
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.set_title(title, size=11)
