"""Stable-Baselines3 or SBX, with the settings of RL Baselines3 Zoo 2.9.2."""

# ruff: noqa: C408
import importlib

import numpy as np
from judge import judge
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from timing import JOB


def falling(first):
    return lambda remaining: first * remaining


def widths(*hidden):
    return {"net_arch": list(hidden)}


# The budget, the number of environments, and the settings.
ZOO = {
    ("Pendulum-v1", "SAC"): (20_000, 1, dict(learning_rate=1e-3)),
    ("CartPole-v1", "PPO"): (100_000, 8, dict(
        n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20, learning_rate=falling(1e-3),
        clip_range=falling(0.2))),
    ("LunarLanderContinuous-v3", "SAC"): (500_000, 1, dict(
        learning_rate=falling(7.3e-4), tau=0.01, learning_starts=10_000, policy_kwargs=widths(400, 300))),
    ("LunarLander-v3", "PPO"): (1_000_000, 16, dict(
        n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01)),
    ("LunarLander-v3", "DQN"): (100_000, 1, dict(
        learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0, target_update_interval=250,
        train_freq=4, gradient_steps=-1, exploration_fraction=0.12, exploration_final_eps=0.1,
        policy_kwargs=widths(256, 256))),
    ("HalfCheetah-v5", "SAC"): (1_000_000, 1, dict(learning_starts=10_000)),
    ("HalfCheetah-v5", "TD3"): (1_000_000, 1, dict(
        learning_starts=10_000, learning_rate=1e-3, batch_size=256, policy_kwargs=widths(400, 300),
        action_noise=NormalActionNoise(np.zeros(6), np.full(6, 0.1)))),
}  # fmt: skip


class Judged(BaseCallback):
    def _on_step(self):
        if self.num_timesteps % JOB["every"] < self.training_env.num_envs:
            judge(lambda obs: self.model.predict(obs, deterministic=True)[0])
        return True


library, agent = JOB["library"].split()
kind = getattr(importlib.import_module({"SB3": "stable_baselines3", "SBX": "sbx"}[library]), agent)
budget, count, settings = ZOO[JOB["env"], agent]
model = kind("MlpPolicy", make_vec_env(JOB["env"], count, JOB["seed"]), seed=JOB["seed"], **settings)
while True:  # until the judge ends the process
    model.learn(budget, Judged(), reset_num_timesteps=False)
