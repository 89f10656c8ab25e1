"""The analytic policy gradient, for which the model is a compiled environment itself."""

from typing import ClassVar

import jax

from upslope.agents.base import ModelAgent, Task
from upslope.agents.settings import setting
from upslope.agents.value_gradient.base import State, ValueGradientAgent
from upslope.common import checks
from upslope.common.arrays import Array, Scalar
from upslope.data.transition import Transition


class APG(ValueGradientAgent, ModelAgent):
    """A small deterministic policy that climbs the return's gradient, found through the environment."""

    name: ClassVar[str] = "apg"
    usual_steps: ClassVar[int] = 5_000_000
    usual_envs: ClassVar[int] = 16

    horizon: int = setting(100, checks.whole(1, 100_000), "Steps in a rollout, which is as far as a gradient goes back")

    def gradient_decay(self) -> Scalar:
        return self.discount

    def learn(self, state: State, rollout: Transition, step: Array, key: jax.Array) -> State:
        units, _ = state.units.update(rollout, self.discount)
        # The gradient is of the policy that played, and so in the units that it saw.
        state = self.improved(state._replace(units=state.units._replace(scale=units.scale)), rollout, step)
        return state._replace(units=units, hazard=state.hazard.learn(units, rollout, key))

    def steps_before_update(self, task: Task) -> int:
        return 2 * self.horizon * task.num_envs  # the first rollout only shows the plant's units
