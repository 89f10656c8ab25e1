"""What studies gain from a second core, and from tuning.

python benchmarks/studies.py throughput|tuning
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import upslope
from upslope.studies.entries import entries
from upslope.studies.execution.pool import Pool

PLANTS = Path(__file__).resolve().parent.parent / "examples" / "plants.py"
ENVS = {"compiled": "upslope/Pendulum-v1", "a user's Python one": f"{PLANTS}:AwkwardPendulum"}
STEPS, SEEDS, REPEATS = 20_000, 8, 3


def rate(env, workers, seeds):
    """Steps a second, with evaluation and scoring counted, once every worker has started and compiled."""
    [entry] = entries(env, upslope.TD3(hidden=(64, 64)), STEPS, None, None)
    with closing(Pool(workers)) as pool:
        list(pool.run(entry.jobs(range(100, 100 + workers), 20)))
        began = time.perf_counter()
        results = list(pool.run(entry.jobs(range(seeds), 20)))
        seconds = time.perf_counter() - began
    assert not any(result.error for result in results)
    return seeds * STEPS / seconds


def measure(env, cores, workers, seeds):
    """In a new process, which may use `cores` cores. One worker is one run at a time, as `upslope.train` does it."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    command = ["taskset", "-c", ",".join(map(str, allowed)), sys.executable, __file__, "rate", env]
    return float(subprocess.run([*command, str(workers), str(seeds)], capture_output=True, check=True).stdout)


def throughput():
    print(
        "| Environment | One run, one core | One run, two cores | Eight seeds, two cores | Ratios |\n"
        + "|---" * 5
        + "|"
    )
    for name, env in ENVS.items():
        rates = [[measure(env, *case) for case in ((1, 1, 2), (2, 1, 2), (2, 2, SEEDS))] for _ in range(REPEATS)]
        one, two, study = map(statistics.median, zip(*rates, strict=True))
        print(f"| {name} | {one:,.0f} | {two:,.0f} | {study:,.0f} | {study / one:.2f}x, {study / two:.2f}x |")


def tuning():
    print(upslope.tune(f"{PLANTS}:AwkwardPendulum", "td3", steps=3_000))


if __name__ == "__main__":
    if sys.argv[1] == "rate":
        print(rate(sys.argv[2], *map(int, sys.argv[3:])))
    else:
        {"throughput": throughput, "tuning": tuning}[sys.argv[1]]()
