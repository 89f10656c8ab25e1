"""A new run's plan, from the user's settings and from whatever its environment advises."""

import sys
from collections.abc import Mapping
from typing import Any

from upslope.agents.base import Agent
from upslope.envs.description import Advice
from upslope.envs.loading.source import Source
from upslope.training import choosing
from upslope.training.builder import RunBuilder
from upslope.training.settings import recipes
from upslope.training.settings.plan import AgentChoice, Plan, make_plan


def planned(builder: RunBuilder, agent: AgentChoice, given: dict[str, Any]) -> tuple[Plan, str]:
    """The settings in force, and a sentence on where they came from."""
    chosen = agent or given.get("agent")
    recipe = _recipe(builder.source, chosen, given) if isinstance(chosen, str | None) else {}
    advice = Advice.of(builder.first)
    advised = {name: value for name, value in (("track", advice.track), ("steps", advice.steps)) if value}
    settings = recipe | advised | given
    if chosen is None and not recipe:
        found, builder.why_agent = choosing.choose(builder, advised | given)
        settings |= found
    plan = make_plan(agent, settings)
    if advice.for_apg and plan.agent.name == "apg" and not isinstance(chosen, Agent):
        plan = make_plan(agent, advice.for_apg | settings)
    if not isinstance(chosen, Agent) and "discount" in plan.agent.settings() and _is_mdp(builder.first):
        plan = make_plan(agent, {"discount": builder.first.discount} | settings)
    heading = f"Training {plan.agent.name}"
    if builder.why_agent:
        heading += f", {builder.why_agent},"
    heading += f" on {builder.source.name} for {plan.steps:,} steps"
    if recipe:
        heading += ", with its recipe"
    elif "steps" not in given:
        heading += ", the default budget (change it with steps, or extend it afterwards with resume)"
    doubt = advice.evidence and advice.evidence.doubt
    return plan, f"{heading}." + (f" The model is in doubt. {doubt}" if doubt else "")


def _recipe(source: Source, agent: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The environment's recipe, adjusted to the settings that the user gave."""
    recipe = recipes.suited(source, agent)
    if "warmup" in recipe and isinstance(given.get("steps"), int):
        recipe["warmup"] = min(recipe["warmup"], abs(given["steps"]) // 5)  # a short trial should still learn
    if given.get("workers"):
        recipe.pop("num_envs", None)
    return recipe


def _is_mdp(env: Any) -> bool:
    """Only an MDP's `discount` is known to be the agent's. Any other environment's may be, say, a cut in price."""
    tabular = sys.modules.get("upslope.tabular.env")  # if it was never imported, nothing can be an instance
    return tabular is not None and isinstance(env, tabular.TabularEnv)


def advised_baseline(source: Source) -> Any:
    """Only an instance or a data file is asked: opening any other environment may cost a licence or move hardware."""
    if source.instance is None and not source.is_data_file:
        return None
    with source.opened() as env:
        return Advice.of(env).baseline
