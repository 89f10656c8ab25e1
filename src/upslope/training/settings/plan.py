"""The settings in force for a run: from the user first, then the environment's recipe, then the defaults."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from upslope.agents.base import Agent, ModelAgent
from upslope.agents.registry import agent_class
from upslope.common import checks
from upslope.envs.loading.varying import check_vary
from upslope.errors import UpslopeError
from upslope.spaces.limits import check_limits
from upslope.spaces.signals import Track, check_track

OWN_MODULE = "your own module"  # stored in place of a setting that is code

type AgentChoice = Agent | type[Agent] | str | None
"""An object, a class, a built-in's name, or None to leave the choice to the settings."""

# The settings that belong to the run, and not to its agent.
CHECKS = {
    "steps": checks.whole(1, 2_000_000_000),
    "seed": checks.whole(0, 2**63 - 1),
    "num_envs": checks.whole(1, 65_536),
    "workers": checks.whole(0, 256),
    "log_every": checks.whole(1),
    "eval_every": checks.whole(0),
    "eval_episodes": checks.optional(checks.whole(1, 1_000_000)),
    "until_return": checks.optional(checks.number()),
    "memory": checks.optional(checks.whole(0, 1_000)),
    "track": check_track,
    "imitation_steps": checks.optional(checks.whole(200, 1_000_000)),
    "residual": checks.optional(checks.one_or_each(checks.positive)),
    "rate_limit": checks.optional(checks.one_or_each(checks.positive)),
    "move_cost": checks.optional(checks.one_or_each(checks.number(0))),
    "limits": check_limits,
    "vary": check_vary,
    "supervised": checks.optional(checks.flag),
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """An agent, and the settings of its run."""

    agent: Agent
    steps: int  # the budget
    seed: int
    num_envs: int
    workers: int  # 0, or one process for each environment
    log_every: int
    eval_every: int  # 0 turns evaluation off
    eval_episodes: int | None  # None: a few, within an allowance of steps
    until_return: float | None
    memory: int | None = None  # past actions that the policy remembers, beside its averages; 0 for no memory
    track: Track | None = None
    imitation_steps: int | None = None  # taken before the budget's, to learn what a baseline does
    # These three are in the action's own units: one number, or one for each entry.
    residual: float | tuple[float, ...] | None = None
    rate_limit: float | tuple[float, ...] | None = None
    move_cost: float | tuple[float, ...] | None = None
    limits: tuple[str, ...] | None = None
    vary: tuple[str, ...] | None = None
    supervised: bool | None = None  # whether the baseline drives the plant throughout, and the agent only watches

    def __post_init__(self) -> None:
        for name, check in CHECKS.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))
        if self.workers not in (0, self.num_envs):
            raise UpslopeError("Each worker holds one environment, so give workers or num_envs, and not both.")
        if self.until_return is not None and not self.eval_every:
            raise UpslopeError("until_return needs evaluation, which eval_every=0 turns off.")
        if self.move_cost is not None and not np.any(self.move_cost):
            object.__setattr__(self, "move_cost", None)
        if self.residual and self.rate_limit:
            raise UpslopeError(
                "Give residual or rate_limit, and not both: when the baseline jumps, no action could keep to both."
            )
        if self.residual and self.imitation_steps:
            raise UpslopeError("With residual the baseline itself acts, so leave imitation_steps out.")
        if self.residual and isinstance(self.agent, ModelAgent):
            raise UpslopeError(f"{self.agent.name} cannot take gradients through a baseline. With residual, use svg.")
        if self.runs_baseline and (self.workers or self.num_envs > 1):
            why = "With residual" if self.residual else "In a supervised run"
            raise UpslopeError(f"{why} there is one baseline, which can drive only one copy of the environment.")
        if self.supervised and not self.agent.off_policy:
            raise UpslopeError(
                f"The baseline is to drive the plant, and {self.agent.name} learns only from its own actions. Use svg, "
                f"sac or td3. On a simulator, you may set supervised=false."
            )
        if self.supervised and self.imitation_steps:
            raise UpslopeError("In a supervised run the baseline itself acts, so leave imitation_steps out.")

    @property
    def runs_baseline(self) -> bool:
        """At every step of training."""
        return bool(self.residual or self.supervised)

    @property
    def starts_from_baseline(self) -> bool:
        return bool(self.imitation_steps or self.runs_baseline)

    def is_met_by(self, best_return: float | None) -> bool:
        return self.until_return is not None and best_return is not None and best_return >= self.until_return

    def settings(self) -> dict[str, Any]:
        """Everything as plain data. A user's own module is recorded only as having been there."""
        given = {
            "agent": self.agent.name,
            **{name: getattr(self, name) for name in CHECKS},
            **self.agent.settings(),
        }
        return {name: OWN_MODULE if callable(value) else value for name, value in given.items() if value is not None}


def make_plan(agent: AgentChoice, settings: Mapping[str, Any]) -> Plan:
    """Sort a flat mapping into the run's settings and the agent's, and fill the gaps. `agent` overrides its own."""
    of_run = {name: value for name, value in settings.items() if name in CHECKS}
    of_agent = {name: value for name, value in settings.items() if name not in CHECKS and name != "agent"}
    agent = _built(agent or settings["agent"], of_agent)
    steps = CHECKS["steps"]("steps", of_run.get("steps", agent.usual_steps))
    has_goal = of_run.get("until_return") is not None  # then evaluation is more frequent, and more exact
    log_every = max(200, steps // 100)
    defaults = {
        "steps": steps,
        "seed": 0,
        "num_envs": of_run.get("workers") or agent.usual_envs,
        "workers": 0,
        "log_every": log_every,
        "eval_every": max(1_000, min(10_000, 2 * log_every) if has_goal else 10 * log_every),
        "eval_episodes": 20 if has_goal else None,
        "until_return": None,
    }
    return Plan(agent, **{**defaults, **of_run})


def _built(agent: object, settings: Mapping[str, Any]) -> Agent:
    if isinstance(agent, Agent):
        if settings:
            raise UpslopeError(f"An agent object is used exactly as given. Set {', '.join(settings)} on the object.")
        return agent
    cls = agent_class(agent) if isinstance(agent, str) else agent
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise UpslopeError(f"agent must be a name or an agent object, or its class, not {agent!r}.")
    cls.check_names(settings, also=CHECKS)
    return cls(**settings)
