"""Everything that changes during a run, as one value, and the steps that both drivers share."""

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
from upslope.spaces.actions import Actions
from upslope.storage.names import stored_as
from upslope.training.drivers.moves import MoveCost
from upslope.training.drivers.watch import Watch, unlimited

LARGEST_MASK_TABLE = 10_000_000


@stored_as("running", "total", "count")
class EpisodeTotals(NamedTuple):
    """Training episodes, by environment."""

    running: Array  # the return so far of the episode under way
    total: Array  # the summed returns of the episodes that ended since the last row of metrics
    episodes: Array

    def add(self, step: Transition) -> EpisodeTotals:
        running = jnp.where(step.episode_step <= 0, 0, self.running) + step.reward
        ended = step.terminated | step.truncated
        return EpisodeTotals(running, self.total + jnp.where(ended, running, 0), self.episodes + ended)

    def cleared(self) -> EpisodeTotals:
        return EpisodeTotals(self.running, np.zeros(self.total.shape, np.float32), np.zeros(self.total.shape, np.int32))


@stored_as("masks_offered", "masks_needed")
class MasksSeen(NamedTuple):
    """What training has met of action masks, which decides whether the policy can act without one."""

    offered: Array | None  # with Discrete observations, the options that each one's masks have allowed
    needed: Array | None  # with discrete actions, whether a mask forbade something that `offered` does not foretell

    @classmethod
    def empty(cls, task: Task) -> MasksSeen:
        layout, options = task.layout, task.actions.options
        if not options:
            return cls(None, None)
        one_state = layout.frame_size == len(layout.categories) == 1
        if one_state and layout.categories[0] * options <= LARGEST_MASK_TABLE:
            return cls(np.zeros((layout.categories[0], options), bool), np.zeros((), bool))
        return cls(None, np.zeros((), bool))

    def add(self, rollout: Transition) -> MasksSeen:
        if self.needed is None:
            return self
        real = rollout.real[..., None]
        if self.offered is None:
            return MasksSeen(None, self.needed | (real & ~rollout.action_mask).any())
        states, before = rollout.obs[..., -1].astype(jnp.int32), jnp.asarray(self.offered)
        after = before.at[states].max(rollout.action_mask & real)
        narrower = after[states] != rollout.action_mask
        wider = (after[states] != before[states]) & before[states].any(-1, keepdims=True)
        return MasksSeen(after, self.needed | (real & (narrower | wider)).any())


@stored_as("agent", "episodes", "", "watch")
class LearnerState(NamedTuple):
    """What changes once a rollout."""

    agent: Tree
    totals: EpisodeTotals
    masks: MasksSeen
    watch: Watch | None


@stored_as("", "behaviour", "noise_state", "envs", "rollout")
class RunState(NamedTuple):
    learner: LearnerState
    behaviour: Tree  # what an overlapping agent acts on; otherwise None, as it follows from the agent's state
    noise_state: Array
    envs: EnvStates  # `states` is None for Python environments
    rollout: Transition  # filled up to the step count, modulo the horizon


def initial(agent: Agent, task: Task, seed: int) -> RunState:
    """The state at step zero, in NumPy, before any environment is reset."""
    agent_state, blank = agent.init(task, streams.generator(seed, Purpose.WEIGHTS)), task.zeros(1)
    zeros, counts = np.zeros(task.num_envs, np.float32), np.zeros(task.num_envs, np.int32)
    return RunState(
        learner=LearnerState(
            agent_state, EpisodeTotals(zeros, zeros, counts), MasksSeen.empty(task), Watch.empty(task)
        ),
        behaviour=agent.behaviour(agent_state) if agent.overlap else None,
        noise_state=blank.action[0],
        envs=EnvStates(None, blank.obs[0], counts, ~blank.action_mask[0]),
        rollout=task.zeros(agent.horizon),
    )


def draw_noise(agent: Agent, ticks: Array, keys: Array, count: int, actions: Actions) -> Array:
    """What `count` environments explore with at each of these ticks."""

    def one(tick: Array) -> Array:
        return agent.draw_noise(streams.key(keys, Purpose.ACTING, tick), count, actions, tick * count)

    return jax.vmap(one)(ticks)


def update_step(
    agent: Agent, learner: LearnerState, rollout: Transition, steps: Array, keys: Array, move_cost: MoveCost | None
) -> LearnerState:
    """Learn from a full rollout that ended at `steps`."""
    totals, _ = jax.lax.scan(lambda totals, step: (totals.add(step), None), learner.totals, rollout)
    if move_cost:
        rollout = move_cost.charged(rollout)
    agent_state, watch = learner.agent, learner.watch and learner.watch.add(rollout)
    if watch and watch.limits is not None:
        agent_state = agent.within(agent_state, watch.limits, watch.seen)
        rollout = rollout if agent.keeps_limits else watch.charged(rollout)
    agent_state = agent.learn(agent_state, rollout, steps, streams.key(keys, Purpose.LEARNING, steps))
    return LearnerState(agent_state, totals, learner.masks.add(rollout), watch)


def policy_of(agent: Agent, task: Task, learner: LearnerState, origin: Origin) -> Policy:
    """The policy to deploy, from a state of NumPy arrays, which it copies."""
    parts = task.observations, task.actions, copied(agent.heads(learner.agent, task.actions.size)), origin
    trained = learner.watch.trained if learner.watch else None
    if trained is not None and task.actuation and task.actuation.residual is not None:
        trained[:, -task.actions.size :] = unlimited(task.actions.size)  # the baseline's action is no reading
    (offered, needed), mask_from, usual = learner.masks, None, None
    if task.observations.holds_mask_for(task.actions):
        mask_from = "observation"
    elif needed:
        mask_from = "caller"
    elif offered is not None:
        usual = np.asarray(offered | ~offered.any(1, keepdims=True))  # a state that was never visited allows everything
    return Policy(*parts, None if usual is None or usual.all() else usual, mask_from, task.actuation, trained)


def on_device(tree: Tree) -> Tree:
    """A copy that a compiled call may overwrite."""
    return jax.device_put(tree, may_alias=False)


def on_host(tree: Tree) -> Tree:
    """NumPy views. One that outlives the next compiled call forces a copy of its array."""
    return jax.tree.map(np.asarray, tree)


def copied(tree: Tree) -> Tree:
    return jax.tree.map(np.array, tree)
