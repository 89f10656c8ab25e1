"""Train on one of the dead-time plants, and play the policy beside its PID on episodes that neither was tuned on."""

import collections
import json
import sys
import time

from dead_time_plants import PID, PLANTS
from logging_pid import identified, recorded

import upslope

JOB = json.loads(sys.argv[1])
EPISODES, SEED = 30, 12_345

plant = PLANTS[JOB["plant"]]
track = plant().track
given = {"seconds": JOB.get("seconds"), "seed": JOB["seed"], "progress": False}
if "log" in JOB:
    log = recorded(plant(), pid := PID(plant), pid.reset, JOB["seed"])
    began = time.perf_counter()
    run = upslope.train(identified(log, plant(), track), **given)
else:
    given |= {"baseline": PID(plant) if "baseline" in JOB else None, "track": track if "track" in JOB else None}
    began = time.perf_counter()
    run = upslope.train(plant, steps=JOB.get("steps"), **given)
seconds = time.perf_counter() - began

result = upslope.simulate(run.policy, plant, baseline=PID(plant), track=track, episodes=EPISODES, seed=SEED)
totals = collections.defaultdict(collections.Counter)  # over all loops
for figure in result.figures:
    totals[figure.name].update(figure.values)
print(json.dumps({"agent": run.agent.name, "seconds": seconds, "beats": run.beats_baseline, **totals}))
