"""An environment as a correction sees it: each observation comes with the baseline's action for it."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.envs.adapters.python_env import PythonEnv, StepReader
from upslope.policy.controllers import flat_action
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations
from upslope.training.baseline.contest import Baseline


def paired(observation_space: Any, actions: Actions) -> spaces.Tuple:
    """With no limits, and in float32, the baseline's action never gets a datum."""
    return spaces.Tuple((observation_space, spaces.Box(-np.inf, np.inf, (actions.size,), np.float32)))


class CorrectedEnv(PythonEnv):
    def __init__(self, env: Any, observations: Observations, actions: Actions, baseline: Baseline) -> None:
        super().__init__(env, observations, actions)
        self._stateful = None  # an environment's saved state would leave out the baseline's
        self._baseline, self._pairs = baseline, StepReader(observations, actions)
        self._episode: list[Any] = []  # its observations so far
        self._resets = -1  # the baseline's count, when it was last ours

    def opening_frame(self, obs: Any) -> NumpyArray:
        self._episode, self._resets = [], -1
        return self._pairs.opening_frame(self._pair(obs))

    def frame(self, obs: Any) -> NumpyArray:
        return self._pairs.frame(self._pair(obs))

    def _pair(self, obs: Any) -> tuple[Any, NumpyArray]:
        self._pairs.frame((obs, np.zeros(self.actions.size)))  # a faulty observation is not the baseline's fault
        # Evaluation borrows the baseline in mid-episode. Not every controller can be copied, but any can catch up.
        if self._resets != self._baseline.resets:
            self._baseline.reset()
            self._resets = self._baseline.resets
            for earlier in self._episode:
                self._baseline(copy.deepcopy(earlier))
        self._episode.append(copy.deepcopy(obs))
        when = f"at step {len(self._episode) - 1:,} of a training episode"
        return obs, flat_action(self._baseline, obs, self.actions, when)
