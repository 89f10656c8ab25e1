"""Small environments with awkward spaces and habits. Worker processes can import them."""

import functools
import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Counts up from zero, pays the count, and allows only the action of the count's parity.

    Episodes of three steps terminate, and longer ones are cut off.
    """

    observation_space, action_space = spaces.Box(0, 200, (1,)), spaces.Discrete(2)

    def __init__(self, length=5):
        self.length, self.steps = length, 0

    def shown(self):
        return np.array([self.count], np.float32), {"action_mask": np.eye(2, dtype=np.int8)[self.count % 2]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.shown()

    def step(self, action):
        assert self.count < self.length, "a step past the episode's end"
        assert action == self.count % 2, "an illegal action"
        self.count, self.steps = self.count + 1, self.steps + 1
        (obs, info), ended = self.shown(), self.count == self.length
        return obs, float(self.count), ended and self.length == 3, ended and self.length != 3, info


def counters(kind, mode, lengths=(3, 5), **options):
    makers = [functools.partial(Counter, length) for length in lengths]
    if kind == "async":
        return gymnasium.vector.AsyncVectorEnv(makers, autoreset_mode=mode, context="spawn", **options)
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode, **options)


class Walk(Counter):
    """A Counter whose rewards and lengths are random, and which can save its state."""

    def reset(self, *, seed=None, options=None):
        shown = super().reset(seed=seed)
        self.length = int(self.np_random.integers(3, 12))
        return shown

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.normal(), *rest

    def save_state(self):
        return {"count": self.count, "length": np.int64(self.length)}

    def restore_state(self, state):
        self.count, self.length = state["count"], int(state["length"])


class Troubled(Walk):
    """At its 40th step, the first copy to claim the file `claim` runs into `trouble`."""

    def __init__(self, trouble, claim):
        super().__init__()
        self.trouble, self.claim = trouble, claim

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if self.steps != 40 or not self.claims():
            return obs, reward, *rest
        if self.trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.trouble == "raise":
            raise ZeroDivisionError("the sensor fell off")
        elif self.trouble == "hang":
            time.sleep(600)
        elif self.trouble.startswith("SIG"):  # as a terminal or a scheduler does, to the whole group
            assert os.getpgrp() == os.getppid(), "the run must lead a process group of its own"
            os.killpg(0, getattr(signal, self.trouble))
        return obs, np.nan if self.trouble == "nan" else reward, *rest

    def claims(self):
        try:
            os.mkdir(self.claim)
        except FileExistsError:
            return False
        return True


class Sampler(gymnasium.Env):
    """Shows samples of any space, and insists on members of any other. `pay(obs, action)` is the reward."""

    def __init__(self, observation_space, action_space, pay=lambda obs, action: 1.0, length=1):
        self.observation_space, self.action_space, self.pay, self.length = observation_space, action_space, pay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.episode_step, self.obs = 0, self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(self.obs, action)
        self.episode_step += 1
        self.obs = self.observation_space.sample()
        return self.obs, reward, self.episode_step == self.length, False, {}
