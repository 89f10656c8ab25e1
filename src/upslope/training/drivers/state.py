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
from upslope.envs.vector.compiled import EnvStates
from upslope.policy.policy import Origin, Policy

LARGEST_MASK_TABLE = 10_000_000


class EpisodeTotals(NamedTuple):
    """Training episodes, by environment."""

    running: Array  # the return so far of the episode under way
    total: Array  # the summed returns of the episodes that ended since the last row of metrics
    episodes: Array

    def add(self, step: Transition) -> "EpisodeTotals":
        running = jnp.where(step.episode_step <= 0, 0, self.running) + step.reward
        ended = step.terminated | step.truncated
        return EpisodeTotals(running, self.total + jnp.where(ended, running, 0), self.episodes + ended)

    def cleared(self) -> "EpisodeTotals":
        return EpisodeTotals(self.running, np.zeros(self.total.shape, np.float32), np.zeros(self.total.shape, np.int32))


class LearnerState(NamedTuple):
    """What changes once a rollout."""

    agent: Tree
    totals: EpisodeTotals
    offered: Array  # with Discrete observations, the options that each one's action masks have allowed; else None
    masked: Array  # whether a mask forbade something that `offered` does not foretell; None with no discrete actions


class RunState(NamedTuple):
    learning: LearnerState
    behaviour: Tree  # what an overlapping agent acts on; otherwise None, as it follows from the agent's state
    memory: Array
    row: EnvStates  # `states` is None for Python environments
    rollout: Transition  # filled up to the step count, modulo the horizon


def initial(agent: Agent, task: Task, seed: int) -> RunState:
    """The state at step zero, in NumPy, before any environment is reset."""
    count, layout, options, nothing = task.num_envs, task.layout, task.actions.options, task.zeros(1)
    tabled = (
        layout.frame_size == len(layout.categories) == 1 and 0 < layout.categories[0] * options <= LARGEST_MASK_TABLE
    )
    offered = np.zeros((layout.categories[0], options), bool) if tabled else None
    agent_state = agent.init(task, streams.generator(seed, Purpose.WEIGHTS))
    zeros, counts = np.zeros(count, np.float32), np.zeros(count, np.int32)
    return RunState(
        LearnerState(
            agent_state, EpisodeTotals(zeros, zeros, counts), offered, np.zeros((), bool) if options else None
        ),
        agent.behaviour(agent_state) if agent.overlap else None,
        nothing.action[0],
        EnvStates(None, nothing.obs[0], counts, ~nothing.action_mask[0]),
        task.zeros(agent.horizon),
    )


def update_step(agent: Agent, learning: LearnerState, rollout: Transition, steps: Array, keys: Array) -> LearnerState:
    """Learn from a full rollout that ended at `steps`."""
    totals, _ = jax.lax.scan(lambda totals, step: (totals.add(step), None), learning.totals, rollout)
    offered, masked = _masks_met(learning, rollout)
    learnt = agent.learn(learning.agent, rollout, steps, streams.key(keys, Purpose.LEARNING, steps))
    return LearnerState(learnt, totals, offered, masked)


def _masks_met(learning: LearnerState, rollout: Transition) -> tuple[Array, Array]:
    """`offered` and `masked` after this rollout."""
    before, real = learning.offered, rollout.real[..., None]
    if learning.masked is None:
        return None, None
    if before is None:
        return None, learning.masked | (real & ~rollout.action_mask).any()
    states = rollout.obs[..., -1].astype(jnp.int32)
    after = before.at[states].max(rollout.action_mask & real)
    narrower = after[states] != rollout.action_mask
    wider = (after[states] != before[states]) & before[states].any(-1, keepdims=True)
    return after, learning.masked | (real & (narrower | wider)).any()


def policy_of(agent: Agent, task: Task, learning: LearnerState, origin: Origin) -> Policy:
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
