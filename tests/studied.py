"""Environments for studies. Their workers import this file."""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np


class Dial(gymnasium.Env):
    """One step, which pays for matching the reading. It notes each run's seed in `log`, and can run into `trouble`."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(3)

    def __init__(self, log=None, trouble=None):
        self.log = log
        self.trouble = trouble
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = int(self.np_random.integers(3))
        return self.reading, {}

    def step(self, action):
        self.steps += 1
        if self.steps == 150 and self.log:  # only training takes so many
            with Path(self.log).open("a") as log:
                print(os.getpid(), file=log)
            self.meet_trouble(len(Path(self.log).read_text().split()))
        return self.reading, float(action == self.reading) + 0.01 * self.np_random.normal(), True, False, {}

    def meet_trouble(self, runs_begun):
        if self.trouble == "raise once" and runs_begun == 2:
            raise ZeroDivisionError("<b>the sensor fell off</b>")
        if self.trouble == "exit":
            sys.exit("the plant has tripped")
        if self.trouble == "die once" and runs_begun == 2:
            os.kill(os.getpid(), signal.SIGKILL)


class Licensed(Dial):
    """Its licence server is down while the file `outage` exists."""

    def __init__(self, outage):
        super().__init__()
        if Path(outage).exists():
            raise ConnectionError("the licence server is down")


class Latch(gymnasium.Env):
    """Quitting pays 1. Waiting eight steps pays 2, which a short-sighted agent passes up."""

    observation_space, action_space = gymnasium.spaces.Discrete(9), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waited = int(self.np_random.integers(8))
        return self.waited, {}

    def step(self, action):
        self.waited += int(action)
        reward = 2.0 if self.waited == 8 else 1.0 - action
        return self.waited, reward + 0.01 * self.np_random.normal(), bool(reward), False, {}


def errand(key, folder):
    """Stands in for a job, and `run_errand` for `perform`."""
    return SimpleNamespace(key=key, folder=folder, env="", agent="", seed=0)


def run_errand(job):
    with (job.folder / job.key).open("a") as log:
        print(os.getpid(), file=log)
    if job.key == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    while job.key == "wait" and not (job.folder / "go on").exists():
        time.sleep(0.02)
    if job.key == "start a process":  # as a run with `workers` does
        process = multiprocessing.get_context("spawn").Process(target=int)
        process.start()
        process.join()
        assert process.exitcode == 0
    return job.key


def same_weights(one, other):
    import jax

    ours, theirs = jax.tree.leaves(one.heads), jax.tree.leaves(other.heads)
    return all(np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True))
