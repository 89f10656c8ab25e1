"""Maps of the policy and its value, over observations with two entries."""

from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator

from upslope.common.arrays import Array
from upslope.plotting import predictions
from upslope.policy.policy import Policy
from upslope.spaces.nested import assembled, at, leaves

POINTS, MOST_ACTIONS = 81, 2
LOOSE_LIMIT = 1e6  # a wider range than this tells nothing of where the states lie


def panels(policy: Policy, visited: Array | None, title: str) -> list[Callable[[Any], None]]:
    """`visited` holds encoded observations, whose range serves for an entry with no limits."""
    codec = policy.observations
    if codec.layout.frame_size != 2 or codec.layout.history != 1 or policy.mask_from:
        return []
    ticks = []
    for i, (low, high) in enumerate(zip(*codec.limits(), strict=True)):
        if not high - low < LOOSE_LIMIT:
            if visited is None:
                return []
            low, high = visited[:, i].min(), visited[:, i].max()
        points = np.linspace(low, high, POINTS)
        ticks.append(points if i < codec.layout.reals else np.unique(points.round()))
    grid = np.stack(np.meshgrid(*ticks), -1)
    columns, values, names = list((grid.reshape(-1, 2) + codec.offsets).T), {}, []
    for part in codec.parts:
        own, columns = np.stack(columns[: part.size], -1), columns[part.size :]
        values[part.path] = (own if part.starts is None else own.astype(int) + part.starts).reshape(
            -1, *part.space.shape
        )
        names += [_name("observation", part.path, i, part.size) for i in range(part.size)]
    obs = assembled(codec.space, values)
    across, up = np.concatenate([value.reshape(len(value), -1) for value in values.values()], -1).T
    draw = partial(_draw, across.reshape(grid.shape[:2]), up.reshape(grid.shape[:2]), names)
    action, found = policy(obs), []
    for path, _ in leaves(policy.action_space):
        entries = np.reshape(at(action, path), (len(across), -1)).T
        found += [(_name("action", path, i, len(entries)), entry, "coolwarm") for i, entry in enumerate(entries)]
    if np.isfinite(worth := predictions.value(policy, obs)).all():
        found = [*found[:MOST_ACTIONS], ("value", worth, "viridis")]
    return [partial(draw, title + name, shown, colours) for name, shown, colours in found[: MOST_ACTIONS + 1]]


def _name(what: str, path: tuple[Any, ...], index: int, size: int) -> str:
    return what + "".join(f"[{key!r}]" for key in (*path, *[index] * (size > 1))).replace("$", r"\$")


def _draw(across: Array, up: Array, names: list[str], title: str, shown: Array, colours: str, axes: Any) -> None:
    style: dict[str, Any] = {"cmap": colours}
    if whole := shown.dtype.kind in "iu":
        low, high = int(shown.min()), int(shown.max())
        style = {"cmap": matplotlib.colormaps[colours].resampled(high - low + 1), "vmin": low - 0.5, "vmax": high + 0.5}
    mesh = axes.pcolormesh(across, up, shown.reshape(across.shape), rasterized=True, **style)
    axes.figure.colorbar(mesh, ax=axes, ticks=MaxNLocator(integer=True, min_n_ticks=1) if whole else None)
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.set_title(title, size=11)
