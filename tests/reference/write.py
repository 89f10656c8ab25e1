"""Writes the reference files of a new format version. Those of a released version are never written again.

python tests/reference/write.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import scipy.signal

import upslope
from upslope.agents.registry import AGENTS, agent_class
from upslope.storage.files import FORMAT_VERSION

SMALL = {"hidden": (4,), "critic_hidden": (4,), "batch_size": 4, "warmup": 8, "tilings": 2, "tiles": 2}
SMALL |= {"table_size": 64, "longest_episode": 16, "filters": (2,), "epochs": 1, "lookahead": 4}


class Everything(gymnasium.Env):
    """An image, reals and a category in; a real and two choices out."""

    observation_space = gymnasium.spaces.Dict(
        camera=gymnasium.spaces.Box(0, 255, (5, 5), np.uint8),
        rest=gymnasium.spaces.Tuple([gymnasium.spaces.Box(-3, 9, (2,)), gymnasium.spaces.Discrete(3, start=-1)]),
    )
    action_space = gymnasium.spaces.Tuple([gymnasium.spaces.Box(2, 7, (1,)), gymnasium.spaces.MultiDiscrete([2, 3])])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0][0]), False, True, {}


class Camera(Everything):
    action_space = gymnasium.spaces.Discrete(3)

    def step(self, action):
        return super().step([[action]])


def cases():
    for name in AGENTS:
        env = {"dqn": "CartPole-v1", "q-learning": "Taxi-v4", "sarsa": "CliffWalking-v1"}.get(name, "Pendulum-v1")
        yield name, name, "upslope/Pendulum-v1" if name == "apg" else env, {}
    yield "filters", "td3", "Pendulum-v1", {"track": {1: 0}, "memory": 2}
    yield "limited", "ddpg", "Pendulum-v1", {"rate_limit": 0.5, "imitation_steps": 200}
    yield "compiled", "sac", "upslope/Pendulum-v1", {"history": 2}
    yield "network", "copdac-q", "Pendulum-v1", {"approximator": "network"}
    yield "q-critic", "a2c", "CartPole-v1", {"q_critic": True}
    yield "nested", "ppo", Everything, {"history": 2}
    yield "images", "dqn", Camera, {"history": 2, "prioritised": True, "buffer_size": 16}


def answers(policy):
    """What a policy does and predicts, as numbers, on observations that need no random generator."""
    space, found = policy.observation_space, []
    if isinstance(space, gymnasium.spaces.Discrete):
        return [float(answer(np.arange(space.n)) @ np.arange(1, space.n + 1)) for answer in (policy, policy.value)]
    size = gymnasium.spaces.flatdim(space)
    for k in range(4):
        wave = np.abs(np.sin(np.arange(size) * 1.7 + k))
        obs = gymnasium.spaces.unflatten(space, wave)
        if isinstance(obs, dict):
            obs = {"camera": np.uint8(255 * wave[:25].reshape(5, 5)), "rest": (obs["rest"][0], k % 3 - 1)}
        found += gymnasium.spaces.flatten(policy.action_space, policy(obs)).tolist()
        found += (
            [policy.value(obs)]
            if not policy.actuation and policy.origin.agent not in ("apg", "svg", "copdac-b", "sac-b")
            else []
        )
    return found


def write_model(file):
    """Returns what its controller scores on it."""
    power = np.sin(np.arange(600) ** 2)
    log = pd.DataFrame({"power": power, "heat": scipy.signal.lfilter([0, 0.2], [1, -0.8], power), "wanted": 0.5})
    upslope.identify(log, actions="power", track={"heat": "wanted"}, out=file)
    return model_answer(file)


def model_answer(file):
    model = upslope.make(str(file))
    return upslope.simulate(model.controller, model, episodes=1).responses["policy"][0].rewards.sum().item()


if __name__ == "__main__":
    folder, expected = Path(__file__).with_name(f"format-{FORMAT_VERSION}"), {}
    folder.mkdir()
    for case, agent, env, settings in cases():
        known = agent_class(agent)().settings()
        small = {name: value for name, value in SMALL.items() if name in known}
        small |= {"num_envs": 2} if agent == "apg" else {}
        small |= {"horizon": 8} if known.get("horizon", 1) > 1 else {}
        with tempfile.TemporaryDirectory() as out:
            baseline = (lambda obs: -0.2 * obs[2:]) if "imitation_steps" in settings else None
            run = upslope.train(
                env, agent_class(agent), baseline=baseline, settings=small | settings, steps=400, stop_at=43, out=out
            )
            (folder / case).mkdir()
            for file in ("policy.safetensors", "checkpoint.safetensors"):
                shutil.copy(Path(out, file), folder / case)
        expected[case] = answers(run.policy)
    expected["model"] = write_model(folder / "model.safetensors")
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
