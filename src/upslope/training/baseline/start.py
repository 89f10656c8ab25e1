"""How a run starts from its baseline. A timed trial and the run itself share one, so no step is taken twice."""

import dataclasses
import math
from typing import Any

from upslope.agents.base import Task
from upslope.common.arrays import NumpyArray
from upslope.data.hidden_state import HiddenState
from upslope.envs.adapters.python_env import StepReader
from upslope.errors import UpslopeError
from upslope.nn.layers import Network
from upslope.spaces.actions import Actions
from upslope.spaces.layout import ObservationLayout
from upslope.spaces.observations import Observations
from upslope.training.actuators import rate_limit_for
from upslope.training.baseline import imitation
from upslope.training.baseline.contest import Baseline, Contest
from upslope.training.memory import suited_to_finding
from upslope.training.settings.plan import Plan

IMITATION_SHARE = 0.2  # of the budget of steps, at most
IMITATION_SECONDS, VERDICT_SECONDS = 0.1, 0.025  # shares of a budget of seconds


class BaselineStart:
    def __init__(self, baseline: Baseline, seconds: float = math.inf, imitates: bool = True) -> None:
        self.imitates = imitates  # unless the settings say otherwise
        self.contest = Contest(baseline, VERDICT_SECONDS * seconds)
        self._seconds = IMITATION_SECONDS * seconds
        self._played: list[imitation.Episode] = []
        self._seen: Observations | None = None  # what read those episodes, and so holds their datum
        self._found: HiddenState | None = None
        self._clones: dict[ObservationLayout, Network] = {}

    def completed(self, plan: Plan, spaces: tuple[Any, Any]) -> Plan:
        """The plan with `imitation_steps`, if the baseline is to be imitated."""
        actions, layout = Actions(spaces[1]), Observations(spaces[0], plan.agent.history).layout
        can_imitate = all(actions.limited) and layout.reals and not layout.images
        if plan.imitation_steps and not can_imitate:
            raise UpslopeError("imitation_steps needs continuous actions with limits, real readings, and no images.")
        if plan.imitation_steps:  # the user's own, which no clock may cut short
            self._seconds = math.inf
        if plan.starts_from_baseline or not (can_imitate and self.imitates):
            return plan
        steps = min(imitation.USUAL_STEPS, max(imitation.FEWEST_STEPS, int(IMITATION_SHARE * plan.steps)))
        return dataclasses.replace(plan, imitation_steps=steps)

    def imitated(self, plan: Plan, task: Task, env: Any, bounds: NumpyArray | None) -> tuple[Plan, Task, Network]:
        """The plan and the task as imitating left them, and the clone."""
        assert plan.imitation_steps is not None
        observations = task.observations
        if self._seen is None:
            reader, baseline = StepReader(*task[:2]), self.contest.baseline
            self._played = imitation.demonstrations(
                baseline,
                env,
                reader,
                plan.seed,
                plan.imitation_steps,
                self._seconds,
                imitation.Bounding(rate_limit_for(plan, task.actions), bounds),
            )
            self._seen, self._found = observations, imitation.finding(self._played, task.layout)
        observations.measure_from(self._seen.datum)
        if plan.memory is None and task.layout.filters:
            observations = suited_to_finding(observations, task.actions, self._found)
        if (layout := observations.layout) not in self._clones:
            seen = [imitation.observed(episode, layout) for episode in self._played]
            self._clones[layout] = imitation.clone_of(self._played, seen, layout, plan.seed)
        plan = dataclasses.replace(plan, imitation_steps=sum(len(episode.applied) for episode in self._played))
        return plan, task._replace(observations=observations), self._clones[layout]

    def notice(self, plan: Plan) -> str:
        if plan.supervised:
            return (
                "The baseline drives the plant throughout, with as much dither as the limits leave room for. The "
                "policy acts alone only in the closing comparison."
            )
        if plan.residual:
            return "The policy corrects the baseline, and will need it beside it."
        if not (self._played or self.imitates):
            return "The baseline is a copy of the controller that made the log."
        if not self._played:
            return (
                "The baseline is for comparison only. Training can start from one where actions are continuous and "
                "have limits, and readings are real numbers."
            )
        found = f" {self._found}." if self._found else ""
        return f"The policy starts as a copy of the baseline, learnt in {plan.imitation_steps:,} further steps.{found}"
