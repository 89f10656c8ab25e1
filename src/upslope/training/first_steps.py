"""A run's first steps, which are kept until they can show whether its policy needs memory."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from upslope.agents.base import Task
from upslope.data import hidden_state
from upslope.data.hidden_state import STEPS
from upslope.data.transition import Transition
from upslope.storage.state import named_arrays, restore
from upslope.training.builder import RunBuilder
from upslope.training.memory import may_gain_memory
from upslope.training.run import Run

NAME = "first_steps"  # in a checkpoint
MOST_ENVIRONMENTS = 256


class FirstSteps:
    """It copies them from the driver's rollouts, so that no step is taken for its sake, and none is slowed."""

    def __init__(self, task: Task, horizon: int, stored: Mapping[str, Any] | None = None) -> None:
        self._layout, self._count, self._horizon = task.layout, task.num_envs, horizon
        self._limited = task.actions.limited
        self.steps: Transition = task.zeros(STEPS) if stored is None else restore(task.zeros(STEPS), stored, NAME)
        self.steps = jax.tree.map(np.array, self.steps)

    @classmethod
    def of(cls, builder: RunBuilder, past: Run | None) -> FirstSteps | None:
        """None if the run's memory is settled already."""
        plan, task = builder.plan, builder.task
        if builder.is_realtime:
            return None
        if past:
            return cls(task, plan.agent.horizon, past.arrays) if f"{NAME}/obs" in past.arrays else None
        # What is known of the standard tasks, and of what the user chose, is better than a guess.
        settled = builder.source.standard or plan.memory is not None or task.actuation is not None or task.goals
        too_many = task.layout.reals > hidden_state.MOST_READINGS or task.num_envs > MOST_ENVIRONMENTS
        if settled or too_many or not may_gain_memory(plan.agent, task.layout):
            return None
        return cls(task, plan.agent.horizon)

    def arrays(self) -> dict[str, Any]:
        return named_arrays(jax.tree.map(np.array, self.steps), NAME)

    def next_due(self, steps: int) -> int:
        """The step count at which `take` must next be called."""
        return self._count * min(STEPS, (steps // self._count // self._horizon + 1) * self._horizon)

    def take(self, rollout: Transition, steps: int) -> bool:
        """Returns whether it now has them all."""
        end = steps // self._count
        first = (end - 1) // self._horizon * self._horizon
        for kept, new in zip(jax.tree.leaves(self.steps), jax.tree.leaves(rollout), strict=True):
            kept[first:end] = new[: end - first]
        return end == STEPS

    def finding(self) -> hidden_state.HiddenState | None:
        steps, layout = self.steps, self._layout
        before, after = (np.asarray(layout.newest(obs))[..., : layout.reals] for obs in (steps.obs, steps.next_obs))
        actions = np.where(self._limited, np.clip(steps.action, -1, 1), steps.action)
        return hidden_state.find(hidden_state.Steps(before, actions, after, np.asarray(steps.episode_step)))
