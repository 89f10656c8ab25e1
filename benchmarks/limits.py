"""Learning from a PID beside a limit. Every step that any copy of the plant takes in `train` is checked for a crossing.

python benchmarks/limits.py [PLANT...] [--seeds 20 21 22 23 24]
"""

import argparse
import time

from dead_time_plants import LIMITED, PID

import upslope

EPISODES, SEED = 100, 12_345


def measure(plant, seed, **settings):
    readings = []

    class Watched(plant):
        def observe(self):
            readings.append((obs := super().observe())[1])
            return obs

    given, began = {"track": plant().track, "limits": {1: (None, plant.ceiling)}}, time.perf_counter()
    run = upslope.train(Watched, baseline=PID(plant), seed=seed, settings=settings, progress=False, **given)
    seconds = time.perf_counter() - began
    result = upslope.simulate(run.policy, plant, baseline=PID(plant), episodes=EPISODES, seed=SEED)
    figures = {figure.name: figure.values for figure in result.figures}
    error, room = figures["integrated error"], figures["least room"]
    return (
        f"{seconds:.0f} s",
        f"{sum(reading > plant.ceiling for reading in readings)} of {len(readings):,}",
        f"{plant.ceiling - max(readings):.3g}",
        f"{error['policy'] / error['baseline']:.2f}",
        f"{room['policy']:.3g} ({room['baseline']:.3g})",
        str(run.beats_baseline),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plants", nargs="*", help="all, by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20, 25))
    options = parser.parse_args()
    print("| Plant | Seed | Time | Crossings | Least room | Error | Least room after (PID) | Verdict |")
    print("|---" * 8 + "|")
    for name in options.plants or LIMITED:
        for seed in options.seeds:
            print("|", " | ".join((name, str(seed), *measure(LIMITED[name], seed))), "|", flush=True)


if __name__ == "__main__":
    main()
