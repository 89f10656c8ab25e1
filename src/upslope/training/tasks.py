"""The task that an agent is given, with the datum that suits the way it reads observations."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.agents.off_policy.base import ReplayAgent
from upslope.agents.registry import is_built_in
from upslope.data.hindsight import Goals
from upslope.envs.adapters.python_env import layers
from upslope.envs.base import Env
from upslope.envs.loading.source import is_compiled
from upslope.envs.loading.varying import VariedEnv
from upslope.errors import UpslopeError
from upslope.nn.features import centring_layer
from upslope.nn.layers import Standardise
from upslope.policy.policy import Policy
from upslope.spaces import datum
from upslope.spaces.actions import Actions
from upslope.spaces.memory import Filters
from upslope.spaces.observations import Observations
from upslope.training.validation import validate

ALTERING_WRAPPERS = (
    *(gymnasium.RewardWrapper, gymnasium.ObservationWrapper, gymnasium.wrappers.NormalizeReward),
    *(gymnasium.vector.VectorRewardWrapper, gymnasium.vector.VectorObservationWrapper),
    *(gymnasium.wrappers.vector.NormalizeReward, gymnasium.wrappers.MaxAndSkipObservation, VariedEnv),
)


def new_task(
    agent: Agent,
    spaces: tuple[Any, Any],
    num_envs: int,
    steps: int,
    compiled: Env | None = None,
    filters: Filters | None = None,
) -> Task:
    """Tiles measure from the limits, and running statistics from the first reading. All else sees raw observations."""
    task = Task.of(*spaces, agent.history, num_envs, steps, agent.channels)
    if filters:
        task = task._replace(observations=Observations(spaces[0], filters=filters))
    if not is_built_in(agent):
        validate(agent, task)
    seen, reals = task.observations, task.layout.reals
    if not reals:
        return task
    seen.measure_from(datum.from_limits(*(end[-task.layout.frame_size :][seen.real_entries] for end in seen.limits())))
    agent = agent.ready_for(task)
    # A budget of one rollout keeps any replay buffer tiny.
    state = agent.init(task._replace(steps=agent.horizon * num_envs), np.random.default_rng(0))
    layer = centring_layer(agent.heads(state, task.actions.size).features, task.layout)
    if layer is None or isinstance(layer, Standardise):
        seen.measure_from(np.zeros(reals, np.float32))
    if isinstance(layer, Standardise):
        if compiled is None:
            seen.awaits_reading = True
        elif any(datum.is_wide(part.space.dtype) for part in seen.parts if part.is_real):
            # The datum is compiled in, so every seed takes the same one.
            seen.measure_from_reading(jax.jit(lambda: compiled.observe(compiled.reset(jax.random.key(0))))())
    return task


def reward_for_goals(env: Any) -> Callable[..., Any] | None:
    """The `compute_reward` of a goal-conditioned environment, unless a wrapper changes what it pays or shows."""
    for layer in layers(env):
        if method := getattr(type(layer), "compute_reward", None) and layer.compute_reward:
            return method
        if isinstance(layer, gymnasium.vector.SyncVectorEnv):
            return reward_for_goals(layer.envs[0])
        if isinstance(layer, ALTERING_WRAPPERS):
            break
    return None


def with_goals(task: Task, env: Any, agent: Agent, insists: bool = True) -> Task:
    """A run that goes on where there are none, such as on the real plant, does not insist."""
    share = agent.settings().get("hindsight", 0) if isinstance(agent, ReplayAgent) else 0
    goals = None if share == 0 or is_compiled(env) else Goals.of(task.observations, reward_for_goals(env))
    if share and insists and not goals:
        raise UpslopeError(
            "hindsight needs a Python environment with a compute_reward that needs no info, an achieved_goal and a "
            "desired_goal of one shape, and a policy with no memory or history."
        )
    return task._replace(goals=goals)


def continued_task(policy: Policy, spaces: tuple[Any, Any], num_envs: int, steps: int) -> Task:
    """A run goes on reading observations as its policy does."""
    before = policy.observations
    observations = Observations(spaces[0], before.layout.history, before.channels, before.layout.filters)
    observations.measure_from(before.datum)
    return Task(observations, Actions(spaces[1], policy.actions.anchored), num_envs, steps)
