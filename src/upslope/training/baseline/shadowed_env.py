"""An environment whose every observation also goes to the baseline. A correction sees each with the answer to it."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from upslope.common.arrays import NumpyArray
from upslope.envs.adapters.python_env import PythonEnv, StepReader
from upslope.envs.vector.base import SerialVectorEnv
from upslope.policy.controllers import flat_action
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations
from upslope.training.baseline.contest import Baseline


def paired(observation_space: Any, actions: Actions) -> spaces.Tuple:
    """With no limits, and in float32, the baseline's action never gets a datum."""
    return spaces.Tuple((observation_space, spaces.Box(-np.inf, np.inf, (actions.size,), np.float32)))


class ShadowedEnv(PythonEnv):
    def __init__(self, env: Any, observations: Observations, actions: Actions, baseline: Baseline, pairs: bool) -> None:
        super().__init__(env, observations, actions)
        self.baseline_action = np.zeros(actions.size, np.float32)  # in the environment's units
        self._pairs = pairs
        self._stateful = None  # an environment's saved state would leave out the baseline's
        self._baseline, self._reader = baseline, StepReader(observations, actions)
        self._episode: list[Any] = []  # its observations so far
        self._resets = -1  # the baseline's count, when it was last ours

    def opening_frame(self, obs: Any) -> NumpyArray:
        self._episode, self._resets = [], -1
        return self._reader.opening_frame(self._shown(obs))

    def frame(self, obs: Any) -> NumpyArray:
        return self._reader.frame(self._shown(obs))

    def _shown(self, obs: Any) -> Any:
        # A faulty observation is not the baseline's fault.
        self._reader.frame((obs, self.baseline_action) if self._pairs else obs)
        # Evaluation borrows the baseline in mid-episode. Not every controller can be copied, but any can catch up.
        if self._resets != self._baseline.resets:
            self._baseline.reset()
            self._resets = self._baseline.resets
            for earlier in self._episode:
                self._baseline(copy.deepcopy(earlier))
        self._episode.append(copy.deepcopy(obs))
        when = f"at step {len(self._episode) - 1:,} of a training episode"
        self.baseline_action = flat_action(self._baseline, obs, self.actions, when)
        return (obs, self.baseline_action) if self._pairs else obs


class ShadowedVectorEnv(SerialVectorEnv):
    def __init__(self, env: ShadowedEnv) -> None:
        super().__init__([env])
        self._env = env

    def baseline_action(self) -> NumpyArray:
        return ((self._env.baseline_action - self.actions.centres) / self.actions.half_ranges).astype(np.float32)
