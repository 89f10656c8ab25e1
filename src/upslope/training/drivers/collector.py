"""Acting in NumPy and recording what follows, for environments that are not compiled. It knows none of them.

Each full rollout goes to one compiled call, which returns at once; for an overlapping agent it runs on another core
while the next rollout is collected. With one environment, values have no leading axis, which NumPy takes faster.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import threadpoolctl

from upslope.agents.base import Agent, Task
from upslope.common.arrays import Array, NumpyArray, Tree, all_finite
from upslope.compiling import programs, streams
from upslope.compiling.packing import Packed
from upslope.data.transition import GAP, REWARD_REMAINDER, Transition
from upslope.envs.adapters.python_env import Record
from upslope.envs.vector.compiled import EnvStates
from upslope.errors import diverged
from upslope.spaces.layout import ObservationLayout
from upslope.training.drivers.moves import MoveCost
from upslope.training.drivers.rollout_table import RolloutTable, TableFormat
from upslope.training.drivers.state import LearnerState, RunState, copied, draw_noise, on_device, on_host, update_step
from upslope.training.drivers.supervisor import Supervisor
from upslope.training.drivers.turns import Turns
from upslope.training.drivers.watch import limits_as_seen
from upslope.training.signals import deferred

FEWEST_THREADED = 200_000  # weights; BLAS keeps smaller products to one thread by itself


@functools.lru_cache(maxsize=64)
def _compiled_update(agent_structure: Any, table_format: TableFormat, small: bool) -> Any:
    """`update_step` on flat lists, a packed state and one table, which cost less to pass than trees."""

    @programs.jit(small=small, donate_argnames="learner")
    def learn(
        rates: list[Array], keys: Array, move_cost: MoveCost | None, learner: Packed, table: Array
    ) -> tuple[Packed, Packed]:
        agent, before = agent_structure.unflatten(rates), learner.unpacked()
        after = update_step(agent, before, table_format.rollout(table), table_format.steps(table), keys, move_cost)
        return Packed.of(after), Packed.of(agent.behaviour(after.agent))

    return learn


_draw_noise = programs.jit(static_argnames="count")(draw_noise)


def _on_one_thread(act: Callable[..., Any]) -> Callable[..., Any]:
    """BLAS's idle threads spin on the cores that the learner needs, which halves the speed of training on images."""
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    return libraries.wrap(limits=1)(act)


class Collector:
    draws_at_once = 8_192  # random numbers
    learns = may_be_interrupted = True
    _knows_dead_times = False
    sound = True  # every step is checked before it is kept

    def __init__(
        self,
        agent: Agent,
        task: Task,
        seed: int,
        state: RunState,
        steps: int,
        move_cost: MoveCost | None = None,
    ) -> None:
        self.agent, self.seed, self.steps = agent, seed, steps
        self.overruled = 0  # steps whose action was not the agent's, since this was last cleared
        self._task: Task | None = None if task.limits is None else task  # until its limits have met the datum
        self._actuation, self._move_cost = task.actuation, jax.device_put(move_cost)
        self.count, self.layout, self.actions = task.num_envs, task.layout, task.actions
        self._table = RolloutTable(state.rollout, filled=steps // self.count % agent.horizon)

        self._turns: Turns | None = None
        self.learner = on_device(state.learner)
        self._rates, self._keys = programs.with_array_rates(agent), jax.device_put(streams.key_data(seed))
        self._rate_leaves, agent_structure = jax.tree.flatten(self._rates)
        latest = copied(agent.behaviour(state.learner.agent))
        self._latest = Packed.on_host(latest)
        self._behaviour = state.behaviour if agent.overlap else latest
        weights = programs.weights_in(latest)
        small = weights <= programs.SMALL_NETWORK
        self._learn = _compiled_update(agent_structure, self._table.format, small)
        self._act = _on_one_thread(agent.act) if weights >= FEWEST_THREADED and agent.overlap else agent.act

        def own(array: Array) -> Any:
            return np.array(array[0] if self.count == 1 else array)

        self._noise_state, self._obs = own(state.noise_state), own(state.envs.obs)
        self._episode_step, self._mask = own(state.envs.episode_step), own(state.envs.action_mask)
        self._no_mask = np.ones_like(self._mask)
        self._noise: list[NumpyArray] = []  # for the coming steps, the next one last
        if self.learns and agent.horizon == 1 and not agent.overlap and self.layout.dtype == np.float32:
            self._turns = Turns((self._rates, self._keys, self._move_cost), self._table.format, small)
            self._turns.leave(self._table.blank(), is_due=False)

    @property
    def learner(self) -> LearnerState:
        self._catch_up()
        return self._learner._replace(words=np.array(self._learner.words)).unpacked()

    @learner.setter
    def learner(self, learner: LearnerState) -> None:
        packed = Packed.on_host(learner)
        self._learner = packed._replace(words=on_device(packed.words))

    @property
    def behaviour(self) -> Tree:
        return copied(self.agent.behaviour(on_host(self.learner.agent))) if self._turns else self._behaviour

    def state(self) -> RunState:
        noise_state, obs, episode_step, mask = self._by_environment()
        behaviour = self._behaviour if self.agent.overlap else None
        acting = copied((behaviour, noise_state, EnvStates(None, obs, episode_step, mask), self._table.rollout()))
        return RunState(on_host(self.learner), *acting)

    def records(self) -> list[Record] | None:
        return None

    def frames(self) -> Array:
        """What each environment showed last."""
        return self.layout.newest(self._obs).reshape(self.count, -1)

    def start(self, openings: Mapping[int, tuple[Array, Array | None] | None]) -> None:
        """Begin episodes at these frames and masks. None marks the environment's next step as a gap."""
        # Steps that wait to be written still refer to the old arrays.
        self._noise_state, self._obs = np.array(self._noise_state), self._obs.copy()
        self._episode_step = np.array(self._episode_step)
        if self._mask is not self._no_mask or any(one and one[1] is not None for one in openings.values()):
            self._mask = self._mask.copy()
        noise_state, obs, episode_step, masks = self._by_environment()
        for i, opening in openings.items():
            noise_state[i] = 0
            episode_step[i] = GAP if opening is None else 0
            if opening is not None:
                frame, mask = opening
                obs[i] = self.layout.first(frame)
                masks[i] = True if mask is None else mask

    def show(self, is_first: bool, frame: Array, mask: Array | None) -> None:
        """Begin an episode of the one environment, or replace what it showed last."""
        if is_first:
            self.start({0: (frame, mask)})
            return
        self._obs = np.concatenate([self._obs[: -len(frame)], frame])
        if mask is not None:
            self._mask = mask

    def choose(self) -> tuple[Array, Array, Array]:
        """The actions to apply now, the agent's own, and the state of its noise. Nothing changes until `keep`."""
        if not self._noise:
            self._draw_ahead()
        if self._turns:
            output, noise_state = self._take_turn(self._turns)
        else:
            output, noise_state = self._act(self._behaviour, self._noise_state, self._obs, self._noise[-1], self.steps)
        if self.actions.reals and not all_finite(output):
            raise diverged(self.steps)  # before a NaN can reach a real actuator
        action = self.actions.choose(output, None if self._mask is self._no_mask else self._mask)
        return action if self._actuation is None else self._actuation(self._obs, action), action, noise_state

    def output_for(self, applied: NumpyArray) -> Array:
        """The agent's own action that would have given this one, for the one environment."""
        return applied if self._actuation is None else self._actuation.output_for(np.asarray(self._obs), applied)

    def supervised(self, supervisor: Supervisor, baseline_action: NumpyArray) -> Array:
        """The action to apply in place of the agent's. It keeps to the same bounds."""
        obs, actuation = np.asarray(self._obs), self._actuation
        action = supervisor.action(baseline_action, np.asarray(self.layout.newest(obs)), int(self._episode_step))
        self.take_note(supervisor)
        return action if actuation is None else actuation(obs, actuation.output_for(obs, action))

    def take_note(self, supervisor: Supervisor) -> None:
        if supervisor.notes.waits.any() and not self._knows_dead_times:
            learner, self._knows_dead_times = self.learner, True
            self.learner = learner._replace(agent=self.agent.with_dead_times(learner.agent, supervisor.notes.waits))

    def keep(self, applied: Array, action: Array, noise_state: Array, outcome: tuple[Any, ...]) -> None:
        """Record a step of every environment, and learn if that completes a rollout."""
        frame, reward, terminated, truncated, mask = outcome
        if mask is None:
            mask = self._no_mask
        obs = self.layout.push(self._obs, applied, frame)
        self._table.append(
            (self._obs, action, reward, obs, terminated, truncated, self._episode_step, self._mask, mask)
        )
        self._obs, self._mask, self._noise_state = obs, mask, noise_state
        self._episode_step = self._episode_step + 1
        self._noise.pop()
        self.steps += self.count
        if not self._table.room:
            self._hand_over()

    def relive(self, steps: Transition, layout: ObservationLayout, present: EnvStates) -> None:
        """Learn from steps that another agent took, which saw them in `layout`, and go on from where it left off."""

        def begin_episodes(episode_step: Array, obs: Array, masks: Array) -> None:
            starting = np.flatnonzero(episode_step <= 0).tolist()
            self.start({i: None if episode_step[i] == GAP else (layout.newest(obs[i]), masks[i]) for i in starting})

        for tick in range(len(steps.obs)):
            begin_episodes(steps.episode_step[tick], steps.obs[tick], steps.action_mask[tick])
            step = jax.tree.map(operator.itemgetter((tick, 0) if self.count == 1 else tick), steps)
            reward = step.reward.astype(float) + step.extras[REWARD_REMAINDER]
            outcome = layout.newest(step.next_obs), reward, step.terminated, step.truncated, step.next_action_mask
            self.witness(step.action, step.action, outcome)
        begin_episodes(present.episode_step, present.obs, present.action_mask)

    def witness(self, applied: Array, action: Array, outcome: tuple[Any, ...]) -> None:
        """`keep`, for a step that was chosen elsewhere."""
        self._catch_up()
        self._noise = [np.asarray(action)]  # which `keep` uses up
        self.keep(applied, action, self._noise_state, outcome)

    @property
    def about_to_learn(self) -> bool:
        return self._table.room == 1

    def _by_environment(self) -> list[NumpyArray]:
        acting = (self._noise_state, self._obs, np.asarray(self._episode_step), self._mask)
        return [x[None] if self.count == 1 else x for x in acting]

    def measure_limits(self) -> None:
        """From the datum, which only the first reading settles."""
        if self._task and (watch := (learner := self.learner).watch):
            self.learner = learner._replace(watch=watch._replace(limits=limits_as_seen(self._task)))
            self._task = self._task if self._task.observations.awaits_reading else None

    def _hand_over(self) -> None:
        self.measure_limits()
        if self._turns:
            self._turns.leave(self._table.take(self.steps))
            return
        earlier, table = self._latest, self._table.take(self.steps)
        self._learner, self._latest = self._learn(self._rate_leaves, self._keys, self._move_cost, self._learner, table)
        self._behaviour = on_host(earlier if self.agent.overlap else self._latest).unpacked()

    def _take_turn(self, turns: Turns) -> tuple[Array, Array]:
        with deferred(self.may_be_interrupted):  # the call uses the learner up
            self._learner, *chosen = turns.take(
                self._learner, self._noise_state, self._obs, self._noise[-1], self.steps
            )
        return chosen[0], chosen[1]

    def _catch_up(self) -> None:
        """By the same program as at any other time, so that looking at a run changes no bit of it."""
        if self._turns and self._turns.is_due:
            if not self._noise:
                self._draw_ahead()
            self._take_turn(self._turns)

    def _draw_ahead(self) -> None:
        ahead = np.arange(max(1, self.draws_at_once // (self.count * self.actions.outputs)), dtype=np.int32)
        ticks = self.steps // self.count + ahead
        noise = np.asarray(_draw_noise(self._rates, ticks, self._keys, self.count, self.actions))
        self._noise = list(noise[::-1, 0] if self.count == 1 else noise[::-1])
