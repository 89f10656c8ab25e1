"""The linear system of a Markov chain. Callers check the answer, so it only has to be close."""

import numpy as np
from scipy import sparse

from upslope.common.arrays import NumpyArray
from upslope.tabular.tables import Sparse

DENSE_STATES, KRYLOV_STEPS = 200, 100
ROUGH = 1e-6
DENSE_FILL = 0.02  # a matrix this full has full factors


def accumulate(chain: Sparse, gains: NumpyArray, *, roughly: bool = False) -> NumpyArray:
    """x = gains + chain x, where the powers of `chain` tend to 0. Not a number if it is too near singular.

    `roughly` allows a residual of a millionth of the gains, for a caller that will refine the answer.
    """
    from scipy.sparse import linalg  # slow to import, and often not needed

    size, scale = len(gains), abs(gains).max()
    if scale == 0:
        return np.zeros(size)
    system = sparse.eye_array(size, format="csr") - chain
    try:
        if size > DENSE_STATES:
            # A chain that mixes fast yields to Krylov steps but has huge factors. Most others are the opposite.
            with np.errstate(all="ignore"):
                guess, _ = linalg.bicgstab(system, gains / scale, rtol=0, atol=ROUGH, maxiter=KRYLOV_STEPS)
                if abs(system @ guess - gains / scale).max() <= ROUGH:
                    return scale * (guess if roughly else _polished(system, gains / scale, guess))
        if size <= DENSE_STATES or system.nnz > DENSE_FILL * size**2:
            return np.linalg.solve(system.toarray(), gains)
        # The system is diagonally dominant, so it needs no pivoting.
        factors = linalg.splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return factors.solve(gains)
    except np.linalg.LinAlgError, RuntimeError:
        return np.full(size, np.nan)


def _polished(system: Sparse, gains: NumpyArray, guess: NumpyArray) -> NumpyArray:
    """Krylov steps lose track of the true residual, so solve for that once more."""
    from scipy.sparse import linalg

    residual = gains - system @ guess
    if (scale := abs(residual).max()) == 0:
        return guess
    better = guess + scale * linalg.bicgstab(system, residual / scale, rtol=1e-10, maxiter=2 * KRYLOV_STEPS)[0]
    return better if abs(gains - system @ better).max() < scale else guess
