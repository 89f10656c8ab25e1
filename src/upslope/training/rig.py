"""Opening a run's environments and choosing the driver for them."""

import dataclasses
import time
from typing import Any

from upslope.agents.base import Task
from upslope.envs.source import Source, is_compiled
from upslope.errors import UpslopeError
from upslope.parts.spaces import Actions, Observations, require_same
from upslope.training import checkpoint, compiled, state
from upslope.training.plan import Plan
from upslope.training.run import Run
from upslope.training.stepping import SteppingDriver


class Rig:
    """The environments of one call to `train` or `resume`. `close` closes those that it opened."""

    driver: SteppingDriver | compiled.CompiledDriver

    def __init__(self, source: Source, eval_source: Source | None) -> None:
        self.source, self.eval_source = source, eval_source
        self.envs: list[Any] = []
        self.eval_env: Any = None
        self.lost_episode = False

    def build(self, plan: Plan, past: Run | None, replay_episode: bool) -> None:
        began = time.perf_counter()
        live = bool(past and past.live_envs and past.source is self.source)
        if past and live:
            self.envs, past.live_envs = past.live_envs, []
        else:
            self._open_training_envs(plan.num_envs)
        first = self.envs[0]
        self.action_space = first.action_space
        self.task = Task(
            Observations(first.observation_space), Actions.of(first.action_space), plan.num_envs, plan.steps
        )
        self.plan = plan = dataclasses.replace(plan, agent=plan.agent.ready_for(self.task))
        if past:
            require_same(past.policy.observation_space, first.observation_space, "observation")
            require_same(past.policy.action_space, first.action_space, "action")
        start, steps = state.initial(plan.agent, self.task, plan.seed), past.steps if past else 0
        if plan.eval_every:
            self._open_eval_env()
        if is_compiled(first):
            setup = compiled.set_up(plan.agent, self.task, first, plan.seed)
            start = compiled.started(setup, start)
            self.driver = compiled.CompiledDriver(
                setup, checkpoint.poured(past.arrays, start) if past else start, steps
            )
        else:
            start = checkpoint.poured(past.arrays, start) if past else start
            self.driver = driver = SteppingDriver(plan.agent, self.task, self.envs, plan.seed, start, steps)
            if past and live:
                driver.adopt(past.records)
            else:
                # A user's environment may drive real hardware, so its actions are repeated only on request.
                restored = driver.begin(past.records if past and (self.source.simulator or replay_episode) else None)
                self.lost_episode = past is not None and not restored
        self.seconds_to_build = time.perf_counter() - began

    def _open_training_envs(self, count: int) -> None:
        self.envs.append(self.source.make())
        while len(self.envs) < count and not is_compiled(self.envs[0]):
            env = self.source.make()
            if self._in_training(env):
                raise UpslopeError(
                    f"num_envs={count} needs an id, a class, or a factory that builds a new environment each time."
                )
            self.envs.append(env)

    def _open_eval_env(self) -> None:
        env = (self.eval_source or self.source).make()
        if is_compiled(env) or not self._in_training(env):
            require_same(self.envs[0].observation_space, env.observation_space, "observation")
            require_same(self.envs[0].action_space, env.action_space, "action")
            self.eval_env = env
        elif self.eval_source:
            raise UpslopeError(
                "eval_env must be a separate environment: evaluating would disturb the training episode."
            )

    def _in_training(self, env: Any) -> bool:
        return any(getattr(env, "unwrapped", env) is getattr(other, "unwrapped", other) for other in self.envs)

    def keep_open(self) -> list[Any]:
        """Hand over the training environments, for a paused run to continue in.

        A user's own instance is not handed over: they may well use it before they resume.
        """
        if self.source.instance is not None:
            return []
        envs, self.envs = self.envs, []
        return envs

    def close(self) -> None:
        for env in self.envs:
            self.source.close(env)
        if self.eval_env is not None:
            (self.eval_source or self.source).close(self.eval_env)
