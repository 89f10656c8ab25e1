"""What `tune` searches: a few settings of each agent, in ranges around the values that it would otherwise use.

It goes by the names of settings alone, so it serves a user's own agent too.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from upslope.agents.base import Agent
from upslope.common import checks
from upslope.errors import UpslopeError
from upslope.nn.approximators import DENSE_CAUTION

type Domain = tuple[Any, Any] | list[Any]
"""A pair (low, high), or a list of choices."""


def _within(factor: float, most: float = math.inf) -> Callable[[float], Domain]:
    return lambda value: (value / factor, min(most, value * factor)) if value else [value]


def _doublings(down: int, up: int) -> Callable[[int], Domain]:
    return lambda value: sorted({max(1, round(value * 2.0**power)) for power in range(-down, up + 1)})


def _also(*choices: Any) -> Callable[[Any], Domain]:
    return lambda value: sorted({value, *choices})


# One setting has one name in every agent, so one table serves them all. It leaves out widths and updates per step:
# a trial would win by spending more time. Most are floats, whose new values need no new compile.
AROUND: dict[str, Callable[[Any], Domain]] = {
    "learning_rate": _within(10),
    "value_rate": _within(10),
    "critic_rate": _within(10),
    "noise_rate": _within(10),
    "discount": _also(0.9, 0.95, 0.98, 0.99, 0.995, 0.999),
    "noise": _within(3),
    "temperature": _within(10),
    "target_rate": _within(5, most=1),
    "n_step": _also(1, 3, 5),
    "exploration": _within(5, most=1),
    "target_period": _doublings(2, 2),
    "halving_visits": _within(10),
    "trace_decay": _also(0.5, 0.8, 0.9, 0.95, 0.98),
    "entropy_weight": _also(0.0, 0.003, 0.01, 0.03),
    "clip": _within(2, most=1),
    "horizon": _doublings(2, 0),
}
# Where a setting of that name means something else, or another does its work.
ONLY_FOR = {"horizon": ("ppo", "a2c"), "target_rate": ("ddpg", "td3", "sac")}


def usual_space(agent: Agent, fixed: Iterable[str]) -> dict[str, Domain]:
    """`agent` has its task-dependent settings filled in."""
    settings = agent.settings()
    space: dict[str, Domain] = {}
    for name, around in AROUND.items():
        value = settings.get(name)
        if value is None or name in fixed or (name in ONLY_FOR and agent.name not in ONLY_FOR[name]):
            continue
        domain = around(value)
        if isinstance(domain, tuple):
            low, high = domain
            high = min(high, max(value, _largest_step(settings, name)))
            low, high = (end if _accepts(agent, name, end) else value for end in (low, high))
            space[name] = low, high
        else:
            space[name] = [choice for choice in domain if _accepts(agent, name, choice)]
    return {name: domain for name, domain in space.items() if len(set(domain)) > 1}


def _largest_step(settings: Mapping[str, Any], name: str) -> float:
    """For a step size of values, the one that takes an estimate all the way to its target. A larger one overshoots."""
    if name == "learning_rate" and "halving_visits" in settings:  # a table's
        return 1.0
    if name in ("value_rate", "critic_rate") and "approximator" in settings:
        damped = settings.get("normalise") and settings["approximator"] != "tiles"
        return float(DENSE_CAUTION) if damped else 1.0
    return math.inf


def checked_space(agent: Agent, space: Mapping[str, Any]) -> dict[str, Domain]:
    agent.check_names(space)
    checked: dict[str, Domain] = {}
    for name, given in space.items():
        if isinstance(given, list) and given:
            checked[name] = [_checked(agent, name, choice) for choice in given]
        elif isinstance(given, tuple) and len(given) == 2:
            low, high = (_checked(agent, name, end) for end in given)
            checked[name] = low, high
            if not checks.number()(f"The low end for {name}", low) < high:
                raise UpslopeError(f"The range for {name} must run from low to high, not {given}.")
        else:
            raise UpslopeError(f"To search {name}, give a range as (low, high) or choices as [a, b], not {given!r}.")
    return checked


def suggest(trial: Any, name: str, domain: Domain) -> Any:
    """A value from Optuna. A range above zero is searched on a logarithmic scale."""
    if isinstance(domain, list):
        return domain[trial.suggest_categorical(name, range(len(domain)))]  # by index, since a choice may be a tuple
    low, high = domain
    if isinstance(low, int):
        return trial.suggest_int(name, low, high, log=low > 0)
    # Four digits, or enough to tell values apart in a range such as a discount's 0.9999 to 0.99999.
    digits = max(4, 1 + math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))))
    value = trial.suggest_float(name, low, high, log=low > 0)
    return min(high, max(low, float(f"{value:.{digits}g}")))


def _checked(agent: Agent, name: str, value: Any) -> Any:
    """`value` as the agent would hold it. Raises UpslopeError if the agent refuses it."""
    return type(agent)(**{**agent.settings(), name: value}).settings()[name]


def _accepts(agent: Agent, name: str, value: Any) -> bool:
    try:
        _checked(agent, name, value)
    except UpslopeError:
        return False
    return True
