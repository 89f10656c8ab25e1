"""`upslope.plant`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upslope.common import checks
from upslope.compiling import device
from upslope.errors import UpslopeError
from upslope.models import equations
from upslope.models.fmu import Fmu, FmuTask
from upslope.models.linear import LinearTask, StateSpace
from upslope.models.tracking import Range, Tracking, by_place, checked_range, loops, signals_called, spans

LOAD, NOISE = 0.05, 0.002  # by default, as shares of an input's range, and of a set point's
USUAL_HOLD, LONGEST_USUAL_HOLD = 100, 1_000
LONGEST_DELAY = 1_000  # steps
ROUNDING = 1e-6  # of a step

type Each = float | Mapping[Any, float]
"""One number for every signal, or some signals' own."""


def plant(
    system: Any,
    *,
    dt: float | None = None,
    track: Mapping[Any, Any] | None = None,
    limits: Mapping[Any, Range] | None = None,
    delay: Each = 0.0,
    load: Each | None = None,
    noise: Each | None = None,
    spread: float = 0.1,
    hold: float | None = None,
    initial: Mapping[str, float] | Sequence[float] | None = None,
    measured: Sequence[Any] | None = None,
    parameters: Mapping[str, float] | None = None,
) -> Any:
    """An environment in which a plant must follow set points, and pays for its absolute errors.

    Args:
        system: A linear system of SciPy's or python-control's; a function `(state, action, **parameters)` that gives
            the state's derivatives, in `jax.numpy`; or the path of a co-simulation FMU.
        dt: The time between actions. A discrete system, and some FMUs, have their own.
        track: Maps each output that should follow a set point to the range that set points are drawn from.
        limits: Maps each input to its range. An FMU may declare its own. For a function, this also names the inputs.
        delay: The dead time, in the units of `dt`. This and the next two are one number, or a dict by signal.
        load: The largest unknown load that is added to an input; 5% of its range by default.
        noise: The deviation of a sensor's noise; for a tracked output, 0.2% of its set points' range by default.
        spread: The share by which each episode's plant may differ: a linear one's gains and speed, or `parameters`.
        hold: The time for which set points and loads stand still. An episode has four.
        initial: For a function, the first state. A dict also names the states.
        measured: For a function, the states that have sensors; all by default.
        parameters: For a function or an FMU, values by name.
    """
    spread = checks.number(0, 0.9)("spread", spread)
    values = {str(name): checks.number()(f"The parameter {name}", value) for name, value in (parameters or {}).items()}

    def task(
        inputs: tuple[str, ...], outputs: tuple[str, ...], own_dt: Any, declared: dict[int, Range], settling: float = 0
    ) -> tuple[Tracking, Any]:
        """Also returns the share of a step by which each input is later than its whole steps."""
        step = _step(dt, own_dt)
        ranges = _limits(inputs, declared | by_place("limits", limits, inputs))
        pairs, drawn = loops(track, outputs)
        if not pairs or len(drawn) < len(pairs):
            raise UpslopeError(f"track must give a range for an output's set points, as in {{{outputs[0]!r}: (0, 1)}}.")
        scales = [high - low or abs(high) or 1.0 for low, high in drawn]
        usual_noise = np.zeros(len(outputs))
        usual_noise[[found for found, _ in pairs]] = NOISE * np.array(scales)
        delays = np.array(_each("delay", delay, inputs, np.zeros(len(inputs)))) / step
        if delays.max() > LONGEST_DELAY:
            raise UpslopeError(f"delay is {delays.max():,.0f} steps, and the limit is {LONGEST_DELAY:,}. Lengthen dt.")
        whole = np.floor(delays + ROUNDING).astype(int)
        usual_hold = np.clip(settling / step + 4 * whole.max(), USUAL_HOLD, max(LONGEST_USUAL_HOLD, 4 * whole.max()))
        steps = math.ceil(
            usual_hold if hold is None else checks.number(step, 1e6 * step)("hold", hold) / step - ROUNDING
        )
        loads, noises = _each("load", load, inputs, LOAD * spans(ranges)), _each("noise", noise, outputs, usual_noise)
        tracking = Tracking(
            outputs, inputs, ranges, pairs, tuple(scales), drawn, steps, step, tuple(whole.tolist()), loads, noises
        )
        return tracking, np.where(delays - whole > ROUNDING, delays - whole, 0)

    if not _is_function(system) and (initial is not None or measured is not None):
        raise UpslopeError("initial and measured are for a function that gives derivatives.")
    if isinstance(system, str | os.PathLike):
        fmu = Fmu.open(Path(system).expanduser())
        tracking, late = task(fmu.labels("input"), fmu.labels("output"), dt or fmu.step_size, fmu.limits())
        _require_whole(late)
        return FmuTask(fmu, tracking, values, spread)
    if _is_function(system):
        states, start = _initial(initial)
        seen = tuple(range(len(states)) if measured is None else by_place("measured", dict.fromkeys(measured), states))
        tracking, late = task(_named_inputs(limits), tuple(states[i] for i in seen), None, {})
        _require_whole(late)
        arrays: dict[str, Any] = {name: np.array(value, np.float32) for name, value in values.items()}
        with device.on():
            substeps = equations.substeps_for(system, start, tracking, arrays)
        return equations.EquationTask(tracking, system, start, seen, arrays, spread, substeps)
    if values:
        raise UpslopeError("parameters are for a function or an FMU. A linear system has only its spread.")
    if not (isinstance(system, tuple | list) or hasattr(system, "to_ss") or hasattr(system, "input_labels")):
        raise UpslopeError(f"system must be a linear system, a function or an FMU's path, not {system!r}.")
    linear = StateSpace.of(system)
    inputs, outputs = _labels(system, "input", "u", linear.b.shape[1]), _labels(system, "output", "y", len(linear.c))
    step = _step(dt, linear.dt)
    tracking, late = task(inputs, outputs, linear.dt, {}, linear.settling_steps(step) * step)
    if linear.dt:
        _require_whole(late)
    return LinearTask.of(linear, tracking, late, spread)


def _is_function(system: Any) -> bool:
    return callable(system) and not hasattr(system, "input_labels")  # python-control's systems can be called too


def _step(dt: float | None, own: float | bool | None) -> float:
    own = None if own is True else own
    if dt is None and own is None:
        raise UpslopeError("Give dt, the time between actions.")
    step = checks.positive("dt", own if dt is None else dt)
    if own and not math.isclose(step, own, rel_tol=ROUNDING):
        raise UpslopeError(f"dt is {step:g}, but the discrete system's own is {own:g}. Leave dt out.")
    return step


def _limits(inputs: tuple[str, ...], given: dict[int, Any]) -> tuple[Range, ...]:
    names = [signal.name for signal in signals_called(inputs)]
    if missing := [name for place, name in enumerate(names) if place not in given]:
        raise UpslopeError(f"Give the range of every input, as in limits={{{missing[0]!r}: (0, 1)}}.")
    return tuple(checked_range(f"{name}'s limits", given[place]) for place, name in enumerate(names))


def _each(name: str, given: Each | None, labels: tuple[str, ...], usual: Any) -> tuple[float, ...]:
    if given is not None and not isinstance(given, Mapping):
        given = dict.fromkeys(range(len(labels)), given)
    own = by_place(name, given, labels)
    return tuple(checks.number(0)(name, own.get(place, usual[place])) for place in range(len(labels)))


def _require_whole(late: Any) -> None:
    if late.any():
        raise UpslopeError("Only a continuous linear system takes a delay that is not a whole number of steps of dt.")


def _labels(system: Any, side: str, letter: str, count: int) -> tuple[str, ...]:
    """python-control's own, unless they are its defaults; and otherwise u, or u0, u1 and so on."""
    own = getattr(system, f"{side}_labels", [])
    if own and not any(re.fullmatch(rf"{letter}\[\d+\]", label) for label in own):
        return tuple(own)
    return (letter,) if count == 1 else tuple(f"{letter}{i}" for i in range(count))


def _named_inputs(limits: Any) -> tuple[str, ...]:
    if not (isinstance(limits, Mapping) and limits and all(isinstance(name, str) for name in limits)):
        raise UpslopeError('For a function, limits names the inputs in order, as in limits={"flow": (0, 1)}.')
    return tuple(limits)


def _initial(initial: Any) -> tuple[tuple[str, ...], Any]:
    if not (isinstance(initial, Mapping | list | tuple | np.ndarray) and len(initial)):
        raise UpslopeError('For a function, give the first state, as in initial={"level": 0.5}.')
    named = initial if isinstance(initial, Mapping) else {f"x{i}": value for i, value in enumerate(initial)}
    start = [checks.number()(f"The first {name}", value) for name, value in named.items()]
    return tuple(map(str, named)), np.array(start, np.float32)
