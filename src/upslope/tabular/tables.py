"""Turning what a user passes into arrays of a known shape."""

from typing import Any

import numpy as np
from scipy import sparse

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError

type Sparse = Any  # a SciPy CSR array

SUM_TOLERANCE = 1e-5  # wide enough for float32, and for probabilities typed to six places


def numbers(name: str, value: Any, shape: tuple[int, ...] | None = None) -> NumpyArray:
    """A float64 copy of `value`."""
    try:
        table = np.array(value).astype(np.float64, casting="same_kind", copy=False)
    except TypeError, ValueError:
        raise UpslopeError(f"{name} must be a rectangular array of real numbers.") from None
    if shape is not None and table.shape != shape:
        raise UpslopeError(f"{name} must have shape {shape}, not {table.shape}.")
    return table


def flags(name: str, value: Any, shape: tuple[int, ...]) -> NumpyArray:
    table = numbers(name, value, shape)
    if not np.isin(table, (0, 1)).all():
        raise UpslopeError(f"{name} must hold only true and false.")
    return table.astype(bool)


def indices(name: str, value: Any, count: int) -> NumpyArray:
    table = numbers(name, value)
    wrong = ~((table >= 0) & (table < count) & (table == table.round()))
    if wrong.any():
        raise UpslopeError(f"{name} must hold whole numbers from 0 to {count - 1}, not {table[wrong][0]:g}.")
    return table.astype(np.intp)


def transition_matrix(value: Any, states: int, actions: int) -> Sparse:
    """A float64 CSR copy [S*A, S], with 32-bit indices if they fit."""
    given = value if sparse.issparse(value) else numbers("transitions", value)
    if given.shape not in ((states, actions, states), (states * actions, states)):
        raise UpslopeError(
            f"rewards has {states} states and {actions} actions, so transitions must have shape [S, A, S] = "
            f"{(states, actions, states)} or [S*A, S] = {(states * actions, states)}, not {given.shape}."
        )
    matrix = sparse.csr_array(given.reshape(states * actions, states))
    index = np.int32 if max(matrix.nnz, states * actions) < 2**31 else np.int64
    parts = numbers("transitions", matrix.data), matrix.indices.astype(index), matrix.indptr.astype(index)
    return sparse.csr_array(parts, shape=matrix.shape)


def per_entry(matrix: Sparse, per_row: NumpyArray) -> NumpyArray:
    """Each row's value, once for each entry that the row stores."""
    return np.repeat(per_row, np.diff(matrix.indptr))
