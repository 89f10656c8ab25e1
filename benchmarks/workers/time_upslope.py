import sys
import tempfile
import time

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv
from timing import JOB, WARMUP, microseconds

import upslope


def own_class():
    class OwnPendulum(PendulumEnv):
        pass

    return gymnasium.wrappers.TimeLimit(OwnPendulum(), 200)


env = own_class if JOB["env"] == "own class" else JOB["env"]
if JOB["agent"] == "copdac-q":
    agent = upslope.COPDACQ(approximator="tiles", tilings=10, tiles=10)
elif JOB["agent"] == "q-learning":
    agent = upslope.QLearning(exploration_steps=0)
elif JOB["agent"] == "ppo":
    agent = upslope.PPO(horizon=2048, batch_size=64, epochs=10, learning_rate=3e-4, hidden=(64, 64))
elif JOB["agent"] == "dqn":
    agent = upslope.DQN(
        hidden=(JOB["hidden"],) * (1 if JOB["env"].startswith("ALE/") else 2), batch_size=JOB["batch"], warmup=WARMUP,
        horizon=JOB["horizon"], updates_per_step=1 / JOB["every"], n_step=1, double=False, dueling=False,
        layer_norm=False, exploration_steps=0, target_period=2_500, learning_rate=1e-4, discount=0.99,
    )  # fmt: skip
else:
    settings = {
        "hidden": (JOB["hidden"],) * 2,
        "batch_size": JOB["batch"],
        "warmup": WARMUP,
        "n_step": 1,
        "discount": 0.99,
    }
    settings |= {"layer_norm": False, "actor_delay": 1, "bins": 0, "novelty": 0} if JOB["agent"] == "sac" else {}
    agent = getattr(upslope, JOB["agent"].upper())(horizon=JOB["horizon"], overlap=JOB["horizon"] > 1, **settings)

if JOB["kind"] == "train":
    # The public call with its run folder, metrics and progress. The peers do not evaluate, so neither does it.
    steps = JOB.get("steps") or (1_280 if JOB["hidden"] > 64 else 9_600 if JOB["horizon"] > 1 else 3_200)
    with tempfile.TemporaryDirectory() as out:
        rows = upslope.train(env, agent, steps=steps, seed=JOB["seed"], out=out, eval_every=0).metrics
    first = next(row for row in rows if row.get("updates", True))
    print((rows[-1]["step"] - first["step"]) / (rows[-1]["seconds"] - first["seconds"]))
else:
    run = upslope.train(env, agent, seed=JOB["seed"], stop_at=WARMUP + JOB["horizon"])
    obs = np.array([1, 0, 0], np.float32)
    sys.stdout.write(str(time.time() if JOB["kind"] == "start" else microseconds(lambda: run.policy(obs))))
