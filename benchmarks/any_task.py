"""The default agent on standard tasks, with every recipe turned off.

    pip install dm_control highway-env
    python benchmarks/any_task.py control|mujoco|stalls|goals [TASK...] [--results any_task.jsonl]

Each finished run is added to the results file and never repeated, so the same command goes on where it stopped.
"""

import argparse
import functools
import json
import statistics
import time
from pathlib import Path

import gymnasium
import numpy as np

import upslope

CONTROL = (
    *("cartpole-swingup", "cheetah-run", "walker-walk", "walker-run", "finger-spin", "reacher-hard"),
    *("ball_in_cup-catch", "quadruped-walk", "acrobot-swingup", "hopper-hop", "pendulum-swingup", "hopper-stand"),
)
MUJOCO = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5")
STALLS = {
    "LunarLander-v3": (200, 60_000),
    "LunarLanderContinuous-v3": (200, 60_000),
    "MountainCarContinuous-v0": (90, 50_000),
}
GOALS = ("highway_env:parking-v0",)
FRAMES = 2  # for each decision


class Control(gymnasium.Env):
    """A task of DeepMind Control."""

    def __init__(self, name):
        from dm_control import suite

        self.env = suite.load(*name.split("-"))
        spec = self.env.action_spec()
        self.action_space = gymnasium.spaces.Box(np.float32(spec.minimum), np.float32(spec.maximum))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.env.task.random.seed(seed % 2**32)
        return self.readings(self.env.reset()), {}

    def step(self, action):
        frames = [self.env.step(action) for _ in range(FRAMES)]
        return self.readings(frames[-1]), sum(frame.reward for frame in frames), False, frames[-1].last(), {}

    @staticmethod
    def readings(frame):
        return np.concatenate([*frame.observation.values()], None, dtype=np.float32)


def unnamed(task):
    """A factory gets no recipe."""
    return functools.partial(gymnasium.make, task)


def scored(env, seed, **budget):
    run = upslope.train(env, seed=seed, progress=False, **budget)
    return upslope.evaluate(run.policy, env, 10, seed=12_345).mean, run


def control(task, seed):
    return scored(functools.partial(Control, task), seed, steps=50_000, seconds=120)


def mujoco(task, seed):
    return scored(unnamed(task), seed, steps=100_000, seconds=300)


def stalls(task, seed):
    """1 if it reached the return."""
    goal, steps = STALLS[task]
    run = upslope.train(unnamed(task), seed=seed, steps=steps, until_return=goal, eval_every=2_500, progress=False)
    return float(run.reached), run


def goals(task, seed):
    """The share of 100 episodes that end in success."""
    run = upslope.train(unnamed(task), seed=seed, seconds=280, progress=False)
    env, successes = gymnasium.make(task), []
    for episode in range(100):
        (obs, _), ends = env.reset(seed=12_345 + episode), ()
        while not any(ends):
            obs, _, *ends, info = env.step(run.policy(obs))
        successes.append(info["is_success"])
    return np.mean(successes), run


SUITES = {
    "control": (control, CONTROL, 1),
    "mujoco": (mujoco, MUJOCO, 3),
    "stalls": (stalls, STALLS, 20),
    "goals": (goals, GOALS, 1),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("tasks", nargs="*", help="all, by default")
    parser.add_argument("--results", type=Path, default=Path("any_task.jsonl"))
    options = parser.parse_args()
    measure, tasks, seeds = SUITES[options.suite]
    options.results.touch()
    done = {(row["task"], row["seed"]): row for row in map(json.loads, options.results.read_text().splitlines())}
    means = []
    for task in options.tasks or tasks:
        for seed in range(seeds):
            if (task, seed) not in done:
                began, (score, run) = time.perf_counter(), measure(task, seed)
                row = {"task": task, "seed": seed, "score": float(score), "seconds": time.perf_counter() - began}
                done[task, seed] = row | {"steps": run.steps, "settings": run.settings}
                with options.results.open("a") as file:
                    print(json.dumps(done[task, seed]), file=file)
        scores = [done[task, seed]["score"] for seed in range(seeds)]
        means.append(statistics.mean(scores))
        print(f"| {task} | {means[-1]:,.4g} | {', '.join(f'{score:,.4g}' for score in scores)} |", flush=True)
    print(f"| Mean | {statistics.mean(means):,.4g} | |")


if __name__ == "__main__":
    main()
