"""Many seeds and settings on one compiled environment, side by side.

Members whose agents differ only in float settings share one compiled program, mapped over them with `vmap`.
They are split into a few lanes, one to a core. No number ever passes from one member to another.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.common import checks, machine
from upslope.common.arrays import Array, Tree
from upslope.compiling import device, programs
from upslope.envs.base import Env
from upslope.envs.loading.source import Source, is_compiled, spaces_of
from upslope.errors import UpslopeError
from upslope.evaluation import compiled_evaluation
from upslope.evaluation.evaluation import CAP_KEY, EPISODE_CAP
from upslope.policy.policy import Origin, Policy
from upslope.training.drivers import compiled
from upslope.training.drivers.state import LearnerState, RunState, initial, on_device, policy_of
from upslope.training.scoring.lengths import cap_record
from upslope.training.settings.plan import CHECKS
from upslope.training.tasks import new_task
from upslope.training.trainer import next_chunk

WIDEST_LANE = 16  # members; more would spill out of a core's cache


@dataclass(frozen=True)
class Member:
    """One run of many. From `diverged_at` on, its returns and lengths are NaN, and it has no policy."""

    agent: Agent
    seed: int
    steps: Array  # where it was evaluated
    returns: Array  # the mean over the evaluation episodes at each of those
    lengths: Array
    diverged_at: int | None  # the first of `steps` at which its numbers, or its environment's, were not finite
    policy: Policy | None
    capped: Array  # at each of `steps`, how many episodes were cut off before they ended


@device.on()
def train_many(
    env: Any,
    members: Iterable[tuple[Agent, int]],
    *,
    steps: int,
    evaluations: int = 20,
    episodes: int = 1,
    env_args: Mapping[str, Any] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> list[Member]:
    """Train each (agent, seed) as `upslope.train` would, and evaluate it at evenly spaced steps from 0 to `steps`.

    `on_progress` is called, from several threads, with the number of steps taken since its last call.
    """
    source, steps = Source(env, env_args), CHECKS["steps"]("steps", steps)
    evaluations, episodes = checks.whole(2, 100_000)("evaluations", evaluations), checks.whole(1)("episodes", episodes)
    with source.opened() as instance:
        if not is_compiled(instance):
            raise UpslopeError(f"train_many needs a compiled environment, and {source.name} is a Python one.")
    members = list(members)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Agent) for pair in members):
        raise UpslopeError("Each member must be a pair of an agent object and a seed.")
    study = _Study(
        instance, source.label(), np.linspace(0, steps, evaluations).round().astype(int), episodes, on_progress
    )
    ready = [(agent.ready_for(study.task(agent)), CHECKS["seed"]("seed", seed)) for agent, seed in members]
    cores = machine.cores()
    lanes = _lanes([agent for agent, _ in ready], cores)
    with programs.disk_cache(), ThreadPoolExecutor(cores) as pool:
        try:
            finished = list(pool.map(lambda lane: study.run([ready[i] for i in lane], len(set(lane))), lanes))
        finally:
            study.cancelled.set()  # on Ctrl-C or an error, the other lanes stop at their next chunk
    by_index = {
        i: member for lane, done in zip(lanes, finished, strict=True) for i, member in zip(lane, done, strict=True)
    }
    return [by_index[i] for i in range(len(ready))]


def _lanes(agents: list[Agent], cores: int) -> list[list[int]]:
    """Indices of members that can share a program. A short lane repeats its last, so that it needs no other."""
    groups = defaultdict(list)
    for i, agent in enumerate(agents):
        groups[jax.tree.structure(agent)].append(i)
    lanes = []
    for group in groups.values():
        width = math.ceil(len(group) / (cores * math.ceil(len(group) / (cores * WIDEST_LANE))))
        padded = group + group[-1:] * (-len(group) % width)
        lanes += [(start // width, padded[start : start + width]) for start in range(0, len(padded), width)]
    return [lane for _, lane in sorted(lanes)]  # the groups take turns, so that they compile side by side


def _is_counter(leaf: Array) -> bool:
    """Left unbatched, counters keep loops and buffer writes from becoming selects."""
    return np.ndim(leaf) == 0 and np.issubdtype(leaf.dtype, np.integer)


def _axes(state: RunState) -> Tree:
    return jax.tree.map(lambda leaf: 0 if leaf.ndim else None, state)


def _setup_axes() -> Tree:
    return compiled.Setup(agent=0, env=None, observations=None, actions=None, keys=0)  # type: ignore[arg-type]


@programs.jit(donate_argnames="state")
def _advance(setup: compiled.Setup, state: RunState, start: Array, stop: Array) -> tuple[RunState, Array]:
    advance = jax.vmap(compiled.advance, (_setup_axes(), _axes(state), None, None), (_axes(state), 0))
    return advance(setup, state, start, stop)


def _stacked(setup: compiled.Setup, states: list[RunState]) -> RunState:
    """The members' states as one. They share their counters, if the agent always keeps those equal."""
    shared = jax.tree.map(lambda *leaves: leaves[0] if _is_counter(leaves[0]) else np.stack(leaves), *states)
    try:
        _advance.lower(setup, shared, np.int32(0), np.int32(0))
    except ValueError:  # vmap found a counter that depends on the member
        return jax.tree.map(lambda *leaves: np.stack(leaves), *states)
    return shared


@programs.jit(static_argnames="episodes")
def _evaluate(setup: compiled.Setup, state: RunState, episodes: int, caps: Array) -> tuple[Array, ...]:
    def one(setup: compiled.Setup, state: RunState, cap: Array) -> tuple[Array, ...]:
        agent, learnt = setup.agent, state.learner.agent
        heads = agent.heads(learnt, setup.actions.size)
        finite = jnp.stack(
            [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((heads, agent.diagnostics(learnt)))]
        ).all()
        # A diverged policy would hold the whole lane until the time limit.
        outcome = compiled_evaluation.episodes(
            (*heads.features, *heads.action),
            setup.env,
            (setup.observations, setup.actions),
            setup.keys,
            episodes,
            cap * finite,
        )
        return outcome[0].mean(), outcome[1].mean(), (~outcome[2]).sum(), finite

    return jax.vmap(one, (_setup_axes(), _axes(state), 0))(setup, state, caps)


class _Study:
    def __init__(
        self,
        env: Env,
        label: dict[str, Any],
        stops: Array,
        episodes: int,
        on_progress: Callable[[int], None] | None,
    ) -> None:
        self.env, self.label, self.stops, self.episodes = env, label, stops, episodes
        self.on_progress, self.cancelled = on_progress or (lambda steps: None), threading.Event()
        self._tasks: dict[Any, Task] = {}

    def task(self, agent: Agent) -> Task:
        if (kind := jax.tree.structure(agent)) not in self._tasks:
            self._tasks[kind] = new_task(agent, spaces_of(self.env), 1, int(self.stops[-1]), self.env)
        return self._tasks[kind]

    @device.on()  # each thread chooses for itself
    def run(self, members: list[tuple[Agent, int]], distinct: int) -> list[Member]:
        task = self.task(members[0][0])
        setups = [compiled.set_up(agent, task, self.env, seed) for agent, seed in members]
        states = [
            compiled.started(one, initial(agent, task, seed))
            for one, (agent, seed) in zip(setups, members, strict=True)
        ]
        agents, keys = jax.tree.map(lambda *leaves: np.stack(leaves), *((one.agent, one.keys) for one in setups))
        setup = jax.device_put(setups[0]._replace(agent=agents, keys=keys))
        state = on_device(_stacked(setup, states))
        del states
        step, chunk, sound, curves = 0, 1, np.ones(len(members), bool), []
        limit = self.env.max_episode_steps
        longest, opened = np.full(len(members), limit or 0), np.zeros(len(members), int)
        for stop in self.stops:
            while step < stop:
                if self.cancelled.is_set():
                    return []
                began, taken = time.perf_counter(), min(chunk, stop - step)
                state, faults = _advance(setup, state, np.int32(step), np.int32(step + taken))
                sound &= np.asarray(faults).min((1, 2)) == compiled.NO_FAULT
                step, chunk = step + taken, next_chunk(chunk, taken, time.perf_counter() - began)
                self.on_progress(int(taken) * distinct)
            if not limit:  # no episode was longer than the span between the starts of those under way
                before, opened = opened, step - np.array(state.envs.episode_step)[:, 0]
                longest = np.maximum(longest, opened - before)
            records = [cap_record(int(steps)) for steps in longest]
            caps = np.array([limit or record.get(CAP_KEY, EPISODE_CAP) for record in records], np.int32)
            returns, lengths, capped, finite = jax.device_get(_evaluate(setup, state, self.episodes, caps))
            sound &= finite & np.isfinite(returns)
            curves.append(np.where(sound, [returns, lengths, capped], np.nan))
        learnt = jax.device_get(state.learner)
        return [
            self._member(
                *member,
                np.array(curves)[..., i],
                jax.tree.map(lambda x, i=i: x[i] if x.ndim else x, learnt),
                records[i],
            )
            for i, member in enumerate(members)
        ]

    def _member(self, agent: Agent, seed: int, curve: Array, learnt: LearnerState, record: dict[str, int]) -> Member:
        returns, lengths, capped = curve.astype(float).T
        capped = np.nan_to_num(capped).astype(int)
        if np.isnan(returns[-1]):
            return Member(
                agent, seed, self.stops, returns, lengths, int(self.stops[np.argmax(np.isnan(returns))]), None, capped
            )
        policy = policy_of(
            agent, self.task(agent), learnt, Origin(agent.name, int(self.stops[-1]), self.label | record)
        )
        return Member(agent, seed, self.stops, returns, lengths, None, policy, capped)
