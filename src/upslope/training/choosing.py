"""The agent for an environment that has no recipe. No clock is read, so a seed still fixes a run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from upslope.agents.base import Task
from upslope.agents.choice import suited_agent
from upslope.agents.registry import agent_class
from upslope.common import checks
from upslope.common.arrays import NumpyArray
from upslope.compiling import programs
from upslope.data.hidden_state import MOST_READINGS
from upslope.data.hindsight import Goals
from upslope.envs.loading.source import ExternalEnv, is_compiled, is_vector, spaces_of
from upslope.errors import NoGradientError
from upslope.training import scouting
from upslope.training.actuators import move_cost_for
from upslope.training.builder import RunBuilder
from upslope.training.drivers import compiled, state
from upslope.training.memory import SPARE_LAGS
from upslope.training.settings.plan import CHECKS, make_plan
from upslope.training.tasks import reward_for_goals

FEWEST_STEPS = {"apg": 200_000, "svg": 5_000}  # fewer give apg under 125 updates, and svg little past its warm-up


def choose(builder: RunBuilder, given: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """The agent's name and any `track` that was found, as settings; and why."""
    history = checks.optional(checks.whole(1, 1_000))("history", given.get("history"))
    task = Task.of(*spaces_of(builder.first), history, 1, 1)
    track: dict[int, int] = {}
    if builder.scouting_seconds and _may_scout(builder, task, given):
        plan = make_plan("svg", given)
        track, dead_time = scouting.look(builder.first, plan.seed, builder.scouting_seconds)
        if dead_time:
            memory = max(plan.agent.usual_lags, dead_time + SPARE_LAGS)
            return {
                "agent": "svg",
                "memory": memory,
            }, f"which suits the {dead_time} steps of dead time that a trial found"
    found = {"track": track} if track else {}
    name, why = _agent(builder, task, {**given, **found})
    pairs = ", ".join(f"{reading}={wanted}" for reading, wanted in track.items())
    return {"agent": name, **found}, why + (f", with the track that a trial found ({pairs})" if track else "")


def suits_svg(builder: RunBuilder, given: Mapping[str, Any]) -> bool:
    task = Task.of(*spaces_of(builder.first), 1, 1, 1)
    has_reals_alone = task.layout.reals == task.layout.frame_size and given.get("history") in (None, 1)
    return has_reals_alone and all(task.actions.limited) and _takes("svg", given)


def _may_scout(builder: RunBuilder, task: Task, given: Mapping[str, Any]) -> bool:
    """A budget of steps is all that may be taken, and a baseline or any limit forbids random actions."""
    if any(given.get(name) is not None for name in ("steps", "track", "memory", "history", "rate_limit", "limits")):
        return False
    if builder.contest or builder.source.standard or isinstance(builder.first, ExternalEnv) or is_vector(builder.first):
        return False
    if Goals.of(task.observations, reward_for_goals(builder.first)):
        return False
    return task.layout.reals <= MOST_READINGS and suits_svg(builder, given)


def _agent(builder: RunBuilder, task: Task, given: Mapping[str, Any]) -> tuple[str, str]:
    layout, by_spaces = task.layout, suited_agent(task.observations, task.actions)
    # A gradient through the plant finds a local optimum, which is enough to follow a set point or refine a controller.
    has_guide = given.get("track") or given.get("supervised") or builder.contest
    if not (has_guide and all(task.actions.limited) and layout.reals and not layout.images):
        return by_spaces, "which suits its spaces"
    fault = None
    if (
        is_compiled(builder.first)
        and given.get("residual") is None
        and not given.get("supervised")
        and _takes("apg", given)
    ):
        fault = _gradient_fault(builder, given)
        if not fault:
            return "apg", "which follows the environment's own gradient"
    if _takes("svg", given) and not layout.categories and layout.history == 1:
        return "svg", "which learns a model of the plant" + (f" since {fault}" if fault else "")
    return by_spaces, f"since {fault}" if fault else "which suits its spaces"


def _takes(name: str, given: Mapping[str, Any]) -> bool:
    """Whether this agent has all the settings that were given, and can make use of the budget."""
    if given.keys() - {"agent"} - CHECKS.keys() - agent_class(name)().settings().keys():
        return False
    return make_plan(name, given).steps >= FEWEST_STEPS[name]


def _gradient_fault(builder: RunBuilder, given: Mapping[str, Any]) -> str | None:
    """Why `apg` cannot learn from this environment, if it cannot. The run that follows reuses the trial's program."""

    def first_gradient(discount: float) -> NumpyArray:
        agent = dataclasses.replace(plan.agent, discount=discount, smoothing=0.0)  # type: ignore[call-arg]
        setup = compiled.set_up(agent, task, builder.first, plan.seed, free_moves)
        driver = compiled.CompiledDriver(setup, compiled.started(setup, state.initial(agent, task, plan.seed)), 0)
        driver.advance(agent.horizon * plan.num_envs)
        return np.concatenate([layer.mean for layer in driver.learner.agent.actor.moments], None)

    try:
        with programs.disk_cache():
            plan, task = builder.prepare(make_plan("apg", given))
            free_moves = jax.tree.map(np.zeros_like, move_cost_for(plan, task))  # their gradient is not the plant's
            # With a discount of 0, a gradient sees only each step's own reward.
            unchanged = np.array_equal(first_gradient(1.0), first_gradient(0.0))
    except NoGradientError:
        return "JAX cannot differentiate the environment"
    return "no derivative of the reward passes through the dynamics" if unchanged else None
