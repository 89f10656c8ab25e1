"""Everyday jobs that no peer is timed on, each at a usual size and at ten times that.

python benchmarks/everyday.py [WORD...]

A word picks the jobs whose names hold it. The compile cache begins empty, and each figure is one measurement.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import upslope
from upslope.training.saving import checkpoint

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SERVO = f"{EXAMPLES / 'plants.py'}:Servo"
train = functools.partial(upslope.train, eval_every=0, progress=False)


class Sensors(gymnasium.Env):
    """Costs almost nothing to step, and shows a Dict of `count` readings of three numbers."""

    def __init__(self, count):
        self.observation_space = spaces.Dict({f"sensor {i}": spaces.Box(0, 1, (3,)) for i in range(count)})
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.reading(), {}

    def reading(self):
        names = self.observation_space.keys()
        return dict(zip(names, self.np_random.random((len(names), 3), np.float32), strict=True))

    def step(self, action):
        return self.reading(), -abs(action[0]), False, False, {}


def seconds(job, *arguments):
    began = time.perf_counter()
    job(*arguments)
    return f"{time.perf_counter() - began:.2f} s"


def command(line):
    words = [word.replace("SERVO", SERVO) for word in line.split()]
    run = functools.partial(subprocess.run, check=True, capture_output=True)
    return seconds(run, [Path(sys.executable).with_name("upslope"), *words])


def rate(run):
    """Over the second half of a run, which leaves out compiling."""
    middle, last = run.metrics[len(run.metrics) // 2], run.metrics[-1]
    return f"{(last['step'] - middle['step']) / (last['seconds'] - middle['seconds']):,.0f} steps/s"


def own_loop(width):
    env = upslope.make(SERVO)
    agent = upslope.SAC(hidden=(width, width))
    with upslope.Trainee(env.observation_space, env.action_space, agent, steps=4_000, progress=False) as trainee:
        obs, _ = env.reset()
        while not trainee.finished:
            obs, reward, terminated, truncated, _ = env.step(trainee.act(obs))
            trainee.observe(obs, reward, terminated, truncated)
            if terminated or truncated:
                obs, _ = env.reset()
    return rate(trainee.run)


def prioritised(rows):
    agent = upslope.DQN(prioritised=True, buffer_size=rows, exploration_steps=2_000)
    return rate(train("CartPole-v1", agent, steps=rows, stop_at=20_000, settings={"log_every": 500}))


@functools.cache
def full_buffer(rows):
    return train("upslope/Pendulum-v1", upslope.SAC(warmup=rows - 64), steps=rows, out=f"full-{rows}")


@functools.cache
def saved_policy(width):
    train(SERVO, upslope.SAC(hidden=(width, width)), steps=400).policy.save(f"{width}.safetensors")
    return f"{width}.safetensors"


def csv_of(states):
    """Four actions, each with five random successors."""
    state, action = np.divmod(np.arange(20 * states) // 5, 4)
    rng = np.random.default_rng(0)
    columns = [state, action, rng.integers(states, size=len(state)), np.full(len(state), 0.2), rng.random(len(state))]
    header = "state,action,next_state,probability,reward"
    np.savetxt("mdp.csv", np.transpose(columns), "%.7g", ",", header=header, comments="")
    return "mdp.csv"


def cartpoles(count, mode):
    return rate(train(gymnasium.make_vec("CartPole-v1", count, mode), upslope.PPO(horizon=64), steps=102_400))


# The job, what its size counts, the usual size, and how to measure it.
JOBS = [
    ("`train`, your own plant", "steps", 5_000, lambda n: command(f"train SERVO --steps {n} --out servo-{n}")),
    ("`resume` it", "more steps", 500, lambda n: command(f"resume servo-{10 * n} --env SERVO --steps {11 * n}")),
    ("`evaluate` it", "episodes", 100, lambda n: command(f"evaluate servo-5000 --env SERVO --episodes {n}")),
    ("`plot` it", "steps", 5_000, lambda n: command(f"plot servo-{n} --out plot-{n}.png")),
    ("`check`", "readings", 4, lambda n: command(f"check {__file__}:Sensors --env-arg count={n}")),
    ("`export` to C", "units a layer", 64, lambda n: command(f"export {saved_policy(n)} --to policy{n}.h")),
    ("`export` to ONNX", "units a layer", 64, lambda n: command(f"export {saved_policy(n)} --to policy{n}.onnx")),
    ("`solve` a CSV", "states", 10_000, lambda n: command(f"solve {csv_of(n)} --discount 0.99")),
    ("`compare` two agents", "seeds", 2, lambda n: command(f"compare SERVO --agents sac,td3 --steps 2000 --seeds {n}")),
    ("`tune`", "trials", 3, lambda n: command(f"tune SERVO --agent td3 --steps 1000 --trials {n}")),
    ("SAC in a loop of your own", "units a layer", 25, own_loop),
    ("SAC on a Dict", "readings", 4, lambda n: rate(train(Sensors(n), steps=6_000))),
    ("DQN with prioritised replay", "rows", 100_000, prioritised),
    ("PPO on `num_envs`", "copies", 8, lambda n: rate(train("CartPole-v1", num_envs=n, steps=122_880))),
    ("PPO on a synchronous vector", "copies", 8, lambda n: cartpoles(n, "sync")),
    ("PPO on a native vector", "copies", 8, lambda n: cartpoles(n, "vector_entry_point")),
    ("PPO on `workers`", "processes", 2, lambda n: rate(train("CartPole-v1", workers=n, steps=20_480))),
    ("Writing a checkpoint", "rows", 100_000, lambda n: seconds(checkpoint.write, full_buffer(n), Path(f"full-{n}"))),
    ("Reading a checkpoint", "rows", 100_000, lambda n: seconds(checkpoint.read, full_buffer(n).out, None)),
]

if __name__ == "__main__":
    print("| Job | Usual size | At that | At ten times that |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["UPSLOPE_CACHE"] = str(Path("cache").resolve())
        for name, unit, size, measure in JOBS:
            if any(word in name for word in sys.argv[1:] or [""]):
                print(f"| {name} | {size:,} {unit} | {measure(size)} | {measure(10 * size)} |", flush=True)
