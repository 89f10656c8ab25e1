"""Opening a run's environments and choosing the driver for them."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from upslope.agents.base import Agent, ModelAgent, Task
from upslope.agents.off_policy.base import ReplayAgent
from upslope.agents.off_policy.sac import SAC
from upslope.data.transition import Transition
from upslope.envs.adapters.python_env import PythonEnv, StepReader
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv
from upslope.envs.description import Advice, Description
from upslope.envs.loading.source import ExternalEnv, Source, is_compiled, is_vector, spaces_of
from upslope.envs.vector.base import SerialVectorEnv, VectorEnv
from upslope.envs.vector.from_gymnasium import GymnasiumVectorEnv
from upslope.errors import UpslopeError
from upslope.spaces.actions import Actions
from upslope.spaces.limits import Limits
from upslope.spaces.nested import require_same
from upslope.spaces.observations import Observations
from upslope.storage.state import restore
from upslope.training import actuators, memory, tasks
from upslope.training.baseline.shadowed_env import ShadowedEnv, ShadowedVectorEnv, paired
from upslope.training.baseline.start import BaselineStart
from upslope.training.drivers import compiled, state
from upslope.training.drivers.collector import Collector
from upslope.training.drivers.stepping import SteppingDriver
from upslope.training.drivers.supervisor import Supervisor
from upslope.training.run import Run
from upslope.training.settings.plan import Plan

SUPERVISOR = "supervisor"  # in a checkpoint
NEEDS_FACTORY = "Several copies need an id, a class, or a factory that builds a new environment each time."

type Driver = Collector | compiled.CompiledDriver


def require_model(agent: Agent, env: Any) -> None:
    if isinstance(agent, ModelAgent) and not is_compiled(env):
        raise UpslopeError(
            f"{agent.name} takes gradients through the environment, which must be a compiled one: a subclass of "
            f"upslope.Env. For any other, use svg or sac."
        )


class RunBuilder:
    """Builds the environments and the driver for one call to `train` or `resume`. `close` closes what it opened."""

    driver: Driver

    def __init__(self, source: Source, eval_source: Source | None, start: BaselineStart | None = None) -> None:
        self.source, self.eval_source = source, eval_source
        self.start, self.contest = start, start.contest if start else None
        self.eval_env: Any = None
        self.eval_notice: str | None = None  # why there is no copy to evaluate on, if opening one failed
        self.lost_episode = False
        self.if_overruled: Plan | None = None  # for a loop whose first steps turn out not to be the agent's own
        self.is_realtime = False  # another process acts, on weights that lag, and with a memory that cannot change
        self.limits: Limits | None = None
        self.supervisor: Supervisor | None = None
        self.why_agent = ""  # if the agent was chosen for the user, and by no recipe
        self.scouting_seconds = math.inf  # for a look at the plant, before an agent is chosen
        self._envs: list[Any] = []  # those opened here and not yet in a vector environment
        self._vector_env: VectorEnv | None = None
        self._began = time.perf_counter()

    @functools.cached_property
    def first(self) -> Any:
        self._envs.append(self.source.make())
        return Advice.of(self._envs[0]).training_env or self._envs[0]

    def build(self, plan: Plan, past: Run | None, replay_episode: bool) -> None:
        self.plan, self.task = self.prepare(plan, past)
        if self.plan.supervised:
            self.supervisor = Supervisor(self.task, self.plan.seed)
            if past:
                self.supervisor.notes = state.copied(restore(self.supervisor.notes, past.arrays, SUPERVISOR))
        if self.contest:
            self.contest.limits = self.limits
        if self.contest and not past:
            with self.judging_env() as env:
                self.contest.open(env, self.plan)
        self.driver = self._new_driver(past, replay_episode)
        if plan.eval_every:
            self._open_eval_env()
        self.seconds_to_build = time.perf_counter() - self._began

    def prepare(self, plan: Plan, past: Run | None = None) -> tuple[Plan, Task]:
        """The plan with all its settings filled in, and what follows from it."""
        if past and past.live and past.source is self.source:
            self._vector_env, past.live = past.live, None
            spaces = past.policy.observation_space, past.policy.action_space
        else:
            spaces, plan = spaces_of(self.first), self._fitted(plan, resuming=past is not None)
        if past:
            require_same(past.policy.observation_space, spaces[0], "observation")
            require_same(past.policy.action_space, spaces[1], "action")
        actions = Actions(spaces[1])
        actuators.require_suited(plan, actions)
        if self.is_realtime and not plan.agent.off_policy:
            raise UpslopeError(
                f"With realtime, learning lags behind acting, and {plan.agent.name} cannot learn from old actions. Use "
                f"an off-policy agent: sac, td3 or svg, or for discrete actions dqn or q-learning."
            )
        # A run that goes on has its signals' names in its policy, and may have no environment here to ask.
        about = (
            Description.of(ExternalEnv(*spaces, past.policy.origin.env.get("signals")) if past else self.first)
            if plan.limits
            else None
        )
        self.limits = about and Limits.of(plan.limits, about.readings, about.actions)
        action_limits = self.limits.actions if self.limits else None
        if plan.supervised and not (self.start or isinstance(self.source.instance, ExternalEnv)):
            raise UpslopeError(
                "In this run the baseline drives the plant, and files hold no code. Give it with baseline, or "
                "--baseline."
            )
        if not self.start and (plan.residual or (plan.imitation_steps and not past)):
            raise UpslopeError(
                f"{'residual' if plan.residual else 'imitation_steps'} needs the controller that the policy starts "
                f"from, and files hold no code. Give it with baseline, or --baseline."
            )
        if plan.residual:
            spaces = paired(spaces[0], actions), spaces[1]
        # A loop of the user's own may have stopped before its first reading, and so have no datum yet.
        if past and (past.steps or past.records or plan.imitation_steps):
            task = tasks.continued_task(past.policy, spaces, plan.num_envs, plan.steps)
            clone = past.policy.actuation.base if past.policy.actuation else ()
        else:
            plan = self.start.completed(plan, spaces) if self.start and not past else plan
            filters = memory.filters_for(plan, self.first, spaces)
            env = self.first if is_compiled(self.first) and not plan.runs_baseline else None
            task, clone = tasks.new_task(plan.agent, spaces, plan.num_envs, plan.steps, env, filters), ()
            if self.start and plan.imitation_steps:
                plan.agent.ready_for(task)  # what it would refuse is refused before any step is taken
                plan, task, clone = self.start.imitated(
                    plan, task, self.first, actuators.bounds_for(action_limits, actions)
                )
        task = task._replace(actuation=actuators.actuation_for(plan, task, clone, action_limits))
        if about and self.limits and self.limits.on_readings:
            limits = np.repeat([[-np.inf], [np.inf]], task.layout.reals, 1)  # a correction sees more than the readings
            limits[:, : len(about.readings.reals)] = self.limits.readings[:, about.readings.reals]
            task = task._replace(limits=limits)
        agent, is_external = plan.agent, isinstance(self.source.instance, ExternalEnv)
        if isinstance(agent, SAC) and (is_external or self.start):  # it may be a real plant, not to be led astray
            from_a_simulator = past and is_external and past.policy.origin.env.get("name") != self.source.name
            agent = dataclasses.replace(agent, novelty=0.0) if from_a_simulator else agent.with_defaults(novelty=0.0)
        if isinstance(agent, ReplayAgent) and agent.hindsight != 0:
            members = self._vector_env.members if self._vector_env else ()
            task = tasks.with_goals(task, members[0] if members else self.first, agent, insists=not past)
        plan = dataclasses.replace(plan, agent=agent)
        return dataclasses.replace(plan, agent=plan.agent.ready_for(task)), task

    def give_memory(self, observations: Observations, first_steps: Transition, plan: Plan | None = None) -> None:
        """Go on with a new agent that sees these observations, and has been through the run's steps so far."""
        before, task = self.driver, self.task._replace(observations=observations)
        plan = dataclasses.replace(plan, agent=plan.agent.ready_for(task)) if plan else self.plan
        driver = self._driver_at(task, state.initial(plan.agent, task, plan.seed), 0, plan=plan)
        if isinstance(driver, Collector):
            driver.relive(first_steps, self.task.layout, before.state().envs)
            driver.overruled = getattr(before, "overruled", 0)
        else:  # a compiled environment is simply played again
            driver.advance(before.steps)
        # Episodes that a row of metrics has counted are not counted again.
        totals = before.learner.totals._replace(running=driver.learner.totals.running)
        driver.learner = driver.learner._replace(totals=state.on_device(state.copied(totals)))
        self.plan, self.task, self.driver = plan, task, driver  # last, so that a run stopped sooner stays as it was

    def signal_names(self, past: Run | None) -> dict[str, Any]:
        """What a policy's origin holds of the environment's description, to label its exports."""
        if past:
            return {key: value for key, value in past.policy.origin.env.items() if key in ("signals", "dt", "limits")}
        limits = [*map(str, self.limits.on_readings)] if self.limits else []
        return Description.stored(self.first) | ({"limits": limits} if limits else {})

    @contextmanager
    def judging_env(self) -> Iterator[Any]:
        """Where a policy and its baseline are compared, before training begins or once it has ended."""
        members = self._envs or (self._vector_env.members if self._vector_env else [])
        if self.eval_env is not None:
            yield self.eval_env
        elif members and not self.eval_source:  # there may be no second copy to be had
            yield members[0]
        else:
            with (self.eval_source or self.source).opened() as env:
                yield env

    def _fitted(self, plan: Plan, resuming: bool) -> Plan:
        """The plan, with as many environments as a vector environment holds."""
        if plan.workers and is_compiled(self.first):
            raise UpslopeError("A compiled environment needs no workers. Use num_envs for several copies.")
        require_model(plan.agent, self.first)
        if self.start and is_vector(self.first):
            raise UpslopeError("A baseline runs one plant at a time, so give a single environment, and not a vector.")
        if not is_vector(self.first):
            return plan
        count = self.first.num_envs
        if plan.workers or (plan.num_envs != count and (resuming or plan.num_envs != 1)):
            asked = f"{plan.num_envs} workers" if plan.workers else plan.num_envs
            raise UpslopeError(f"This vector environment has {count} environments of its own, but the run has {asked}.")
        return dataclasses.replace(plan, num_envs=count)

    def _new_driver(self, past: Run | None, replay_episode: bool) -> Driver:
        start, live = (
            state.initial(self.plan.agent, self.task, self.plan.seed),
            self._vector_env,
        )  # left open by a pause
        if self._is_compiled():
            return self._driver_at(self.task, start, past.steps if past else 0, past)
        if past:
            start = restore(start, past.arrays)  # a checkpoint that does not fit is refused before any worker starts
        if not (live or isinstance(self.source.instance, ExternalEnv)):
            self._vector_env = self._open_vector_env()
        driver = self._driver_at(self.task, start, past.steps if past else 0)
        if isinstance(driver, SteppingDriver) and not live:
            # A user's environment may drive real hardware, so its actions are repeated only on request.
            may_replay = self.source.simulator or replay_episode or is_compiled(self.first)
            restored = driver.begin(past.records if past else None, may_replay)
            self.lost_episode = past is not None and not restored
        return driver

    def _driver_at(
        self, task: Task, start: state.RunState, steps: int, past: Run | None = None, plan: Plan | None = None
    ) -> Driver:
        agent, seed, move_cost = (plan or self.plan).agent, self.plan.seed, actuators.move_cost_for(self.plan, task)
        if self._vector_env:
            return SteppingDriver(self._vector_env, agent, task, seed, start, steps, move_cost, self.supervisor)
        if not self._is_compiled():
            return Collector(agent, task, seed, start, steps, move_cost)
        setup = compiled.set_up(agent, task, self.first, seed, move_cost)
        start = compiled.started(setup, start)
        return compiled.CompiledDriver(setup, restore(start, past.arrays) if past else start, steps)

    def _is_compiled(self) -> bool:
        """A baseline is Python, so a run that needs one steps even a compiled environment from Python."""
        return not self._vector_env and is_compiled(self.first) and not self.plan.runs_baseline

    def _open_vector_env(self) -> VectorEnv:
        codecs, count = self.task[:2], self.plan.num_envs
        if self.plan.runs_baseline:
            assert self.contest is not None
            env = GymnasiumEnv(self.first) if is_compiled(self.first) else self._envs.pop()
            return ShadowedVectorEnv(ShadowedEnv(env, *codecs, self.contest.baseline, bool(self.plan.residual)))
        if is_vector(self.first):
            return GymnasiumVectorEnv(self._envs.pop(), StepReader(*codecs))
        if self.plan.workers:
            if self.source.instance is not None:
                raise UpslopeError(NEEDS_FACTORY)
            from upslope.envs.vector.workers import WorkerVectorEnv

            if not self.task.goals:  # it was opened only to show its spaces
                self.source.close(self._envs.pop())
            return WorkerVectorEnv(self.source, count, *codecs)
        while len(self._envs) < count:
            env = self.source.make()
            if self._in_training(env):
                raise UpslopeError(NEEDS_FACTORY)
            self._envs.append(env)
        envs, self._envs = self._envs, []
        return SerialVectorEnv([PythonEnv(env, *codecs) for env in envs])

    def _open_eval_env(self) -> None:
        try:
            env = (self.eval_source or self.source).make()
        except Exception as error:  # such as a simulator with one licence, or one port
            if self.eval_source:
                raise
            self.eval_notice = (
                f"A second copy of {self.source.name} could not be opened for evaluation "
                f"({type(error).__name__}: {error}), so the run is scored on its training episodes."
            )
            return
        if is_compiled(env) or not self._in_training(env):
            self.eval_env = env
            seen: Any = self.task.observations.space
            require_same(seen[0] if self.plan.residual else seen, spaces_of(env)[0], "observation")
            require_same(self.task.actions.space, spaces_of(env)[1], "action")
        elif self.eval_source:
            raise UpslopeError(
                "eval_env must be a separate environment: evaluating would disturb the training episode."
            )

    def _in_training(self, env: Any) -> bool:
        training = [*self._envs, *(self._vector_env.members if self._vector_env else [])]
        return any(getattr(env, "unwrapped", env) is getattr(other, "unwrapped", other) for other in training)

    def keep_open(self) -> VectorEnv | None:
        """Hand over the training environments, for a paused run to continue in.

        A user's own instance is not handed over: they may well use it before they resume.
        """
        if self.source.instance is not None:
            return None
        vector_env, self._vector_env = self._vector_env, None
        return vector_env

    def close(self) -> None:
        if self._vector_env:
            self._vector_env.close(self.source.close)
        for env in self._envs:
            self.source.close(env)
        if self.eval_env is not None:
            (self.eval_source or self.source).close(self.eval_env)
