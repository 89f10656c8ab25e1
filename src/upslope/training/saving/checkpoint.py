"""A run as one file, and a stored state poured back into the shapes of a new one."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from upslope.agents import AGENTS, agent_class
from upslope.agents.base import Agent, Task
from upslope.common import checks
from upslope.common.arrays import Tree
from upslope.data.replay import Replay
from upslope.envs.adapters.python_env import require_sound
from upslope.errors import UpslopeError
from upslope.nn.approximators import tile_coding
from upslope.policy.policy import Policy
from upslope.storage import files, migrations
from upslope.training.run import Run
from upslope.training.settings.plan import LATER_SETTINGS, OWN_MODULE, make_plan

CHECKPOINT_FILE = "checkpoint.safetensors"
AGENT = ".learning.agent"  # where the paths of the agent's arrays begin
COLUMNS = {"step", "seconds", "episodes", "train_return", "eval_return"}  # of metrics, whatever the agent
TOO_LARGE = "its settings describe a larger agent than its arrays hold"


def by_path(state: Tree) -> dict[str, Any]:
    """The arrays of a state in NumPy, without the replay buffer's empty rows."""
    state = jax.tree.map(
        lambda x: x.trimmed() if isinstance(x, Replay) else x, state, is_leaf=lambda x: isinstance(x, Replay)
    )
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def poured(arrays: dict[str, Any], template: Tree) -> Tree:
    """`template` holding `arrays`. A replay buffer's further rows stay empty."""

    def fill(path: Any, empty: Any) -> Any:
        stored = np.asarray(arrays.get(jax.tree_util.keystr(path)))
        if stored.dtype != empty.dtype or stored.ndim != empty.ndim:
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
        "own_class": _own_class(run.agent),
        "steps": run.steps,
        "seconds": run.seconds,
        "metrics": run.metrics,
        "policy": run.policy.document(),
        "best_policy": run.best_policy.document(),
        "best_return": run.best_return,
        "arrays": run.arrays,
        "records": run.records,
    }
    files.write(folder / CHECKPOINT_FILE, "checkpoint", document)


def read(folder: Path, like: Agent | None) -> Run:
    """`like` supplies the code that a file cannot hold: the user's own modules, or their own class of agent."""
    with files.reading(folder / CHECKPOINT_FILE, "checkpoint") as document:
        policy, best = (Policy.from_document(document[name], like) for name in ("policy", "best_policy"))
        settings = {
            name: getattr(like, name) if value == OWN_MODULE else value for name, value in document["settings"].items()
        }
        kind = _class_to_continue(document, like)
        plan = make_plan(None, LATER_SETTINGS.get(settings["agent"], {}) | settings, kind)
        run = Run(
            plan,
            checks.whole(0, plan.steps)("The checkpoint's step count", document["steps"]),
            checks.number(0)("The checkpoint's running time", document["seconds"]),
            _checked_metrics(document["metrics"]),
            policy,
            best,
            checks.optional(checks.number())("The checkpoint's best return", document["best_return"]),
            folder,
            dict(document["arrays"]),
            document["records"],
        )
        fresh = _fresh_state(run)
        if document["version"] == 1:
            _migrate(run, fresh)
        poured(_of_agent(run.arrays), fresh)
        return run


def _own_class(agent: Agent) -> str | None:
    """The name of the agent's class, if that is the user's."""
    built_in = agent.name in AGENTS and type(agent) is agent_class(agent.name)
    return None if built_in else type(agent).__name__


def _class_to_continue(document: dict[str, Any], like: Agent | None) -> type[Agent]:
    name, given = document["settings"]["agent"], _own_class(like) if like else None
    stored = document.get("own_class", given if like and like.name == name else None)  # format 1 does not say
    if stored != given:
        raise UpslopeError(
            f"This run's agent is your own class, {stored}, and files hold no code. "
            f"Continue it in Python, with upslope.resume(folder, like={stored}())."
            if stored
            else f"This run's agent is the built-in {name}, so it cannot continue as {given}."
        )
    return type(like) if like and stored else agent_class(name)


def _of_agent(arrays: dict[str, Any]) -> dict[str, Any]:
    return {path.removeprefix(AGENT): x for path, x in arrays.items() if path.startswith(f"{AGENT}.")}


def _migrate(run: Run, fresh: Tree) -> None:
    layout = run.policy.observations.layout
    state = poured(migrations.agent_arrays(_of_agent(run.arrays), by_path(fresh), run.agent, layout), fresh)
    old = _of_agent(run.arrays)
    run.arrays = {path: x for path, x in run.arrays.items() if not path.startswith(AGENT)}
    run.arrays |= {AGENT + path: old.get(path, x) for path, x in by_path(state).items()}
    run.arrays[".rollout.remainder"] = np.zeros_like(run.arrays[".rollout.reward"])
    if run.agent.overlap and layout.images:  # the layer that scales pixels is another
        run.arrays = {path: x for path, x in run.arrays.items() if not path.startswith(".behaviour")}
        run.arrays |= {f".behaviour{path}": x for path, x in by_path(run.agent.behaviour(state)).items()}


def _checked_metrics(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Only numbers and plain names may go on to metrics.csv."""
    for row in rows:
        named = row.keys() == rows[0].keys() >= COLUMNS and all(map(str.isidentifier, row))
        numeric = all(value is None or type(value) in (int, float) for value in row.values())
        if not (named and numeric and row["step"] >= 0 and (row["train_return"] is None) == (row["episodes"] <= 0)):
            raise ValueError("its metrics are malformed")
    return list(rows)


def _fresh_state(run: Run) -> Tree:
    """The agent's first. Each size in the settings must be borne out by the arrays, which the file bounds."""
    agent, count, policy = run.agent, run.plan.num_envs, run.policy
    layout, rollout = policy.observations.layout, run.arrays[".rollout.obs"]
    if agent.history != layout.history or rollout.shape != (agent.horizon, count, layout.size) or run.steps % count:
        raise ValueError("its history, horizon or number of environments does not match its arrays")
    if run.records is not None and len(run.records) != count:
        raise ValueError("its episodes do not match its number of environments")
    for record in run.records or []:
        require_sound(record, policy.actions)
    if not isinstance(policy.origin.env["name"], str):
        raise ValueError("it does not name its environment")
    numbers = sum(array.size for array in _of_agent(run.arrays).values())
    # A budget of one rollout keeps any replay buffer tiny.
    task = Task(policy.observations, policy.actions, count, agent.horizon * count)
    agent = agent.suited_to(task)
    if _blank_rows(agent, task) > numbers:
        raise ValueError(TOO_LARGE)
    return agent.init(task, _Rationed(numbers))


def _blank_rows(agent: Any, task: Task) -> int:
    """A least size for the part of an agent's first state that is filled with zeros, not drawn."""
    if getattr(agent, "approximator", None) == "tiles":
        sizes = (agent.tilings, agent.tiles, agent.table_size)
        coding = tile_coding(*task.observations.limits(), *sizes, np.random.default_rng(0))
        return int(coding.direct) + int(coding.hashed)
    return getattr(agent, "longest_episode", 0) * task.num_envs * task.layout.size


class _Rationed(np.random.Generator):
    """Gives an agent no more initial weights than a checkpoint holds numbers."""

    def __init__(self, numbers: int) -> None:
        super().__init__(np.random.PCG64(0))
        self.left = numbers

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        self.left -= math.prod(np.ravel(size or 1).tolist())
        if self.left < 0:
            raise ValueError(TOO_LARGE)
        return super().uniform(low, high, size)
