"""Random streams. Each derives from the run's seed, a purpose and an index, so no two are shared."""

import enum
from typing import TYPE_CHECKING

import numpy as np

from upslope.common.arrays import Array

if TYPE_CHECKING:
    import jax

PHILOX, THREEFRY = "philox4x32", "threefry2x32"  # the generator that we use, and JAX's default


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    ACTING = 1
    LEARNING = 2
    RESETS = 3
    DYNAMICS = 4
    EVALUATION = 5


def _sequence(seed: int, purpose: Purpose, *index: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(int(purpose), *index))


def generator(seed: int, purpose: Purpose) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose))


def integer(seed: int, purpose: Purpose, *index: int) -> int:
    """A seed for a Python environment."""
    return int(_sequence(seed, purpose, *index).generate_state(1)[0] >> 1)


def key_data(seed: int) -> Array:
    """One row of JAX key data for each purpose."""
    return np.stack([_sequence(seed, purpose).generate_state(2) for purpose in Purpose])


def key(data: Array, purpose: Purpose, index: Array) -> jax.Array:
    """The key for an absolute step or an episode, whatever the chunking.

    Philox, because JAX's default generator compiles to loops that cost an online agent most of its step.
    It is built to give independent streams for consecutive keys, so the index is simply added.
    """
    import jax

    offset = jax.numpy.asarray(index).astype(np.uint32) * np.array([0, 1], np.uint32)
    return jax.random.wrap_key_data(data[int(purpose)] + offset, impl=PHILOX)
