"""From what a user names to the entries of a study: one environment, one agent and its settings, all checked."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.compiling import device
from upslope.envs.loading.source import Source, is_compiled, spaces_of
from upslope.errors import UpslopeError
from upslope.studies.code.bundle import CodeBundle, EnvBundle
from upslope.studies.code.fingerprint import Fingerprint
from upslope.studies.execution.jobs import Job
from upslope.training.api import planned
from upslope.training.builder import RunBuilder
from upslope.training.settings.plan import CHECKS, Plan, make_plan
from upslope.training.tasks import new_task

CURVE_POINTS, LEAST_BETWEEN_POINTS = 10, 100

AgentLike = Agent | str | Mapping[str, Any] | None
"""A name, an object, or settings as a TOML file holds them, with the name under `agent`."""


@dataclass(frozen=True)
class Entry:
    env: str
    agent: str
    plan: Plan
    task: Task
    source: Source
    packed_env: EnvBundle
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # a search's, to the study's settings

    @functools.cached_property
    def packed_plan(self) -> CodeBundle:
        """Its digest is of the user's own part in the agent. `settings` has the rest."""
        agent = self.plan.agent
        usual = built_in_settings(agent)
        own = {name: value for name, value in agent.settings().items() if callable(value) or name not in usual}
        subclass = None if _is_built_in(type(agent)) else type(agent)
        return CodeBundle.of(self.plan, self.agent, Fingerprint.of((subclass, own)))

    @property
    def settings(self) -> dict[str, Any]:
        """Those in force, with the ones that depend on the task filled in."""
        ready = dataclasses.replace(self.plan, agent=self.plan.agent.ready_for(self.task))
        return {name: value for name, value in ready.settings().items() if name != "seed"}

    @property
    def chosen(self) -> set[str]:
        """The settings that are not at their defaults."""
        agent = self.plan.agent
        of_run = make_plan(agent, {"steps": self.plan.steps})
        of_agent = {field.name: field.default for field in dataclasses.fields(agent)}
        return {name for name in CHECKS if getattr(self.plan, name) != getattr(of_run, name)} | {
            name for name, value in agent.settings().items() if value != of_agent[name]
        }

    def changed(self, label: str, changes: Mapping[str, Any]) -> "Entry":
        plan = dataclasses.replace(self.plan, agent=dataclasses.replace(self.plan.agent, **changes))
        return dataclasses.replace(self, agent=label, plan=plan, changes=changes)

    def jobs(self, seeds: Iterable[int], episodes: int) -> list[Job]:
        parcels = self.packed_env, self.packed_plan
        return [Job(self.env, self.agent, seed, episodes, *parcels, self.changes) for seed in seeds]


@device.on()
def entries(
    envs: Any,
    agents: Any,
    steps: int | None,
    settings: Mapping[str, Any] | None,
    env_args: Mapping[str, Any] | None,
) -> list[Entry]:
    """Every agent on every environment. Each is one thing, a list, or a dict by label."""
    shared = dict(settings or {}) | ({} if steps is None else {"steps": steps})
    if "seed" in shared:
        raise UpslopeError("A study chooses its own seeds, so seed is not one of its settings.")
    if "device" in shared:
        raise UpslopeError("A study runs on the CPU, one run to a core, so device is not one of its settings.")
    sources = _labelled("environment", envs, lambda env: _source(env, env_args), lambda source: source.name)
    agents = _labelled("agent", agents, lambda agent: agent, _label)
    return [entry for name, source in sources.items() for entry in _entries_on(name, source, agents, shared)]


def built_in_settings(agent: Agent) -> set[str]:
    """Without those that a user's subclass adds."""
    kind = next(filter(_is_built_in, type(agent).__mro__))
    return {field.name for field in dataclasses.fields(kind)}


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("upslope.")


def _entries_on(env: str, source: Source, agents: dict[str, AgentLike], shared: dict[str, Any]) -> list[Entry]:
    packed, found = EnvBundle.of(source), []
    with closing(RunBuilder(source, None)) as builder:
        # One budget for all, or the comparison would be of budgets.
        budget = max(_plan(builder, agent, shared).steps for agent in agents.values())
        every = max(LEAST_BETWEEN_POINTS, budget // CURVE_POINTS)
        for label, agent in agents.items():
            plan = _plan(builder, agent, {"eval_every": every} | shared | {"steps": budget})
            if plan.until_return is not None:
                raise UpslopeError("A study gives every run its whole budget, so it cannot use until_return.")
            task = new_task(plan.agent, spaces_of(builder.first), plan.num_envs, budget)
            plan.agent.ready_for(task).init(task, np.random.default_rng(0))  # refuses now what no worker could do
            found.append(Entry(env, label, dataclasses.replace(plan, seed=0), task, source, packed))
    return found


def _plan(builder: RunBuilder, agent: AgentLike, shared: dict[str, Any]) -> Plan:
    if not isinstance(agent, Mapping):
        return planned(builder, agent, shared)[0]
    budget = {"steps": shared["steps"]} if "steps" in shared else {}
    return planned(builder, None, shared | dict(agent) | budget)[0]


def _source(env: Any, env_args: Mapping[str, Any] | None) -> Source:
    source = Source(env, env_args)
    if source.instance is None or is_compiled(source.instance):
        return source
    source.require_portable()
    copies = Source(Copies(source.instance))
    copies.name = source.name
    return copies


class Copies:
    """Stands in for a user's one instance, so that every run and every evaluation starts from a copy of it."""

    def __init__(self, instance: Any) -> None:
        self.instance = instance

    def __call__(self) -> Any:
        return cloudpickle.loads(cloudpickle.dumps(self.instance))


def _label(agent: AgentLike) -> str:
    if isinstance(agent, Mapping):
        changes = {name: value for name, value in agent.items() if name != "agent"}
        return " ".join([str(agent.get("agent", "default")), *(f"{name}={value}" for name, value in changes.items())])
    if isinstance(agent, Agent):
        usual = {field.name: field.default for field in dataclasses.fields(agent)}
        changes = {name: value for name, value in agent.settings().items() if value != usual[name]}
        return _label({"agent": agent.name} | {key: "own" if callable(new) else new for key, new in changes.items()})
    return str(getattr(agent, "name", agent or "default"))


def _labelled(what: str, given: Any, build: Callable[[Any], Any], label: Callable[[Any], str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = [(name, build(item)) for name, item in given.items()]
    else:
        pairs = [(label(item), item) for item in map(build, given if isinstance(given, list | tuple) else [given])]
    if not pairs:
        raise UpslopeError(f"A study needs at least one {what}.")
    names = [name for name, _ in pairs]
    for name in names:
        if not (isinstance(name, str) and name.isprintable() and name):
            raise UpslopeError(f"An {what}'s label must be one line of text, not {name!r}.")
        if names.count(name) > 1:
            raise UpslopeError(f"Two {what}s are both called {name!r}. In Python, a dict gives each its own label.")
    return dict(pairs)
