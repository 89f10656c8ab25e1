"""Random streams. Each derives from the run's seed, a purpose and an index, so no two are shared."""

import enum

import numpy as np

from upslope.parts.arrays import Array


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


def key(data: Array, purpose: Purpose, index: Array) -> Array:
    """The key for an absolute step or an episode, whatever the chunking."""
    import jax

    return jax.random.fold_in(jax.random.wrap_key_data(data[int(purpose)], impl="threefry2x32"), index)
