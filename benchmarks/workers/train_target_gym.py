"""Train on one of TargetGym's plants, and score the policy as TargetGym scored its own baselines."""

import json
import sys
import time

import numpy as np
from logging_pid import identified, recorded
from target_gym import registry
from target_gym.provenance import load_recorded_baselines
from target_gym.runners import runners

import upslope
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv

JOB = json.loads(sys.argv[1])

spec = registry.get(JOB["plant"])
env, parameters = spec.make_env(), spec.make_test_params()
track = dict(zip(np.atleast_1d(env.obs_value_index), np.atleast_1d(env.obs_target_index), strict=True))
pid = spec.make_pid()
controller, options = pid if callable(pid) else pid.step, {"seed": JOB["seed"], "progress": False}
if "log" in JOB:
    plant = GymnasiumEnv(upslope.make((env, parameters)))
    log = recorded(plant, controller, pid.reset, JOB["seed"])
    began = time.perf_counter()
    run = upslope.train(identified(log, plant, track), **options)
else:
    baseline, began = controller if JOB["baseline"] else None, time.perf_counter()
    run = upslope.train((env, parameters), track=track, baseline=baseline, seconds=JOB["seconds"], **options)
seconds = time.perf_counter() - began

known, returns = load_recorded_baselines()[JOB["plant"]], []
for seed in range(known["seeds"]):
    run.policy.reset()
    returns.append(runners.rollout(spec, parameters, lambda obs: run.policy(obs), seed)[2].sum())
scores = {"ours": np.mean(returns), "pid": np.mean(known["pid_returns"]), "mpc": np.mean(known["mpc_returns"])}
print(
    json.dumps({"agent": run.agent.name, "steps": run.steps, "seconds": seconds, "beats": run.beats_baseline, **scores})
)
