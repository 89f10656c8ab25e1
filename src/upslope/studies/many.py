"""Many seeds and settings on one compiled environment, side by side.

Members whose agents differ only in float settings share one compiled program, mapped over them with `vmap`.
They are split into a few batches, one to a core. No number ever passes from one member to another.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  (JAX borrows its LAPACK, whose threads can be limited only once it is loaded)
import threadpoolctl

from upslope.agents.base import Agent, Task
from upslope.common import checks, machine
from upslope.common.arrays import Array, NumpyArray, Tree, ceil_div
from upslope.compiling import programs
from upslope.compiling.device import CPU, chosen, find, on
from upslope.envs.base import Env
from upslope.envs.loading.source import Source, is_compiled, spaces_of
from upslope.errors import UpslopeError
from upslope.evaluation import compiled_evaluation
from upslope.evaluation.evaluation import CAP_KEY, EPISODE_CAP
from upslope.policy.policy import Origin, Policy
from upslope.training.drivers import compiled
from upslope.training.drivers.state import LearnerState, RunState, initial, on_device, policy_of
from upslope.training.drivers.ticks import NO_FAULT, Setup
from upslope.training.scoring.lengths import cap_record
from upslope.training.settings.plan import CHECKS
from upslope.training.tasks import new_task
from upslope.training.trainer import next_chunk

LARGEST_BATCH = 16  # members; more would spill out of a core's cache
LARGEST_ACCELERATED_BATCH, ACCELERATED_BYTES = 1_024, 2**32


@dataclass(frozen=True)
class Member:
    """One run of many. From `diverged_at` on, its returns and lengths are NaN, and it has no policy."""

    agent: Agent
    seed: int
    steps: NumpyArray  # where it was evaluated
    returns: NumpyArray  # the mean over the evaluation episodes at each of those
    lengths: NumpyArray
    diverged_at: int | None  # the first of `steps` at which its numbers, or its environment's, were not finite
    policy: Policy | None
    capped: NumpyArray  # at each of `steps`, how many episodes were cut off before they ended


def train_many(
    env: Any,
    members: Iterable[tuple[Agent, int]],
    *,
    steps: int,
    evaluations: int = 20,
    episodes: int = 1,
    env_args: Mapping[str, Any] | None = None,
    on_progress: Callable[[int], None] | None = None,
    device: str = CPU,
) -> list[Member]:
    """Train each (agent, seed) as `upslope.train` would, and evaluate it at evenly spaced steps from 0 to `steps`.

    Unlike `train`, it gives no policy a memory of its own accord.

    `on_progress` is called, from several threads, with the number of steps taken since its last call. On a `device`
    such as `gpu`, up to 1,024 members are trained at once.
    """
    with on(device):
        return _train_many(Source(env, env_args), members, steps, evaluations, episodes, on_progress)


def _train_many(
    source: Source,
    members: Iterable[tuple[Agent, int]],
    steps: int,
    evaluations: int,
    episodes: int,
    on_progress: Callable[[int], None] | None,
) -> list[Member]:
    steps = CHECKS["steps"]("steps", steps)
    evaluations = checks.whole(2, 100_000)("evaluations", evaluations)
    episodes = checks.whole(1)("episodes", episodes)
    with source.opened() as instance:
        if not is_compiled(instance):
            raise UpslopeError(f"train_many needs a compiled environment, and {source.name} is a Python one.")
    members = list(members)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Agent) for pair in members):
        raise UpslopeError("Each member must be a pair of an agent object and a seed.")
    if several := [agent.name for agent, _ in members if agent.usual_envs > 1]:
        raise UpslopeError(
            f"{several[0]} needs several copies of the environment, and train_many has one. Use compare."
        )
    stops = np.linspace(0, steps, evaluations).round().astype(int)
    trainer = _BatchTrainer(instance, source.label(), stops, episodes, on_progress)
    ready = [(agent.ready_for(trainer.task(agent)), CHECKS["seed"]("seed", seed)) for agent, seed in members]
    agents, name = [agent for agent, _ in ready], chosen()
    cores, largest = (machine.cores(), LARGEST_BATCH) if find(name).platform == CPU else (1, trainer.room_for(agents))
    batches = _batches(agents, cores, largest)

    def train_batch(batch: list[int]) -> dict[int, Member]:
        with on(name):  # each thread chooses for itself
            trained = trainer.run([ready[i] for i in batch], distinct=len(set(batch)))
        return dict(zip(batch, trained, strict=True))

    by_index: dict[int, Member] = {}
    # Every core has a batch already, so BLAS's own threads would only spin while they wait for one.
    with programs.disk_cache(), threadpoolctl.threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
        try:
            for finished in pool.map(train_batch, batches):
                by_index |= finished
        finally:
            trainer.cancelled.set()  # on Ctrl-C or an error, the other batches stop at their next chunk
    return [by_index[i] for i in range(len(ready))]


def _batches(agents: list[Agent], cores: int, largest: int) -> list[list[int]]:
    """Indices of members that can share a program. A short batch repeats its last, so that it needs no other."""
    groups = defaultdict(list)
    for i, agent in enumerate(agents):
        groups[jax.tree.structure(agent)].append(i)
    numbered = []
    for group in groups.values():
        batches_a_core = ceil_div(len(group), cores * largest)
        size = ceil_div(len(group), cores * batches_a_core)
        for number, start in enumerate(range(0, len(group), size)):
            batch = group[start : start + size]
            numbered.append((number, batch + batch[-1:] * (size - len(batch))))
    return [batch for _, batch in sorted(numbered)]  # the groups take turns, so that they compile side by side


def _stack(*leaves: Array) -> NumpyArray:
    return np.stack(leaves)


def _stack_or_share(*leaves: Array) -> Array:
    """Equal counters are left unbatched, which keeps loops and buffer writes from becoming selects."""
    first = leaves[0]
    is_counter = np.ndim(first) == 0 and np.issubdtype(first.dtype, np.integer)
    return first if is_counter and len(set(map(int, leaves))) == 1 else np.stack(leaves)


def _unstacked(batched: Tree, index: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index] if leaf.ndim else leaf, batched)


def _axes(state: RunState) -> Tree:
    return jax.tree.map(lambda leaf: 0 if leaf.ndim else None, state)


def _setup_axes() -> Tree:
    return Setup(agent=0, env=None, observations=None, actions=None, keys=0)  # type: ignore[arg-type]


@programs.jit(donate_argnames="state")
def _advance(setup: Setup, state: RunState, start: Array, stop: Array) -> tuple[RunState, Array]:
    advance = jax.vmap(compiled.advance, (_setup_axes(), _axes(state), None, None), (_axes(state), 0))
    return advance(setup, state, start, stop)


def _stacked(setup: Setup, states: list[RunState]) -> RunState:
    """The members' states as one, on the device. They share their counters, if the agent always keeps those equal."""
    shared = on_device(jax.tree.map(_stack_or_share, *states))
    try:
        _advance.lower(setup, shared, np.int32(0), np.int32(0))  # the first call reuses this work
    except ValueError:  # vmap found a counter that depends on the member
        return on_device(jax.tree.map(_stack, *states))
    return shared


@programs.jit(static_argnames="episodes")
def _evaluate(setup: Setup, state: RunState, episodes: int, caps: Array) -> tuple[Array, ...]:
    def one(setup: Setup, state: RunState, cap: Array) -> tuple[Array, ...]:
        heads = setup.agent.heads(state.learner.agent, setup.actions.size)
        watched = jax.tree.leaves((heads, setup.agent.diagnostics(state.learner.agent)))
        finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in watched]).all()
        # A diverged policy would hold the whole batch until the time limit.
        returns, lengths, ended, *_ = compiled_evaluation.episodes(
            (*heads.features, *heads.action),
            setup.env,
            (setup.observations, setup.actions),
            setup.keys,
            episodes,
            jnp.where(finite, cap, 0),
        )
        return jnp.mean(returns), jnp.mean(lengths), (~ended).sum(), finite

    return jax.vmap(one, (_setup_axes(), _axes(state), 0))(setup, state, caps)


class _BatchTrainer:
    """Trains batches on one environment, and evaluates them at `stops`. Several threads share it."""

    def __init__(
        self,
        env: Env,
        label: dict[str, Any],
        stops: NumpyArray,
        episodes: int,
        on_progress: Callable[[int], None] | None,
    ) -> None:
        self.env = env
        self.label = label
        self.stops = stops
        self.episodes = episodes
        self.on_progress = on_progress
        self.cancelled = threading.Event()
        self._tasks: dict[Any, Task] = {}

    def task(self, agent: Agent) -> Task:
        if (kind := jax.tree.structure(agent)) not in self._tasks:
            task = new_task(agent, spaces_of(self.env), 1, int(self.stops[-1]), self.env)
            self._tasks[kind] = task._replace(is_one_of_many=True)
        return self._tasks[kind]

    def room_for(self, agents: list[Agent]) -> int:
        """How many members an accelerator is given at once."""
        kinds = {jax.tree.structure(agent): agent for agent in agents}.values()
        sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(initial(one, self.task(one), 0))) for one in kinds]
        return max(1, min(LARGEST_ACCELERATED_BATCH, ACCELERATED_BYTES // max(sizes, default=1)))

    def run(self, members: list[tuple[Agent, int]], distinct: int) -> list[Member]:
        """Those past the first `distinct` are padding."""
        setup, state = self._started(members)
        limit = self.env.max_episode_steps
        healthy = np.ones(len(members), bool)
        longest_episode = np.full(len(members), limit or 0)
        episode_began = np.zeros(len(members), int)
        points = []  # for each stop: [return, length and episodes cut off, members]
        step = 0
        chunk = 1
        for stop in self.stops:
            while step < stop:
                if self.cancelled.is_set():
                    raise CancelledError
                began = time.perf_counter()
                taken = min(chunk, stop - step)
                state, faults = _advance(setup, state, np.int32(step), np.int32(step + taken))
                healthy &= np.asarray(faults).min((1, 2)) == NO_FAULT
                step += taken
                chunk = next_chunk(chunk, taken, time.perf_counter() - began)
                if self.on_progress:
                    self.on_progress(int(taken) * distinct)
            if not limit:  # no episode was longer than the span between the starts of those under way
                latest_began = step - np.array(state.envs.episode_step)[:, 0]
                longest_episode = np.maximum(longest_episode, latest_began - episode_began)
                episode_began = latest_began
            records = [cap_record(int(steps)) for steps in longest_episode]
            caps = np.array([limit or record.get(CAP_KEY, EPISODE_CAP) for record in records], np.int32)
            returns, lengths, capped, finite = jax.device_get(_evaluate(setup, state, self.episodes, caps))
            healthy &= finite & np.isfinite(returns)
            points.append(np.where(healthy, [returns, lengths, capped], np.nan))
        curves = np.array(points)
        learners = jax.device_get(state.learner)
        return [
            self._member(agent, seed, curves[..., i], _unstacked(learners, i), records[i])
            for i, (agent, seed) in enumerate(members)
        ]

    def _started(self, members: list[tuple[Agent, int]]) -> tuple[Setup, RunState]:
        task = self.task(members[0][0])
        setups = []
        states = []
        for agent, seed in members:
            setups.append(compiled.set_up(agent, task, self.env, seed))
            states.append(compiled.started(setups[-1], initial(agent, task, seed)))
        agents, keys = jax.tree.map(_stack, *((setup.agent, setup.keys) for setup in setups))
        setup = jax.device_put(setups[0]._replace(agent=agents, keys=keys))
        return setup, _stacked(setup, states)

    def _member(
        self, agent: Agent, seed: int, curve: NumpyArray, learner: LearnerState, record: dict[str, int]
    ) -> Member:
        returns, lengths, capped = curve.astype(float).T
        capped = np.nan_to_num(capped).astype(int)
        if np.isnan(returns[-1]):
            diverged_at = int(self.stops[np.argmax(np.isnan(returns))])
            return Member(agent, seed, self.stops, returns, lengths, diverged_at, None, capped)
        origin = Origin(agent.name, int(self.stops[-1]), self.label | record)
        policy = policy_of(agent, self.task(agent), learner, origin)
        return Member(agent, seed, self.stops, returns, lengths, None, policy, capped)
