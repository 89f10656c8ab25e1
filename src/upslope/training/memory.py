"""Which memory a run's policy gets."""

from typing import Any

from upslope.agents.base import Agent, ModelAgent
from upslope.agents.registry import is_built_in
from upslope.data.hidden_state import HiddenState
from upslope.envs.description import Description
from upslope.errors import UpslopeError
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.memory import MOST_TRACKED, Filters
from upslope.spaces.observations import Observations
from upslope.training.settings.plan import Plan

SPARE_LAGS = 3  # beyond a dead time


def filters_for(plan: Plan, env: Any, spaces: tuple[Any, Any]) -> Filters | None:
    """The memory that the settings call for. `spaces` are those that the agent is given."""
    layout = Observations(spaces[0], plan.agent.history).layout
    asked = next((name for name in ("track", "rate_limit", "move_cost", "memory") if getattr(plan, name)), None)
    if asked is None:
        settings = plan.agent.settings()
        reads_raw = settings.get("features") or settings.get("approximator") == "tiles"
        # Most baselines have a state of their own, such as an integral. And a model needs the past to foretell by.
        wanted = plan.starts_from_baseline or plan.agent.name == "svg"
        if not (wanted and plan.memory is None and _can_hold_filters(layout)) or reads_raw:
            return None
    elif plan.memory == 0:
        raise UpslopeError(f"{asked} needs the policy to remember earlier steps, so memory cannot be 0.")
    elif layout.images or not layout.reals:
        raise UpslopeError(f"{asked} needs readings that are real numbers, and no images. For others, use history.")
    elif layout.history > 1:
        raise UpslopeError(f"{asked} gives the policy a memory of its own. Leave history out.")
    tracked = _tracked(plan, env) if plan.track else ()
    return Filters(layout.reals, Actions(spaces[1]).limited, plan.memory or plan.agent.usual_lags, tracked)


def may_gain_memory(agent: Agent, layout: ObservationLayout) -> bool:
    """Tables and tiles cannot, and a user's own code may count on the observation's size."""
    settings = agent.settings()
    has_network = "hidden" in settings and settings.get("approximator", "network") == "network"
    is_ours = is_built_in(agent) and not any(map(callable, settings.values()))
    return has_network and is_ours and not isinstance(agent, ModelAgent) and _can_hold_filters(layout)


def suited_to_finding(
    observations: Observations, actions: Actions, found: HiddenState | None, least_lags: int = 1
) -> Observations:
    """The same observations, with a memory that spans what was found. If they have one already, they themselves."""
    layout = observations.layout
    if found is None:
        return observations
    filters = layout.filters or Filters(layout.reals, actions.limited, least_lags)
    filters = filters._replace(lags=max(filters.lags, found.dead_time + SPARE_LAGS))
    if filters == layout.filters:
        return observations
    suited = Observations(observations.space, filters=filters)
    suited.measure_from(observations.datum)
    return suited


def notice(found: HiddenState, layout: ObservationLayout) -> str:
    assert layout.filters is not None
    return (
        f"{found}. So the policy remembers its last {layout.filters.lags} actions and the trend of each reading. "
        f"Call its reset() as each episode begins. For a policy with no memory, set memory=0."
    )


def _can_hold_filters(layout: ObservationLayout) -> bool:
    return bool(layout.reals) and not layout.images and layout.history == 1


def _tracked(plan: Plan, env: Any) -> tuple[tuple[int, int], ...]:
    readings = Description.of(env).readings
    pairs, reals = readings.pairs(plan.track or ()), readings.reals
    if len(pairs) > MOST_TRACKED:
        raise UpslopeError(f"track takes up to {MOST_TRACKED} readings, not {len(pairs):,}.")
    return tuple((reals.index(found), reals.index(wanted)) for found, wanted in pairs)
