"""A run as one file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from upslope.agents.base import Agent, Task
from upslope.agents.registry import agent_class, is_built_in
from upslope.common import checks
from upslope.common.arrays import Tree
from upslope.envs.adapters.python_env import require_sound
from upslope.errors import UpslopeError
from upslope.policy.policy import Policy
from upslope.storage import files, migrations
from upslope.storage.state import named_arrays, restore
from upslope.training.drivers.watch import unlimited
from upslope.training.run import Run
from upslope.training.settings.plan import OWN_MODULE, make_plan

CHECKPOINT_FILE = "checkpoint.safetensors"
COLUMNS = {"step", "seconds", "episodes", "train_return", "eval_return"}  # of metrics, whatever the agent
TOO_LARGE = "its settings describe a larger agent than its arrays hold"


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
    with files.reading(folder / CHECKPOINT_FILE, "checkpoint") as stored:
        document = migrations.checkpoint(stored)
        policy, best = (Policy.from_document(document[name], like) for name in ("policy", "best_policy"))
        kind = _class_to_continue(document, like)
        own_modules = like.settings() if like else {}
        settings = {
            name: own_modules[name] if value == OWN_MODULE else value for name, value in document["settings"].items()
        }
        plan = make_plan(kind, settings)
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
        _require_consistent(run)
        first = _first_state(run)
        if reals := policy.observations.layout.reals:  # a run that kept no ranges may have seen anything
            run.arrays.setdefault("watch/seen", unlimited(reals))
        if document["version"] == 1:
            normalise, brightest = settings.get("normalise", False), policy.observations.layout.brightest
            run.arrays = migrations.agent_arrays(run.arrays, named_arrays(first, "agent"), normalise, brightest)
        state = restore(first, run.arrays, "agent")
        if run.agent.overlap:
            run.arrays = named_arrays(run.agent.behaviour(state), "behaviour") | run.arrays
        return run


def agent_arrays(arrays: dict[str, Any]) -> list[Any]:
    return [array for name, array in arrays.items() if name.partition("/")[0] == "agent"]


def _own_class(agent: Agent) -> str | None:
    """The name of the agent's class, if that is the user's."""
    return None if is_built_in(agent) else type(agent).__name__


def _class_to_continue(document: dict[str, Any], like: Agent | None) -> type[Agent]:
    name, given = document["settings"]["agent"], _own_class(like) if like else None
    stored = document.get("own_class", given if like and like.name == name else None)  # format 1 does not say
    if stored and stored != given:
        raise UpslopeError(
            f"This run's agent is your own class, {stored}, and files hold no code. "
            f"Continue it with upslope.resume(folder, like={stored}()), or with --agent file.py:{stored}."
        )
    if given and not stored:
        raise UpslopeError(f"This run's agent is the built-in {name}, so it cannot continue as {given}.")
    return type(like) if like and stored else agent_class(name)


def _checked_metrics(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Only numbers and plain names may go on to metrics.csv."""
    for row in rows:
        named = row.keys() == rows[0].keys() >= COLUMNS and all(map(str.isidentifier, row))
        numeric = all(value is None or type(value) in (int, float) for value in row.values())
        if not (named and numeric and row["step"] >= 0 and (row["train_return"] is None) == (row["episodes"] <= 0)):
            raise ValueError("its metrics are malformed")
    return list(rows)


def _require_consistent(run: Run) -> None:
    agent, count, layout = run.agent, run.plan.num_envs, run.policy.observations.layout
    rollout_fits = run.arrays["rollout/obs"].shape == (agent.horizon, count, layout.size)
    if agent.history != layout.history or not rollout_fits or run.steps % count:
        raise ValueError("its history, horizon or number of environments does not match its arrays")
    if run.records is not None and len(run.records) != count:
        raise ValueError("its episodes do not match its number of environments")
    for record in run.records or []:
        require_sound(record, run.policy.actions)
    if not isinstance(run.policy.origin.env["name"], str):
        raise ValueError("it does not name its environment")


def _first_state(run: Run) -> Tree:
    """The agent's. Each size in the settings must be borne out by the arrays, which the file's own size bounds."""
    numbers, count = sum(array.size for array in agent_arrays(run.arrays)), run.plan.num_envs
    # A budget of one rollout keeps any replay buffer tiny.
    task = Task(run.policy.observations, run.policy.actions, count, run.agent.horizon * count, run.policy.actuation)
    task = task._replace(limits=run.arrays.get("watch/limits"))
    agent = run.agent.suited_to(task)
    if agent.blank_size(task) > numbers:
        raise ValueError(TOO_LARGE)
    return agent.init(task, _LimitedGenerator(numbers))


class _LimitedGenerator(np.random.Generator):
    """Gives an agent no more initial weights than a checkpoint holds numbers."""

    def __init__(self, numbers: int) -> None:
        super().__init__(np.random.PCG64(0))
        self.left = numbers

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        self.left -= math.prod(np.ravel(size or 1).tolist())
        if self.left < 0:
            raise ValueError(TOO_LARGE)
        return super().uniform(low, high, size)
