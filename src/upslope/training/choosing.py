"""The agent for an environment that has no recipe. No clock is read, so a seed still fixes a run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from upslope.agents.base import Task
from upslope.agents.choice import suited_agent
from upslope.agents.registry import agent_class
from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.compiling import programs
from upslope.envs.loading.source import is_compiled, spaces_of
from upslope.errors import NoGradientError
from upslope.training.builder import RunBuilder
from upslope.training.drivers import compiled, state
from upslope.training.settings.plan import CHECKS, make_plan

FEWEST_STEPS = 200_000  # for apg; fewer give it under 125 updates


def choose_agent(builder: RunBuilder, given: Mapping[str, Any]) -> tuple[str, str]:
    """Its name, and why."""
    history = checks.optional(checks.whole(1, 1_000))("history", given.get("history"))
    task = Task.of(*spaces_of(builder.first), history, 1, 1)
    by_spaces = suited_agent(task.observations, task.actions)
    if not _may_suit_apg(builder, task, given):
        return by_spaces, "which suits its spaces"
    if fault := _gradient_fault(builder, given):
        return by_spaces, f"since {fault}"
    return "apg", "which follows the environment's own gradient"


def _may_suit_apg(builder: RunBuilder, task: Task, given: Mapping[str, Any]) -> bool:
    """From all that can be told without running anything. It finds a local optimum, which suits regulating a plant."""
    if not (is_compiled(builder.first) and (given.get("track") or builder.contest) and given.get("residual") is None):
        return False
    apg = agent_class("apg")
    if given.keys() - {"agent"} - CHECKS.keys() - apg().settings().keys():
        return False
    enough = make_plan(apg, given).steps >= FEWEST_STEPS
    return enough and bool(task.layout.reals) and not task.layout.images and all(task.actions.limited)


def _gradient_fault(builder: RunBuilder, given: Mapping[str, Any]) -> str | None:
    """Why `apg` cannot learn from this environment, if it cannot. The run that follows reuses the trial's program."""

    def first_gradient(discount: float) -> NumpyArray:
        agent = dataclasses.replace(plan.agent, discount=discount)  # type: ignore[call-arg]
        setup = compiled.set_up(agent, task, builder.first, plan.seed, *actuators)
        driver = compiled.CompiledDriver(setup, compiled.started(setup, state.initial(agent, task, plan.seed)), 0)
        driver.advance(agent.horizon * plan.num_envs)
        return np.concatenate([layer.mean for layer in driver.learner.agent.actor.moments], None)

    try:
        with programs.disk_cache():
            plan, task, actuators = builder.prepare(make_plan("apg", given))
            # With a discount of 0, a gradient sees only each step's own reward.
            unchanged = np.array_equal(first_gradient(1.0), first_gradient(0.0))
    except NoGradientError:
        return "JAX cannot differentiate the environment"
    return "no derivative of the reward passes through the dynamics" if unchanged else None
