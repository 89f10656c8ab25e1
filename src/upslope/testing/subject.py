"""An agent under test, and the runs that the checks share."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from upslope.agents.base import Agent, Task
from upslope.common import checks
from upslope.errors import UpslopeError
from upslope.testing import probes
from upslope.training import api
from upslope.training.run import Run

KINDS = ("python", "compiled")
# By kind, and by whether the actions are Discrete.
PROBES: dict[tuple[str, bool], Callable[..., Any]] = {
    ("python", False): probes.PythonProbe,
    ("python", True): probes.DiscretePythonProbe,
    ("compiled", False): probes.CompiledProbe,
    ("compiled", True): probes.DiscreteCompiledProbe,
}
# Rewards and observations both vary, so that every random draw leaves its mark on the agent's state.
VARIED = {"penalty": 1.0, "slope": 0.5, "spread": 1.0}
SHORT_BUDGET = 400  # for the checks that need some updates, but no convergence


class Subject:
    """An agent, and what the checks may expect of it. It keeps the runs that they share, so make one for them all.

    Args:
        agent: Small settings are quickest: the probes have one observation, one action and episodes of five steps.
        steps: The budget in which its values must settle.
        learning_steps: The budget in which it must find the best action.
        discrete: Whether the probes' actions are Discrete. By default, only if the agent takes no others.
        learns_on: `python` or `compiled`, the probe for the long runs. By default `compiled` if the horizon is 1.
        has_values: Whether its policy estimates values.
        bootstraps: Whether those look past a time limit. A Monte Carlo method's cannot.
        uses_observations: Whether its action depends on the observation. A bandit's does not.
        value_settings: Changes for the checks of values, which need one-step targets that settle soon, and no entropy
            bonus. A setting called `trace_decay` is set to 0 for you.
        reckless_settings: Changes that must make it diverge. By default, a huge `learning_rate`.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        steps: int = 2_000,
        learning_steps: int = 4_000,
        discrete: bool | None = None,
        learns_on: str | None = None,
        has_values: bool = True,
        bootstraps: bool = True,
        uses_observations: bool = True,
        value_settings: Mapping[str, Any] | None = None,
        reckless_settings: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(agent, Agent):
            raise UpslopeError(f"Give an agent object to check, not {agent!r}.")
        self.agent = agent
        self.steps = checks.whole(1)("steps", steps)
        self.learning_steps = checks.whole(1)("learning_steps", learning_steps)
        self.discrete = agent.takes == "Discrete" if discrete is None else discrete
        self.has_values = has_values
        self.bootstraps = bootstraps
        self.uses_observations = uses_observations
        # The probes hide the time, so λ-returns of their episodes settle on other values than one-step targets do.
        one_step = {"trace_decay": 0.0} if "trace_decay" in agent.settings() else {}
        self.value_settings = one_step | dict(value_settings or {})
        if reckless_settings is None and "learning_rate" in agent.settings():
            reckless_settings = {"learning_rate": 3e38}
        self.reckless_settings = reckless_settings

        env = self.probe("python")()
        self.task = Task.of(env.observation_space, env.action_space, agent.history, 1, self.steps)
        self.first_update = agent.ready_for(self.task).steps_before_update(self.task)
        if self.steps < 4 * self.first_update:
            raise UpslopeError(
                f"{agent.name} makes its first update at step {self.first_update:,}, so the checks need "
                f"steps={4 * self.first_update} or more, or an agent with a shorter horizon or warm-up."
            )
        # With a horizon of 1, each step of a Python environment waits for a compiled call.
        usual_kind = "compiled" if agent.horizon == 1 else "python"
        self.learns_on = checks.one_of(*KINDS)("learns_on", learns_on or usual_kind)
        self.short_budget = max(SHORT_BUDGET, 4 * self.first_update)
        self.pause = self.short_budget // 2 + 3  # within an episode and, for the usual horizons, within a rollout
        self._runs: dict[tuple[str, int | None], Run] = {}

    def __repr__(self) -> str:
        return f"<Subject: {self.agent.name}>"

    def probe(self, kind: str, **parameters: float) -> Callable[[], Any]:
        """A factory of probes with the actions that the agent takes."""
        return functools.partial(PROBES[kind, self.discrete], **parameters)

    def train(self, env: Any, changes: Mapping[str, Any] | None = None, **options: Any) -> Run:
        """Train quietly, with `changes` to the agent's settings."""
        agent = dataclasses.replace(self.agent, **(changes or {}))
        options = {"steps": self.steps} | options
        return api.train(env, agent, eval_every=0, progress=False, **options)

    def shared_run(self, kind: str, stop_at: int | None = None) -> Run:
        """One run on a varied probe, at its end or paused. It is trained only once."""
        if (kind, stop_at) not in self._runs:
            env = self.probe(kind, **VARIED)
            self._runs[kind, stop_at] = self.train(env, steps=self.short_budget, seed=3, stop_at=stop_at)
        return self._runs[kind, stop_at]
