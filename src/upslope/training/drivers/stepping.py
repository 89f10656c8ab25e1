"""The driver for Python environments, which it steps on the caller's thread."""

import numpy as np

from upslope.agents.base import Agent, Task
from upslope.common.arrays import Array
from upslope.compiling import streams
from upslope.compiling.streams import Purpose
from upslope.data.transition import Transition
from upslope.envs.adapters.python_env import Record
from upslope.envs.vector.base import VectorEnv
from upslope.envs.vector.compiled import EnvStates
from upslope.errors import EnvError
from upslope.spaces.layout import ObservationLayout
from upslope.training.drivers.collector import Collector
from upslope.training.drivers.moves import MoveCost
from upslope.training.drivers.state import RunState
from upslope.training.drivers.supervisor import Supervisor


class SteppingDriver(Collector):
    may_be_interrupted = False  # `train` holds signals back

    def __init__(
        self,
        vector_env: VectorEnv,
        agent: Agent,
        task: Task,
        seed: int,
        state: RunState,
        steps: int,
        move_cost: MoveCost | None = None,
        supervisor: Supervisor | None = None,
    ) -> None:
        super().__init__(agent, task, seed, state, steps, move_cost)
        self.vector_env, self._supervisor = vector_env, supervisor
        self._gaps = np.flatnonzero(state.envs.episode_step < 0).tolist()  # environments whose next step is a reset
        self._mid_step = False  # an exception came from inside an environment, whose state is now unknown

    def begin(self, records: list[Record] | None, may_replay: bool) -> bool:
        """Bring the environments to where `records` left them, or else start episodes. True if all were restored."""
        try:
            restored = self.vector_env.restore(records, self.frames(), may_replay) if records else [False] * self.count
            lost = [i for i, done in enumerate(restored) if not done]
            if lost:
                self._restart({i: streams.integer(self.seed, Purpose.RESETS, i, self.steps) for i in lost})
        except EnvError as error:
            raise self._located(error) from None
        return not lost

    def relive(self, steps: Transition, layout: ObservationLayout, present: EnvStates) -> None:
        super().relive(steps, layout, present)
        self._gaps = np.flatnonzero(present.episode_step < 0).tolist()

    def records(self) -> list[Record] | None:
        return None if self._mid_step else self.vector_env.records()

    def advance(self, until: int) -> None:
        self._mid_step, step, alone = True, self.vector_env.step, self.count == 1
        try:
            while self.steps < until:
                applied, action, noise_state = self.choose()
                if self._supervisor:
                    applied = self.supervised(self._supervisor, self.vector_env.baseline_action())
                    action = self.output_for(np.asarray(applied))
                    self.overruled += 1
                outcome = frames, _, terminated, truncated, action_mask = step(applied)
                self.keep(applied, action, noise_state, outcome)
                if self._gaps:
                    self._close_gaps(frames, action_mask)
                if (terminated or truncated) if alone else (terminated | truncated).any():
                    self._restart(dict.fromkeys([0] if alone else np.flatnonzero(terminated | truncated).tolist()))
        except EnvError as error:
            raise self._located(error) from None
        self._mid_step = False

    def _restart(self, seeds: dict[int, int | None]) -> None:
        openings = dict(zip(seeds, self.vector_env.reset(seeds), strict=True))
        self.start(openings)
        self._gaps = [i for i, opening in openings.items() if opening is None]

    def _close_gaps(self, frames: Array, action_mask: Array | None) -> None:
        """The environments that spent this step on a reset now show their episodes' first frames."""
        masks = [None] * self.count if action_mask is None else action_mask.reshape(self.count, -1)
        self.start({i: (frames.reshape(self.count, -1)[i], masks[i]) for i in self._gaps})
        self._gaps = []

    def _located(self, error: EnvError) -> EnvError:
        return error.at(self.count, self.steps // self.count + 1)
