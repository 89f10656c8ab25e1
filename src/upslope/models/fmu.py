"""A co-simulation FMU of version 2.0 or 3.0, run by FMPy."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import Array
from upslope.errors import UpslopeError, unknown
from upslope.models.shells import PythonTask
from upslope.models.tracking import Range, Tracking

REAL_TYPES = ("Real", "Float64")


class Fmu(NamedTuple):
    path: Path
    description: Any

    @classmethod
    def open(cls, path: Path) -> Fmu:
        if importlib.util.find_spec("fmpy") is None:
            raise UpslopeError("An FMU needs a package that is missing: pip install 'upslope[fmu]'")
        import fmpy

        try:
            description = fmpy.read_model_description(path, validate=False)
        except Exception as error:  # FMPy raises plain ones
            raise UpslopeError(f"Cannot read {path} as an FMU: {error}") from None
        if description.coSimulation is None or description.fmiVersion.startswith("1"):
            raise UpslopeError(f"{path} is no co-simulation FMU of version 2.0 or 3.0. Export it as one.")
        return cls(path.resolve(), description)

    def variables(self, causality: str) -> list[Any]:
        """Those that are single real numbers. Any other input keeps its start value."""
        reals = (one for one in self.description.modelVariables if one.type in REAL_TYPES and not one.dimensions)
        return [one for one in reals if one.causality == causality]

    def labels(self, causality: str) -> tuple[str, ...]:
        found = self.variables(causality)
        if not found:
            raise UpslopeError(f"{self.path.name} has no {causality} that is a real number.")
        return tuple(f"{one.name} [{unit}]" if (unit := _declared(one, "unit")) else one.name for one in found)

    def limits(self) -> dict[int, Range]:
        """For each input that declares both."""
        ends = [(_declared(one, "min"), _declared(one, "max")) for one in self.variables("input")]
        return {i: (float(low), float(high)) for i, (low, high) in enumerate(ends) if None not in (low, high)}

    @property
    def step_size(self) -> float | None:
        size = getattr(self.description.defaultExperiment, "stepSize", None)
        return float(size) if size else None

    def parameter(self, name: str) -> int:
        known = {one.name: one.valueReference for one in self.variables("parameter")}
        if name not in known:
            raise unknown(f"parameter of {self.path.name}:", name, known)
        return known[name]


def _declared(variable: Any, attribute: str) -> Any:
    """By the variable itself, or else by its type."""
    own = getattr(variable, attribute)
    return getattr(variable.declaredType, attribute, None) if own is None else own


class FmuTask(PythonTask):
    """Each episode has a new instance of the model. Not every FMU can be reset."""

    def __init__(self, fmu: Fmu, tracking: Tracking, parameters: dict[str, float], spread: float) -> None:
        super().__init__(tracking)
        self._fmu, self._spread = fmu, spread
        self._parameters = {fmu.parameter(name): value for name, value in parameters.items()}
        self._inputs, self._outputs = (
            [one.valueReference for one in fmu.variables(side)] for side in ("input", "output")
        )
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._instance: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no episode under way."""
        names = {one.valueReference: one.name for one in self._fmu.variables("parameter")}
        parameters = {names[reference]: value for reference, value in self._parameters.items()}
        return _reopened, (self._fmu.path, self.tracking, parameters, self._spread)

    def begin(self) -> Array:
        import fmpy

        self._free()
        if self._folder is None:
            self._folder = tempfile.TemporaryDirectory(prefix="upslope-", ignore_cleanup_errors=True)
            fmpy.extract(self._fmu.path, self._folder.name)
        try:
            model = fmpy.instantiate_fmu(self._folder.name, self._fmu.description, "CoSimulation")
        except Exception as error:
            raise UpslopeError(f"Cannot start {self._fmu.path.name} on this machine: {error}") from None
        self._instance, self._steps = model, 0
        is_second = self._fmu.description.fmiVersion.startswith("2")
        self._get, self._set = (model.getReal, model.setReal) if is_second else (model.getFloat64, model.setFloat64)
        factors = 1 + self._spread * self.np_random.uniform(-1, 1, len(self._parameters))
        self._set(list(self._parameters), (factors * list(self._parameters.values())).tolist())
        if is_second:
            model.setupExperiment(startTime=0.0)
        model.enterInitializationMode()
        model.exitInitializationMode()
        return np.array(self._get(self._outputs))

    def move(self, inputs: Array) -> Array:
        assert self.dt is not None
        self._set(self._inputs, inputs.tolist())
        self._instance.doStep(self._steps * self.dt, self.dt)
        self._steps += 1
        return np.array(self._get(self._outputs))

    def close(self) -> None:
        self._free()
        if self._folder:
            self._folder.cleanup()
        self._folder = None

    def _free(self) -> None:
        model, self._instance = self._instance, None
        if model:
            model.freeInstance()


def _reopened(path: Path, tracking: Tracking, parameters: dict[str, float], spread: float) -> FmuTask:
    return FmuTask(Fmu.open(path), tracking, parameters, spread)
