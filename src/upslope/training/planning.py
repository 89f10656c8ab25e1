"""A new run's plan, from the user's settings and from whatever its environment advises."""

import sys
from collections.abc import Mapping
from typing import Any

from upslope.agents.base import Agent
from upslope.envs.description import Advice, Description
from upslope.envs.loading import varying
from upslope.envs.loading.source import ExternalEnv, Source
from upslope.spaces.limits import Limits, check_limits
from upslope.training import choosing
from upslope.training.builder import RunBuilder
from upslope.training.settings import recipes
from upslope.training.settings.plan import AgentChoice, Plan, make_plan

# For svg, whose policy never shows on the plant what its model has got wrong, nor where its own actions lead.
UNTRIED = {"gain_margin": 1.0, "lookahead": 192, "memory": 32, "uses_dead_time": True, "doubts_rewards": True}
# Where its policy does drive the plant, the margin at a limit need allow for little but noise.
TRIED_AT_LIMITS = {"gain_margin": 0.1, "smoothing": 0.01, "hugs_limits": True}
VARIED_GAIN, FEWEST_DELAYS, MOST_DELAYS = 0.5, 1, 8


def planned(builder: RunBuilder, agent: AgentChoice, given: dict[str, Any]) -> tuple[Plan, str]:
    """The settings in force, and a sentence on where they came from."""
    given = _supervision(builder, given) | given
    chosen = agent or given.get("agent")
    recipe = (
        _recipe(builder.source, chosen, given) if isinstance(chosen, str | None) and not given.get("supervised") else {}
    )
    advice = Advice.of(builder.first)
    advised = {name: value for name, value in (("track", advice.track), ("steps", advice.steps)) if value}
    settings = recipe | advised | given
    if chosen is None and not recipe:
        found, builder.why_agent = choosing.choose(builder, advised | given)
        settings |= found
    plan = make_plan(agent, settings)
    if advice.for_apg and plan.agent.name == "apg" and not isinstance(chosen, Agent):
        plan = make_plan(agent, advice.for_apg | settings)
    is_external = isinstance(builder.source.instance, ExternalEnv)
    if plan.agent.name == "svg" and not isinstance(chosen, Agent):
        plan = make_plan(agent, _for_svg(plan, _limits_a_reading(builder, given) and not is_external) | settings)
    elif chosen is None and is_external and choosing.suits_svg(builder, given):
        builder.if_overruled = make_plan("svg", UNTRIED | given)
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


def _for_svg(plan: Plan, has_limit: bool) -> dict[str, Any]:
    varied = _for_varying(plan.vary) if plan.vary else {}
    return varied | UNTRIED if plan.supervised else varied or (TRIED_AT_LIMITS if has_limit else {})


def _for_varying(vary: tuple[str, ...]) -> dict[str, Any]:
    """svg has one model, of the middling plant. Any whole number that varies may be a dead time, in steps."""
    whole = [one.values for one in varying.parsed("vary", vary) if all(type(value) is int for value in one.values)]
    half_span = max(((max(values) - min(values) + 1) // 2 for values in whole), default=0)
    return {"gain_margin": VARIED_GAIN, "delay_margin": min(max(half_span, FEWEST_DELAYS), MOST_DELAYS)}


def _supervision(builder: RunBuilder, given: Mapping[str, Any]) -> dict[str, Any]:
    """With a baseline and a limit on a reading, the policy is not let loose on the plant, not even to be evaluated."""
    supervised = given.get("supervised")
    if supervised is None and builder.start and builder.start.imitates:
        supervised = _limits_a_reading(builder, given)
    if not supervised:
        return {}
    return {"supervised": True} | ({} if builder.eval_source else {"eval_every": 0})


def _limits_a_reading(builder: RunBuilder, given: Mapping[str, Any]) -> bool:
    if not given.get("limits"):
        return False
    about = Description.of(builder.first)
    return bool(Limits.of(check_limits("limits", given["limits"]), about.readings, about.actions).on_readings)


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
