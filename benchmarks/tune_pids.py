"""The settings of each dead-time plant's PID that lose the least reward, among those that settle without oscillating.

python benchmarks/tune_pids.py [PLANT...]
"""

import sys

import numpy as np
from dead_time_plants import HOLDS, PID, PLANTS
from scipy import optimize

SEEDS = range(1_000, 1_016)  # none of which scores anything
SETTLED = 0.02  # of the set points' range: how far the output may still swing in the last fifth of 9 holds in 10


def cost(log_settings, plant):
    pid, lost, swings = PID(plant, np.exp(log_settings)), 0.0, []
    for seed in SEEDS:
        obs, outputs = plant.reset(seed=seed)[0], []
        pid.reset()
        for _ in range(HOLDS * plant.hold):
            obs, reward, *_ = plant.step(pid(obs))
            outputs.append(plant.outputs)
            lost -= reward
        at_rest = np.reshape(outputs, (HOLDS, plant.hold, -1))[:, -plant.hold // 5 :]
        swings.append(np.ptp(at_rest, axis=1) / np.ptp(plant.set_points))
    return lost / len(SEEDS) * max(1.0, np.quantile(swings, 0.9) / SETTLED)


def tuned(plant):
    """From the plant's present settings, so that running it again goes on improving them."""
    start = np.log(plant.settings).ravel()
    simplex = start + np.vstack([0 * start, 0.3 * np.eye(len(start))])
    options = {"initial_simplex": simplex, "maxfev": 50 * len(start), "xatol": 0.01, "adaptive": True}
    found = optimize.minimize(cost, start, (plant,), "Nelder-Mead", options=options)
    return [float(f"{x:.3g}") for x in np.exp(found.x)], cost(start, plant), found.fun


if __name__ == "__main__":
    for name in sys.argv[1:] or PLANTS:
        settings, before, after = tuned(PLANTS[name]())
        print(f"{name}: settings = {tuple(settings)}, which take the cost from {before:.4g} to {after:.4g}", flush=True)
