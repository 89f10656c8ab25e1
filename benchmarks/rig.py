"""A Trainee on a rig: its worst times at 1 kHz, what it learns when it is always overruled, and `vary`'s dead times.

python benchmarks/rig.py timing|overruled|dead-times [--seed 0]
"""

import argparse
import collections
import tempfile
import time

import numpy as np
from dead_time_plants import PID, Drum, Servo

import upslope

PERIOD, TIMED_STEPS = 1e-3, 20_000
POOR = (0.6, 40.0, 0.01, 1.0, 1.0)  # the drum's PID, with a third of its best gain, and slow
DITHER = 0.05  # of the range


def drive(trainee, plant, seed, step):
    """`step(obs)` takes one, and gives the next observation and whether the episode ended."""
    obs, _ = plant.reset(seed=seed)
    while not trainee.finished:
        obs, ended = step(obs)
        obs = plant.reset()[0] if ended else obs


def timing(seed):
    print(
        "| Trainee | `act`: median, 99.9%, worst | `observe`: the same | Calls over 1 ms | Closing |\n"
        + "|---" * 5
        + "|"
    )
    for options in ({}, {"realtime": True}, {"realtime": True, "baseline": PID(Drum), "limits": {1: (None, 2)}}):
        plant, times = Drum(), collections.defaultdict(list)
        with tempfile.TemporaryDirectory() as out:
            spaces, given = (plant.observation_space, plant.action_space), {"track": plant.track, "out": out}
            trainee = upslope.Trainee(*spaces, steps=TIMED_STEPS, seed=seed, progress=False, **given, **options)

            def step(obs, plant=plant, trainee=trainee, times=times):
                began = time.perf_counter()
                action = trainee.act(obs)
                acted = time.perf_counter()
                obs, reward, *ends, _ = plant.step(action)
                stepped = time.perf_counter()
                trainee.observe(obs, reward, *ends)
                times["act"].append(acted - began)
                times["observe"].append(time.perf_counter() - stepped)
                time.sleep(max(0, began + PERIOD - time.perf_counter()))
                return obs, any(ends)

            drive(trainee, plant, seed, step)
            began = time.perf_counter()
            trainee.close()
        cells = [
            ", ".join(f"{1e3 * x:.2f}" for x in np.quantile(one, [0.5, 0.999, 1])) + " ms" for one in times.values()
        ]
        late = sum(seconds > PERIOD for one in times.values() for seconds in one)
        print(
            "|",
            " | ".join([", ".join(options) or "plain", *cells, str(late), f"{time.perf_counter() - began:.1f} s"]),
            "|",
            flush=True,
        )


def overruled(seed):
    for options in ({}, {"track": Drum().track}):
        plant, pid, rng = Drum(), PID(Drum, POOR), np.random.default_rng(seed)
        spaces = plant.observation_space, plant.action_space
        with upslope.Trainee(*spaces, steps=20_000, seed=seed, progress=False, **options) as trainee:

            def step(obs, plant=plant, pid=pid, rng=rng, trainee=trainee):
                trainee.act(obs)
                applied = np.clip(pid(obs) + 2 * DITHER * rng.standard_normal(), -1, 1).astype(np.float32)
                obs, reward, *ends, _ = plant.step(applied)
                trainee.observe(obs, reward, *ends, applied=applied)
                if any(ends):
                    pid.reset()
                return obs, any(ends)

            drive(trainee, plant, seed, step)
        ours, poor = (upslope.evaluate(one, Drum, 30, seed=12_345).mean for one in (trainee.policy, pid))
        print(
            f"{trainee.run.agent.name}, given {', '.join(options) or 'nothing'}: {ours / poor:.2f} of the PID's error"
        )


class Delayed(Servo):
    def __init__(self, delay=Servo.delay, hold=Servo.hold):
        super().__init__()
        self.delay, self.hold = delay, hold


def dead_times(seed):
    for vary in (None, {"delay": (3, 8)}):
        policy = upslope.train(Delayed, track=Servo().track, vary=vary, seed=seed, progress=False).policy
        for hold in (Servo.hold, 3 * Servo.hold):
            given = {"vary": {"delay": [*range(3, 9)]}, "env_args": {"hold": hold}, "margins": False, "seed": 12_345}
            (sweep,) = upslope.simulate(policy, Delayed, episodes=10, **given).sweeps
            for name in ("settling time", "error at rest"):
                found = [next(one for one in figures if one.name == name) for figures in sweep.figures]
                cells = ", ".join(one.text(one.values["policy"]) for one in found)
                print(f"vary={vary}, holds of {hold}, {name} at 3 to 8: {cells}", flush=True)


if __name__ == "__main__":
    trials = {"timing": timing, "overruled": overruled, "dead-times": dead_times}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    trials[options.trial](options.seed)
