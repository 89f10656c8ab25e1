"""A run as one file, and a stored state poured back into the shapes of a new one."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from upslope.agents.base import Agent
from upslope.errors import UpslopeError
from upslope.parts import storage
from upslope.parts.arrays import Tree
from upslope.parts.replay import Replay
from upslope.policy.policy import Policy
from upslope.training.plan import OWN_MODULE, make_plan
from upslope.training.run import Run

CHECKPOINT_FILE = "checkpoint.safetensors"


def by_path(state: Tree) -> dict[str, Any]:
    """The arrays of a state in NumPy, without the replay buffer's empty rows."""
    state = jax.tree.map(
        lambda x: x.trimmed() if isinstance(x, Replay) else x, state, is_leaf=lambda x: isinstance(x, Replay)
    )
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def poured(arrays: dict[str, Any], template: Tree) -> Tree:
    """`template` holding `arrays`. A replay buffer's further rows stay empty."""

    def fill(path: Any, empty: Any) -> Any:
        stored = arrays.get(jax.tree_util.keystr(path))
        if stored is None or stored.dtype != empty.dtype or stored.ndim != empty.ndim:
            raise UpslopeError(f"The checkpoint does not fit this run: it lacks {jax.tree_util.keystr(path)}.")
        if stored.shape == empty.shape:
            return stored
        if ".replay." not in jax.tree_util.keystr(path) or stored.shape[1:] != empty.shape[1:]:
            raise UpslopeError(f"The checkpoint does not fit this run: {jax.tree_util.keystr(path)} has another shape.")
        resized = np.zeros(empty.shape, empty.dtype)
        resized[: len(stored)] = stored[: len(resized)]
        return resized

    return jax.tree.map_with_path(fill, template)


def write(run: Run, folder: Path) -> None:
    document = {
        "settings": run.settings,
        "steps": run.steps,
        "seconds": run.seconds,
        "metrics": run.metrics,
        "policy": run.policy.document(),
        "best_policy": run.best_policy.document(),
        "best_return": run.best_return,
        "arrays": run.arrays,
        "records": run.records,
    }
    storage.write(folder / CHECKPOINT_FILE, "checkpoint", document)


def read(folder: Path, like: Agent | None) -> Run:
    """`like` supplies the `actor` and `critic` of a run that used the user's own modules."""
    with storage.reading(folder / CHECKPOINT_FILE, "checkpoint") as document:
        policy, best = (Policy.from_document(document[name], like) for name in ("policy", "best_policy"))
        settings = {
            name: getattr(like, name) if value == OWN_MODULE else value for name, value in document["settings"].items()
        }
        return Run(
            make_plan(None, settings),
            int(document["steps"]),
            float(document["seconds"]),
            list(document["metrics"]),
            policy,
            best,
            document["best_return"],
            folder,
            dict(document["arrays"]),
            document["records"],
        )
