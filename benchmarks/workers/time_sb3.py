"""Stable-Baselines3 and SBX, which share an interface."""

import importlib
import time

import numpy as np
from timing import JOB, WARMUP, microseconds, steady_rate

library = importlib.import_module({"SB3": "stable_baselines3", "SBX": "sbx"}[JOB["library"]])
policy, env, settings = "MlpPolicy", JOB["env"], {}
if JOB["agent"] != "ppo":
    settings = {
        "batch_size": JOB["batch"],
        "learning_starts": WARMUP,
        "buffer_size": 50_000,
        "train_freq": JOB["horizon"],
    }
    settings |= {
        "gradient_steps": JOB["horizon"] // JOB.get("every", 1),
        "policy_kwargs": {"net_arch": [JOB["hidden"]] * 2},
    }
if JOB["agent"] == "dqn":
    settings["exploration_fraction"] = 1e-9  # every library acts on its network from the end of the warm-up
if env.startswith("ALE/"):
    import ale_py  # noqa: F401
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    policy, env = "CnnPolicy", VecFrameStack(make_atari_env(env, env_kwargs={"frameskip": 1}), 4)
    settings |= {"policy_kwargs": {}, "buffer_size": 10_000}
model = getattr(library, JOB["agent"].upper())(policy, env, seed=JOB["seed"], **settings)
obs = np.zeros(model.observation_space.shape, np.float32)


def advance(steps):
    model.learn(steps, reset_num_timesteps=False)


if JOB["kind"] == "train":
    print(steady_rate(advance, max(64, JOB["horizon"] * (1 if JOB["agent"] == "ppo" else 2))))
elif JOB["kind"] == "start":
    advance(WARMUP + JOB["horizon"])
    print(time.time())
else:
    print(microseconds(lambda: model.predict(obs, deterministic=True)))
