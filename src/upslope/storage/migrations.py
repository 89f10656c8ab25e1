"""A format-1 run's arrays as format 2 holds them. The run answers as it did, and goes on under today's units."""

from typing import Any

import jax
import numpy as np

from upslope.agents.base import Agent
from upslope.agents.tabular import SETTLING_STEPS
from upslope.common.arrays import Tree
from upslope.data.units.moments import Moments
from upslope.data.units.rewards import DEVIATION_PER_DISTANCE, NEVER, SMALL_WAGE, Rewards, RewardScale
from upslope.data.units.running import Shades
from upslope.spaces.layout import ObservationLayout

NEW = (".units.shades", ".units.rewards", ".units.blow_ups", ".units.scale", ".rewards", ".scale")
PPO_SPREAD = tuple(f".own.{name}" for name in Moments._fields)


def agent_arrays(old: dict[str, Any], fresh: dict[str, Any], agent: Agent, layout: ObservationLayout) -> dict[str, Any]:
    """`old` and `fresh` are the stored state and a first one, by their paths within the agent's."""
    added = {path: x for path, x in fresh.items() if path.startswith(NEW) or path in PPO_SPREAD}
    added |= {path: x for path, x in fresh.items() if path.endswith(".remainder")}
    for path in fresh:
        if path.startswith(".average_critics"):
            added[path] = old[path.replace(".average_critics", ".nets.critics.weights")]
    if ".q" in old:  # a table's values keep zero as their origin
        added |= _named(
            ".rewards", _rewards(Moments(np.float32(SETTLING_STEPS), np.float32(0), np.float32(0)), ends=True)
        )
    elif getattr(agent, "normalise", False):
        added |= _units(old, layout)
    return old | added


def _units(old: dict[str, Any], layout: ObservationLayout) -> dict[str, Any]:
    moments, opening = (
        Moments(*(old[f".units.{part}.{name}"] for name in Moments._fields))
        for part in ("reward", "log_opening_reward")
    )
    # Format 1 kept no record of episodes' ends. To take it that they end early is never wrong, and leaves the values
    # where they are. But it would also leave a large negative wage in place.
    drowned = moments.mean < -SMALL_WAGE * np.sqrt(moments.variance) < 0
    ends = not drowned or bool(np.any(old.get(".replay.rows.terminated", False)))
    size = np.sqrt(moments.variance + moments.mean**2)
    shades = [
        Shades(np.zeros(channels, np.float32), np.full(channels, top, np.float32))
        for (_, _, channels), top in zip(layout.images, layout.brightest, strict=True)
    ]
    return {
        **_named(".units.rewards", _rewards(moments, ends)),
        **_named(".units.shades", shades),
        **_named(".units.blow_ups.log_opening_cost", opening),
        ".units.blow_ups.highest_share": np.float32(1),  # format 1 judged instability by the readings alone
        **_named(
            ".units.scale", RewardScale(unit=np.float32(size or 1) if ".targets.mean" not in old else np.float32(1))
        ),
    }


def _rewards(moments: Moments, ends: bool) -> Rewards:
    distance = moments._replace(mean=np.float32(np.sqrt(moments.variance) / DEVIATION_PER_DISTANCE))
    shortest = np.float32(1) if ends else NEVER
    return Rewards(best=moments.mean, moments=moments, distance=distance, shortest=shortest, longest=np.float32(2))


def _named(prefix: str, tree: Tree) -> dict[str, Any]:
    return {prefix + jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
