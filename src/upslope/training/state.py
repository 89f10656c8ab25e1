"""Everything that changes during a run, as one value, and the learning step that both drivers take."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.envs.batch import Row
from upslope.parts.arrays import Array, Tree
from upslope.parts.transition import Transition
from upslope.training import streams
from upslope.training.streams import Purpose


class Tally(NamedTuple):
    """Training episodes, by environment."""

    running: Array  # the return so far of the episode under way
    total: Array  # the summed returns of the episodes that ended since the last row of metrics
    episodes: Array

    def add(self, step: Transition) -> "Tally":
        running = jnp.where(step.age == 0, 0, self.running) + step.reward
        ended = step.terminated | step.truncated
        return Tally(running, self.total + jnp.where(ended, running, 0), self.episodes + ended)

    def cleared(self) -> "Tally":
        return Tally(self.running, np.zeros(self.total.shape, np.float32), np.zeros(self.total.shape, np.int32))


class Learning(NamedTuple):
    """What changes once a rollout."""

    agent: Tree
    tally: Tally


class RunState(NamedTuple):
    learning: Learning
    behaviour: Tree  # what an overlapping agent acts on; otherwise None, as it follows from the agent's state
    memory: Array
    row: Row  # `states` is None for Python environments
    rollout: Transition  # filled up to the step count, modulo the horizon


def initial(agent: Agent, task: Task, seed: int) -> RunState:
    """The state at step zero, in NumPy, before any environment is reset."""
    count, obs_size = task.num_envs, task.observations.size
    agent_state = agent.init(task, streams.generator(seed, Purpose.WEIGHTS))
    zeros, counts = np.zeros(count, np.float32), np.zeros(count, np.int32)
    return RunState(
        Learning(agent_state, Tally(zeros, zeros, counts)),
        agent.behaviour(agent_state) if agent.overlap else None,
        np.zeros((count, task.actions.size), np.float32),
        Row(None, np.zeros((count, obs_size), np.float32), counts),
        Transition.zeros(agent.horizon, count, obs_size, task.actions.size),
    )


def digest(agent: Agent, learning: Learning, rollout: Transition, steps: Array, keys: Array) -> Learning:
    """Learn from a full rollout that ended at `steps`."""
    tally, _ = jax.lax.scan(lambda tally, step: (tally.add(step), None), learning.tally, rollout)
    return Learning(agent.learn(learning.agent, rollout, steps, streams.key(keys, Purpose.LEARNING, steps)), tally)


def on_device(tree: Tree) -> Tree:
    """A copy that a compiled call may overwrite."""
    return jax.device_put(tree, may_alias=False)


def on_host(tree: Tree) -> Tree:
    """NumPy views. One that outlives the next compiled call forces a copy of its array."""
    return jax.tree.map(np.asarray, tree)


def copied(tree: Tree) -> Tree:
    return jax.tree.map(np.array, tree)
