"""The environment of the studies beside it, which hold a digest of this text. Do not edit it."""

import os

import gymnasium


class Valve(gymnasium.Env):
    """One step, which pays for matching the reading."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, design=None):
        self.design = design

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = int(self.np_random.integers(2))
        return self.reading, {}

    def step(self, action):
        if "VALVE_STUCK" in os.environ:
            raise OSError("the valve is stuck")
        return self.reading, float(action == self.reading) + 0.01 * self.np_random.normal(), True, False, {}
