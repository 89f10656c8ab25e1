"""What default settings score, on seeds that were not used in tuning.

python benchmarks/scores.py pendulum|awkward|plants|long
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import upslope
from upslope.training import streams

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import plants


def pendulum():
    """The whole command, with a cold compile cache."""
    for seed in range(5):
        with tempfile.TemporaryDirectory() as folder:
            command = [Path(sys.executable).with_name("upslope"), "train", "Pendulum-v1", "--seed", str(seed), "--json"]
            began = time.perf_counter()
            done = subprocess.run(
                command, cwd=folder, env={**os.environ, "UPSLOPE_CACHE": folder}, capture_output=True, check=True
            )
            seconds, answer = time.perf_counter() - began, json.loads(done.stdout)
        print(f"seed {seed}: {answer['mean_return']:.0f} over {answer['episodes']} episodes, in {seconds:.1f} s")


def awkward():
    for seed, scale in enumerate((1e-3, 1e3)):
        run = upslope.train(plants.AwkwardPendulum, seed=seed, env_args={"reward_scale": scale}, progress=False)
        mean = upslope.evaluate(run.policy, plants.AwkwardPendulum(scale)).mean
        print(f"rewards times {scale:g}: {mean / scale:.0f} in Pendulum's units, in {run.seconds:.0f} s")


def riccati_return(env, episodes=100):
    """On the episodes that `upslope.evaluate` plays."""
    total = 0.0
    for episode in range(episodes):
        obs, truncated = env.reset(seed=streams.integer(0, streams.Purpose.EVALUATION, episode))[0], False
        while not truncated:
            obs, reward, _, truncated, _ = env.step(env.optimal(obs))
            total += reward
    return total / episodes


def linear_plants():
    for plant in (plants.Oven, plants.Servo, plants.Levitator, plants.Balancer):
        runs = [upslope.train(plant, seed=seed, progress=False) for seed in (1, 2)]
        ratios = np.array([upslope.evaluate(run.policy, plant).mean for run in runs]) / riccati_return(plant())
        print(f"{plant.__name__}: {ratios.round(2)} times the Riccati controller's cost, in {runs[-1].seconds:.0f} s")


def long():
    for env, agent in (("HalfCheetah-v5", "td3"), ("LunarLanderContinuous-v3", "sac")):
        run = upslope.train(env, agent, progress=False)
        mean = upslope.evaluate(run.policy).mean
        print(f"{agent} on {env}: {mean:,.0f} after {run.steps:,} steps, in {run.seconds:.0f} s")


if __name__ == "__main__":
    {"pendulum": pendulum, "awkward": awkward, "plants": linear_plants, "long": long}[sys.argv[1]]()
