"""Opening a run's environments and choosing the driver for them."""

import dataclasses
import functools
import time
from typing import Any

from upslope.agents import suited_agent
from upslope.agents.base import Task
from upslope.envs.fleet import Fleet, InTurn
from upslope.envs.host import HostEnv, Reader
from upslope.envs.source import Outside, Source, is_compiled, is_vector, spaces_of
from upslope.envs.vector import Vector
from upslope.errors import UpslopeError
from upslope.parts.spaces import require_same
from upslope.training import checkpoint, compiled, state
from upslope.training.collector import Collector
from upslope.training.plan import Plan
from upslope.training.run import Run
from upslope.training.stepping import SteppingDriver


class Rig:
    """The environments of one call to `train` or `resume`. `close` closes those that it opened."""

    driver: Collector | compiled.CompiledDriver

    def __init__(self, source: Source, eval_source: Source | None) -> None:
        self.source, self.eval_source = source, eval_source
        self.eval_env: Any = None
        self.lost_episode = False
        self._envs: list[Any] = []  # those opened here and not yet in a fleet
        self._fleet: Fleet | None = None
        self._began = time.perf_counter()

    @functools.cached_property
    def first(self) -> Any:
        self._envs.append(self.source.make())
        return self._envs[0]

    def suited_agent(self) -> str:
        return suited_agent(*Task.of(*spaces_of(self.first), None, 1, 1)[:2])

    def build(self, plan: Plan, past: Run | None, replay_episode: bool) -> None:
        if past and past.live and past.source is self.source:
            self._fleet, past.live = past.live, None
            spaces = past.policy.observation_space, past.policy.action_space
        else:
            spaces = spaces_of(self.first)
            if is_vector(self.first):
                if plan.workers or plan.num_envs not in (1, self.first.num_envs):
                    raise UpslopeError(f"This vector environment has {self.first.num_envs} environments of its own.")
                plan = dataclasses.replace(plan, num_envs=self.first.num_envs)
        self.task = Task.of(*spaces, plan.agent.history, plan.num_envs, plan.steps)
        self.plan = plan = dataclasses.replace(plan, agent=plan.agent.ready_for(self.task))
        if past:
            require_same(past.policy.observation_space, spaces[0], "observation")
            require_same(past.policy.action_space, spaces[1], "action")
        start, steps = state.initial(plan.agent, self.task, plan.seed), past.steps if past else 0
        setup = None
        if not self._fleet and is_compiled(self.first):
            setup = compiled.set_up(plan.agent, self.task, self.first, plan.seed)
            start = compiled.started(setup, start)
        start = checkpoint.poured(past.arrays, start) if past else start
        if setup:
            self.driver = compiled.CompiledDriver(setup, start, steps)
        elif isinstance(self.source.instance, Outside):
            self.driver = Collector(plan.agent, self.task, plan.seed, start, steps)
        else:
            live, self._fleet = self._fleet, self._fleet or self._open_fleet()
            self._envs = [env for env in self._envs if not any(env is member for member in self._fleet.members)]
            self.driver = driver = SteppingDriver(plan.agent, self.task, plan.seed, start, steps, self._fleet)
            if not live:
                # A user's environment may drive real hardware, so its actions are repeated only on request.
                restored = driver.begin(past.records if past else None, self.source.simulator or replay_episode)
                self.lost_episode = past is not None and not restored
        if plan.eval_every:
            self._open_eval_env()
        self.seconds_to_build = time.perf_counter() - self._began

    def _open_fleet(self) -> Fleet:
        codecs, count = self.task[:2], self.plan.num_envs
        if is_vector(self.first):
            return Vector(self.first, Reader(*codecs), self.source.close)
        if self.source.instance is None and self.plan.workers:
            from upslope.envs.workers import Workers

            return Workers(self.source, count, *codecs)
        while len(self._envs) < count or self.plan.workers:
            env = self.source.make()
            if self._in_training(env):
                raise UpslopeError(
                    "Several copies need an id, a class, or a factory that builds a new environment each time."
                )
            self._envs.append(env)
        return InTurn([HostEnv(env, *codecs) for env in self._envs], self.source.close)

    def _open_eval_env(self) -> None:
        env = (self.eval_source or self.source).make()
        if is_compiled(env) or not self._in_training(env):
            self.eval_env = env
            require_same(self.task.observations.space, spaces_of(env)[0], "observation")
            require_same(self.task.actions.space, spaces_of(env)[1], "action")
        elif self.eval_source:
            raise UpslopeError(
                "eval_env must be a separate environment: evaluating would disturb the training episode."
            )

    def _in_training(self, env: Any) -> bool:
        training = [*self._envs, *(self._fleet.members if self._fleet else [])]
        return any(getattr(env, "unwrapped", env) is getattr(other, "unwrapped", other) for other in training)

    def keep_open(self) -> Fleet | None:
        """Hand over the training environments, for a paused run to continue in.

        A user's own instance is not handed over: they may well use it before they resume.
        """
        if self.source.instance is not None:
            return None
        fleet, self._fleet = self._fleet, None
        return fleet

    def close(self) -> None:
        if self._fleet:
            self._fleet.close()
        for env in self._envs:
            self.source.close(env)
        if self.eval_env is not None:
            (self.eval_source or self.source).close(self.eval_env)
