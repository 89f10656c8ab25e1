"""Reading the file that a learnt plant saves."""

from pathlib import Path
from typing import Any

import numpy as np

from upslope.agents.value_gradient.plant_model import PlantModel
from upslope.data.units.running import Units
from upslope.models import ensemble
from upslope.models.fit import Fit
from upslope.models.learnt import KIND, Findings, LearntPlant, Part, Steps
from upslope.models.tracking import HOLDS, Tracking
from upslope.policy.policy import Policy
from upslope.policy.shapes import checked_shape, require
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.memory import Filters
from upslope.storage import files
from upslope.storage.state import restore


def read(path: str | Path) -> LearntPlant:
    with files.reading(Path(path), KIND) as stored:
        tracking, arrays = (
            Tracking(**{key: _tuples(value) for key, value in stored["tracking"].items()}),
            stored["arrays"],
        )
        size, actions = len(tracking.outputs), Actions(tracking.action_space)
        layout = ObservationLayout(size, filters=Filters(size, actions.limited, stored["lags"], tracking.logged_pairs))
        # Each size is borne out by an array, which the file's own size bounds, before anything of that size is made.
        rows, _ = checked_shape(arrays["log/frames"], (None, size))
        checked_shape(arrays["log/applied"], (rows, actions.size))

        def part(name: str) -> Part:
            starts, _ = checked_shape(arrays[f"{name}/obs"], (None, layout.size))
            members, _ = checked_shape(arrays[f"{name}/members/dynamics/network/0/bias"], (None, None))
            blank = PlantModel.empty(layout, actions.size, np.random.default_rng(0))
            blank = blank._replace(waits=np.zeros(actions.size, np.float32))
            stacked = ensemble.stacked(blank, [(blank.dynamics.network, blank.reward.network)] * members)
            whole = np.zeros(starts, np.int32)
            found = restore(Part(stacked, whole, arrays[f"{name}/obs"], whole), arrays, name)
            require(
                found.rows.min() >= 0 and found.rows.max() + HOLDS * tracking.hold < rows,
                "an episode runs past its log",
            )
            return found

        training, held_out = part("training"), part("held_out")
        limits = np.zeros(size, np.float32)
        log = restore(
            Steps(
                arrays["log/frames"],
                arrays["log/applied"],
                np.zeros(rows, np.float32),
                limits,
                limits,
                np.stack([limits] * 2),
            ),
            arrays,
            "log",
        )
        fit = Fit(**{key: _tuples(value) for key, value in stored["fit"].items()})
        controller = stored["controller"] and Policy.from_document(stored["controller"], None)
        units = restore(Units.empty(layout, 1), arrays, "units")
        findings = Findings(fit, controller, training, int(stored["independent"]), stored["logged_return"])
        return LearntPlant(tracking, units, log, held_out, bool(stored["has_rewards"]), findings)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
