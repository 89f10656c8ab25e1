"""Stable-Baselines3 and SBX, which share an interface."""

import importlib
import time

import numpy as np
from timing import JOB, WARMUP, microseconds, steady_rate

library = importlib.import_module({"SB3": "stable_baselines3", "SBX": "sbx"}[JOB["library"]])
model = getattr(library, JOB["agent"].upper())(
    "MlpPolicy",
    JOB["env"],
    batch_size=JOB["batch"],
    learning_starts=WARMUP,
    train_freq=JOB["bout"],
    gradient_steps=JOB["bout"],
    buffer_size=50_000,
    policy_kwargs={"net_arch": [JOB["hidden"]] * 2},
    seed=JOB["seed"],
)
obs = np.zeros(model.observation_space.shape, np.float32)


def advance(steps):
    model.learn(steps, reset_num_timesteps=False)


if JOB["kind"] == "train":
    print(steady_rate(advance))
elif JOB["kind"] == "start":
    advance(WARMUP + JOB["bout"])
    print(time.time())
else:
    print(microseconds(lambda: model.predict(obs, deterministic=True)))
