"""From what a user names to the entries of a study: one environment, one agent and its settings, all checked."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from upslope.agents.base import Agent, Task
from upslope.agents.off_policy.base import ReplayAgent
from upslope.agents.registry import built_in_settings
from upslope.compiling import device
from upslope.envs.loading.source import Source, is_compiled, spaces_of
from upslope.errors import UpslopeError
from upslope.policy.controllers import Controller, reset
from upslope.spaces.actions import Actions
from upslope.storage.migrations import FORMAT_1_DISCOUNT, FORMAT_1_NAMES
from upslope.studies.code.bundle import CodeBundle, EnvBundle
from upslope.studies.code.copier import Copier
from upslope.studies.code.fingerprint import Fingerprint
from upslope.studies.code.stable_names import is_our_module, stable_name
from upslope.studies.execution.jobs import Job
from upslope.training.actuators import require_suited
from upslope.training.baseline.contest import Baseline
from upslope.training.baseline.start import BaselineStart
from upslope.training.builder import RunBuilder, require_model
from upslope.training.memory import filters_for
from upslope.training.planning import advised_baseline, planned
from upslope.training.settings.plan import CHECKS, Plan, make_plan
from upslope.training.tasks import new_task, with_goals

CURVE_POINTS = 10
LEAST_BETWEEN_POINTS = 100  # steps

type AgentLike = Agent | type[Agent] | str | Mapping[str, Any] | None
"""A name, an object, or settings as a TOML file holds them, with the name under `agent`."""


@dataclass(frozen=True)
class Entry:
    env: str  # this and the next are labels
    agent: str
    plan: Plan
    task: Task
    source: Source
    env_bundle: EnvBundle
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # made by a trial of a search
    baseline: CodeBundle | None = None

    @functools.cached_property
    def plan_bundle(self) -> CodeBundle:
        """Its digest covers the user's own class, modules and settings. `settings` covers the rest."""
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
        usual = make_plan(self.plan.agent, {"steps": self.plan.steps})
        of_run = {name for name in CHECKS if getattr(self.plan, name) != getattr(usual, name)}
        return of_run | _changed_settings(self.plan.agent).keys()

    def changed(self, label: str, changes: Mapping[str, Any]) -> Entry:
        plan = dataclasses.replace(self.plan, agent=dataclasses.replace(self.plan.agent, **changes))
        return dataclasses.replace(self, agent=label, plan=plan, changes=changes)

    def jobs(self, seeds: Iterable[int], episodes: int) -> list[Job]:
        bundles = self.env_bundle, self.plan_bundle
        return [Job(self.env, self.agent, seed, episodes, *bundles, self.changes, self.baseline) for seed in seeds]


@device.on()
def entries(
    envs: Any,
    agents: Any,
    steps: int | None,
    settings: Mapping[str, Any] | None,
    env_args: Mapping[str, Any] | None,
    baseline: Controller | None = None,
) -> list[Entry]:
    """Every agent on every environment. Each is one thing, a list, or a dict by label."""
    shared = dict(settings or {})
    if steps is not None:
        shared["steps"] = steps
    if "seed" in shared:
        raise UpslopeError("A study chooses its own seeds, so seed is not one of its settings.")
    if "device" in shared:
        raise UpslopeError("A study runs on the CPU, one run to a core, so device is not one of its settings.")
    sources = _labelled("environment", envs, lambda env: _source(env, env_args), _env_label)
    agents = _labelled("agent", agents, lambda agent: agent, _agent_label)
    return [entry for name, source in sources.items() for entry in _entries_on(name, source, agents, shared, baseline)]


def _is_built_in(kind: type) -> bool:
    return is_our_module(kind.__module__)


def _changed_settings(agent: Agent) -> dict[str, Any]:
    defaults = {field.name: field.default for field in dataclasses.fields(agent)}
    return {name: value for name, value in agent.settings().items() if value != defaults[name]}


def _entries_on(
    env: str, source: Source, agents: dict[str, AgentLike], shared: dict[str, Any], baseline: Controller | None
) -> list[Entry]:
    bundle = EnvBundle.of(source)
    starts_from = advised_baseline(source) if baseline is None else baseline
    start = None if starts_from is None else BaselineStart(Baseline(starts_from), imitates=baseline is not None)
    packed = None if baseline is None else CodeBundle.of(baseline, "The baseline", Fingerprint.of(_at_rest(baseline)))
    found = []
    with closing(RunBuilder(source, None, start)) as builder:
        builder.scouting_seconds = 0  # every run is given its steps
        # One budget for all, or the comparison would be of budgets.
        budget = max(_plan(builder, agent, shared).steps for agent in agents.values())
        every = max(LEAST_BETWEEN_POINTS, budget // CURVE_POINTS)
        for label, agent in agents.items():
            plan = _plan(builder, agent, {"eval_every": every} | shared | {"steps": budget})
            if plan.until_return is not None:
                raise UpslopeError("A study gives every run its whole budget, so it cannot use until_return.")
            require_model(plan.agent, builder.first)
            require_suited(plan, Actions(spaces_of(builder.first)[1]))
            if plan.starts_from_baseline and start is None:
                raise UpslopeError("residual and imitation_steps need a baseline.")
            filters = filters_for(plan, builder.first, spaces_of(builder.first))
            task = new_task(plan.agent, spaces_of(builder.first), plan.num_envs, budget, filters=filters)
            task = with_goals(task, builder.first, plan.agent)
            plan.agent.ready_for(task).init(task, np.random.default_rng(0))  # refuses now what no worker could do
            found.append(Entry(env, label, dataclasses.replace(plan, seed=0), task, source, bundle, baseline=packed))
    return found


def _at_rest(baseline: Controller) -> Controller:
    """What it last did is no part of which controller it is."""
    reset(baseline)
    return baseline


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
    copies = Source(Copier(source.instance))
    copies.name = source.name
    return copies


def _env_label(source: Source) -> str:
    """An instance goes by its class's name. For a class of ours that is always its first, as labels key the runs."""
    kind = type(source.instance)
    if _is_built_in(kind) and (first := FORMAT_1_NAMES.get(stable_name(kind) or "")):
        return first.rpartition(".")[2]
    return source.name


def _agent_label(agent: AgentLike) -> str:
    if isinstance(agent, Mapping):
        changes = {name: value for name, value in agent.items() if name != "agent"}
        return " ".join([_agent_label(agent.get("agent")), *(f"{name}={value}" for name, value in changes.items())])
    if isinstance(agent, Agent):
        changes = {name: "own" if callable(value) else value for name, value in _changed_settings(agent).items()}
        if isinstance(agent, ReplayAgent) and agent.discount == FORMAT_1_DISCOUNT:  # as labels key the runs
            del changes["discount"]
        return _agent_label({"agent": agent.name} | changes)
    return str(getattr(agent, "name", agent or "default"))


def _labelled(what: str, given: Any, build: Callable[[Any], Any], label: Callable[[Any], str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = [(name, build(item)) for name, item in given.items()]
    else:
        items = given if isinstance(given, list | tuple) else [given]
        pairs = [(label(item), item) for item in map(build, items)]
    if not pairs:
        raise UpslopeError(f"A study needs at least one {what}.")
    names = [name for name, _ in pairs]
    for name in names:
        if not (isinstance(name, str) and name.isprintable() and name):
            raise UpslopeError(f"An {what}'s label must be one line of text, not {name!r}.")
        if names.count(name) > 1:
            raise UpslopeError(f"Two {what}s are both called {name!r}. In Python, a dict gives each its own label.")
    return dict(pairs)
