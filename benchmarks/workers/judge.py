"""One judge for every library's wait: the same 20 episodes, played while the clock is stopped."""

import os
import time

import gymnasium
import numpy as np
from timing import JOB

EPISODES, FIRST_SEED = 20, 1_000_000
ANSWER = os.dup(1)  # a command turns standard output aside while it trains
began = JOB["began"]  # moved on by the time that judging takes


def mean_return(act):
    """The episodes are played side by side, so `act` takes a batch."""
    envs = [gymnasium.make(JOB["env"]) for _ in range(EPISODES)]
    obs = np.array([env.reset(seed=FIRST_SEED + i)[0] for i, env in enumerate(envs)])
    playing, total = set(range(EPISODES)), 0.0
    while playing:
        actions = act(obs)
        for i in sorted(playing):
            obs[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            total += reward
            if terminated or truncated:
                playing.remove(i)
    return total / EPISODES


def judge(act):
    """End the process with the wait in seconds if the policy is good enough, or with inf if time is up."""
    global began
    stopped = time.time()
    late = stopped - began > JOB["limit"]
    if late or (found := mean_return(act)) >= JOB["return"]:
        os.write(ANSWER, f"\n{np.inf if late else stopped - began}".encode())
        os._exit(0)
    began += time.time() - stopped
    return found
