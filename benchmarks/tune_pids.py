"""The settings of each dead-time plant's PID that lose the least reward, among those that settle without oscillating.

python benchmarks/tune_pids.py [PLANT...]
"""

import itertools
import sys

import numpy as np
from dead_time_plants import HOLDS, LIMITED, PID, PLANTS
from scipy import optimize

SEEDS = range(1_000, 1_016)  # none of which scores anything
SETTLED = 0.02  # of the set points' range: how far the output may still swing in the last fifth of 9 holds in 10
OVERSHOOT = 0.8  # the share of the room between the highest set point and a limit that the worst case may use


def worst_overshoot(pid, plant):
    """Past the highest set point, with the parameters and the load at every combination of their extremes."""
    (low, high), worst = plant.set_points, 0.0
    for *signs, load in itertools.product((-1, 1), repeat=4):
        obs, plant.factors = plant.reset(seed=0)[0], [1 + plant.spread * sign for sign in (*signs, 0)]
        pid.reset()
        for wanted, direction in ((high, 1), (high, -1), (low, 1), (high, -1)):
            plant.wanted, plant.loads, obs[0] = [wanted], [direction * load * plant.load], wanted
            for _ in range(plant.hold):
                obs, *_ = plant.step(pid(obs))
                worst = max(worst, plant.outputs[0] - high)
    return worst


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
    risk = worst_overshoot(pid, plant) / (plant.ceiling - plant.set_points[1]) / OVERSHOOT if plant.ceiling else 0
    return lost / len(SEEDS) * max(1.0, np.quantile(swings, 0.9) / SETTLED, risk)


def tuned(plant):
    """From the plant's present settings, so that running it again goes on improving them."""
    start = np.log(plant.settings).ravel()
    simplex = start + np.vstack([0 * start, 0.3 * np.eye(len(start))])
    options = {"initial_simplex": simplex, "maxfev": 50 * len(start), "xatol": 0.01, "adaptive": True}
    found = optimize.minimize(cost, start, (plant,), "Nelder-Mead", options=options)
    return [float(f"{x:.3g}") for x in np.exp(found.x)], cost(start, plant), found.fun


if __name__ == "__main__":
    for name in sys.argv[1:] or PLANTS | LIMITED:
        settings, before, after = tuned((PLANTS | LIMITED)[name]())
        print(f"{name}: settings = {tuple(settings)}, which take the cost from {before:.4g} to {after:.4g}", flush=True)
