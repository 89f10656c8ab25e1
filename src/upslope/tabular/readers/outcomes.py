"""From a list of outcomes, as files and Gymnasium give them, to an MDP's tables."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError

LARGEST_TABLE = 2**26  # states times actions


class Outcomes(NamedTuple):
    """An entry for each."""

    state: NumpyArray
    action: NumpyArray
    successor: NumpyArray
    chance: NumpyArray
    reward: NumpyArray
    ends: NumpyArray  # the episode


def tabulate(outcomes: Outcomes, states: int, actions: int) -> dict[str, Any]:
    """The arguments of `MDP` that they determine. Outcomes that repeat add up."""
    if states * actions > LARGEST_TABLE:
        raise UpslopeError(
            f"{states:,} states times {actions:,} different actions is over the limit of {LARGEST_TABLE:,}. "
            f"Let states share the names of their actions."
        )
    state, action, successor, chance, reward, ends = outcomes
    rows = state * actions + action

    def total(amounts: NumpyArray | None) -> NumpyArray:
        """For each state and action, the sum of its outcomes' amounts, or with None their number."""
        return np.bincount(rows, amounts, states * actions).reshape(states, actions)

    mass = total(chance)
    return {
        "transitions": sparse.csr_array((chance * ~ends, (rows, successor)), shape=(states * actions, states)),
        "rewards": total(chance * reward) / np.where(mass > 0, mass, 1),
        "ending": total(chance * ends),
        "available": total(None) > 0,
    }
