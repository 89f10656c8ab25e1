"""Everything that changes during a run, as one value, and the learning step that both drivers take."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.common.arrays import Array, Tree
from upslope.compiling import streams
from upslope.compiling.streams import Purpose
from upslope.data.transition import Transition
from upslope.envs.vector.compiled import Row
from upslope.policy.policy import Origin, Policy

LARGEST_MASK_TABLE = 10_000_000


class Tally(NamedTuple):
    """Training episodes, by environment."""

    running: Array  # the return so far of the episode under way
    total: Array  # the summed returns of the episodes that ended since the last row of metrics
    episodes: Array

    def add(self, step: Transition) -> "Tally":
        running = jnp.where(step.age <= 0, 0, self.running) + step.reward
        ended = step.terminated | step.truncated
        return Tally(running, self.total + jnp.where(ended, running, 0), self.episodes + ended)

    def cleared(self) -> "Tally":
        return Tally(self.running, np.zeros(self.total.shape, np.float32), np.zeros(self.total.shape, np.int32))


class Learning(NamedTuple):
    """What changes once a rollout."""

    agent: Tree
    tally: Tally
    offered: Array  # with Discrete observations, the options that each one's action masks have allowed; else None
    masked: Array  # whether a mask forbade something that `offered` does not foretell; None with no discrete actions


class RunState(NamedTuple):
    learning: Learning
    behaviour: Tree  # what an overlapping agent acts on; otherwise None, as it follows from the agent's state
    memory: Array
    row: Row  # `states` is None for Python environments
    rollout: Transition  # filled up to the step count, modulo the horizon


def initial(agent: Agent, task: Task, seed: int) -> RunState:
    """The state at step zero, in NumPy, before any environment is reset."""
    count, form, options, nothing = task.num_envs, task.form, task.actions.options, task.zeros(1)
    tabled = form.frame_size == len(form.categories) == 1 and 0 < form.categories[0] * options <= LARGEST_MASK_TABLE
    offered = np.zeros((form.categories[0], options), bool) if tabled else None
    agent_state = agent.init(task, streams.generator(seed, Purpose.WEIGHTS))
    zeros, counts = np.zeros(count, np.float32), np.zeros(count, np.int32)
    return RunState(
        Learning(agent_state, Tally(zeros, zeros, counts), offered, np.zeros((), bool) if options else None),
        agent.behaviour(agent_state) if agent.overlap else None,
        nothing.action[0],
        Row(None, nothing.obs[0], counts, ~nothing.allowed[0]),
        task.zeros(agent.horizon),
    )


def digest(agent: Agent, learning: Learning, rollout: Transition, steps: Array, keys: Array) -> Learning:
    """Learn from a full rollout that ended at `steps`."""
    tally, _ = jax.lax.scan(lambda tally, step: (tally.add(step), None), learning.tally, rollout)
    offered, masked = _masks_met(learning, rollout)
    learnt = agent.learn(learning.agent, rollout, steps, streams.key(keys, Purpose.LEARNING, steps))
    return Learning(learnt, tally, offered, masked)


def _masks_met(learning: Learning, rollout: Transition) -> tuple[Array, Array]:
    """`offered` and `masked` after this rollout."""
    before, real = learning.offered, rollout.real[..., None]
    if learning.masked is None:
        return None, None
    if before is None:
        return None, learning.masked | (real & ~rollout.allowed).any()
    states = rollout.obs[..., -1].astype(jnp.int32)
    after = before.at[states].max(rollout.allowed & real)
    narrower = after[states] != rollout.allowed
    wider = (after[states] != before[states]) & before[states].any(-1, keepdims=True)
    return after, learning.masked | (real & (narrower | wider)).any()


def policy_of(agent: Agent, task: Task, learning: Learning, origin: Origin) -> Policy:
    """The policy to deploy, from a state of NumPy arrays, which it copies."""
    parts = task.observations, task.actions, copied(agent.heads(learning.agent, task.actions.size)), origin
    if task.observations.holds_mask_for(task.actions):
        return Policy(*parts, mask_from="observation")
    if learning.masked:
        return Policy(*parts, mask_from="caller")
    offered = learning.offered
    usual = None if offered is None else offered | ~offered.any(1, keepdims=True)
    return Policy(*parts, None if usual is None or usual.all() else usual)


def on_device(tree: Tree) -> Tree:
    """A copy that a compiled call may overwrite."""
    return jax.device_put(tree, may_alias=False)


def on_host(tree: Tree) -> Tree:
    """NumPy views. One that outlives the next compiled call forces a copy of its array."""
    return jax.tree.map(np.asarray, tree)


def copied(tree: Tree) -> Tree:
    return jax.tree.map(np.array, tree)
