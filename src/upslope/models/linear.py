"""A linear system, sampled exactly with each input held for a step."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.signal

from upslope.common.arrays import Array, NumpyArray
from upslope.errors import UpslopeError
from upslope.models.shells import CompiledTask
from upslope.models.tracking import Tracking

SPEEDS = 9  # from the slowest plant that the spread allows to the quickest
SETTLING = 6.0  # time constants


class StateSpace(NamedTuple):
    a: NumpyArray
    b: NumpyArray
    c: NumpyArray
    d: NumpyArray
    dt: float | bool | None  # of a discrete system; True where it has none of its own

    @classmethod
    def of(cls, system: Any) -> StateSpace:
        """From SciPy's kinds of system, the tuples that its `lti` takes, or python-control's."""
        try:
            if type(system).__module__.partition(".")[0] == "control":
                import control

                found = control.ss(system)
            else:
                found = (scipy.signal.lti(*system) if isinstance(system, tuple | list) else system).to_ss()
            matrices = [np.atleast_2d(np.asarray(x, float)) for x in (found.A, found.B, found.C, found.D)]
        except (ValueError, TypeError, NotImplementedError) as error:
            raise UpslopeError(f"The system has no state-space form: {error}") from None
        if not all(np.isfinite(matrix).all() for matrix in matrices):
            raise UpslopeError("The system has a coefficient that is not finite.")
        return cls(matrices[0], matrices[1], matrices[2], matrices[3], found.dt or None)

    def settling_steps(self, dt: float) -> float:
        """Of its slowest stable mode, or 0 if it has none."""
        poles = np.linalg.eigvals(self.a)
        decays = -np.log(np.maximum(abs(poles), 1e-9)) if self.dt else -poles.real * dt
        return SETTLING / min(decays[decays > 1e-6], default=math.inf)

    def sampled(self, dt: float, late: NumpyArray, speed: float) -> NumpyArray:
        """M in x′ = M (x, u, the u before). Each input arrives `late` by a share of a step (Åström and Wittenmark)."""
        if self.dt:
            return np.hstack([self.a, self.b, 0 * self.b])
        states, inputs = self.b.shape
        generator = speed * np.vstack([np.hstack([self.a, self.b]), np.zeros((inputs, states + inputs))])
        whole = scipy.linalg.expm(generator * dt)[:states]
        since = [scipy.linalg.expm(generator * dt * (1 - share))[:states, states + i] for i, share in enumerate(late)]
        return np.hstack([whole[:, :states], np.transpose(since), whole[:, states:] - np.transpose(since)])

    def balanced(self) -> StateSpace:
        """With states of like size, which float32 needs: a transfer function's may differ by many powers of ten."""
        a, (scales, _) = scipy.linalg.matrix_balance(self.a, permute=False, separate=True)
        return self._replace(a=a, b=self.b / scales[:, None], c=self.c * scales)


class LinearState(NamedTuple):
    x: Array
    before: Array  # the inputs
    gains: Array
    speed: Array  # which of the transitions


class LinearTask(CompiledTask):
    """Each episode has its own gain for each input, and its own speed."""

    # Kept as changes of the state, so that float32 does not round away a mode that is slow beside the step.
    changes: Array
    readout: Array  # from (x, u) to the outputs
    spread: float

    @classmethod
    def of(cls, system: StateSpace, tracking: Tracking, late: NumpyArray, spread: float) -> LinearTask:
        system = system.balanced()
        dt, speeds = tracking.dt or 1.0, 1 + spread * np.linspace(-1, 1, SPEEDS)
        matrices = np.stack([system.sampled(dt, late, speed) for speed in speeds])
        changes = matrices - np.eye(*matrices.shape[1:])
        readout = np.hstack([system.c, system.d])
        return cls(tracking, changes.astype(np.float32), readout.astype(np.float32), spread)

    def begin(self, key: jax.Array) -> tuple[LinearState, Array]:
        gain_key, speed_key = jax.random.split(key)
        inputs = len(self.tracking.inputs)
        gains = 1 + self.spread * jax.random.uniform(gain_key, (inputs,), np.float32, -1)
        speed = jax.random.randint(speed_key, (), 0, SPEEDS, np.int32)
        state = LinearState(jnp.zeros(self.changes.shape[1], np.float32), jnp.zeros(inputs, np.float32), gains, speed)
        return state, jnp.zeros(len(self.readout), np.float32)

    def move(self, plant: LinearState, inputs: Array) -> tuple[LinearState, Array]:
        inputs = plant.gains * inputs
        x = plant.x + jnp.asarray(self.changes)[plant.speed] @ jnp.concatenate([plant.x, inputs, plant.before])
        return plant._replace(x=x, before=inputs), self.readout @ jnp.concatenate([x, inputs])
