"""Learning on real environments with default settings, and memory over a long run. See `make test-slow`."""

import os
import subprocess
import sys

import numpy as np
import plants
import pytest

import upslope

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_defaults_solve_pendulum_in_awkward_units(scale):
    run = upslope.train(plants.AwkwardPendulum, steps=10_000, env_args={"reward_scale": scale})
    assert upslope.evaluate(run.policy, plants.AwkwardPendulum(scale)).mean / scale > -180


def test_defaults_come_near_the_optimum_of_an_unstable_plant():
    assert plants.cost_ratio(plants.Balancer(), upslope.train(plants.Balancer, steps=25_000).policy, 20) < 1.25


@pytest.mark.parametrize(
    ("env", "agent", "score"), [("HalfCheetah-v5", "td3", 3000), ("LunarLanderContinuous-v3", "sac", 200)]
)
def test_real_environments(env, agent, score):
    assert upslope.evaluate(upslope.train(env, agent, steps=150_000).policy).mean > score


MEASURE = """
import os, resource, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])
import upslope
run = upslope.train(sys.argv[1], upslope.TD3(buffer_size=5000, batch_size=32), steps=100_000, stop_at=20_000)
early = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
upslope.resume(run)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - early) / 1024)
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize("cores", ["1", "2"])
@pytest.mark.parametrize("env", ["Pendulum-v1", "upslope/Pendulum-v1"])
def test_peak_memory_does_not_grow_with_the_length_of_the_run(env, cores):
    megabytes = float(subprocess.check_output([sys.executable, "-c", MEASURE, env, cores]))
    print(f"{env} on {cores}: {megabytes:.1f} MB more")
    assert megabytes < 20


TANKS = """
import gymnasium, jax, numpy as np, upslope

LEVEL, INFLOW = gymnasium.spaces.Box(0, 2, (1,)), gymnasium.spaces.Box(0, 0.3, (1,))

class Compiled(upslope.Env):
    leak: float
    max_episode_steps: int = 20
    observation_space, action_space = property(lambda self: LEVEL), property(lambda self: INFLOW)

    def reset(self, key):
        return jax.random.uniform(key, (1,), maxval=2)

    def step(self, level, inflow, key):
        return (level + inflow - self.leak).clip(0, 2), -abs(level[0] - 1), False

class Python(gymnasium.Env):
    observation_space, action_space = LEVEL, INFLOW

    def __init__(self, leak):
        self.leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.age = self.np_random.uniform(0, 2, 1), 0
        return self.level, {}

    def step(self, inflow):
        self.level, self.age = (self.level + inflow - self.leak).clip(0, 2), self.age + 1
        return self.level, -abs(self.level[0] - 1), False, self.age == 20, {}
"""

MANY_CALLS = """
import sys, psutil, upslope
for call in range(int(sys.argv[1])):
    agent = upslope.DDPG(hidden=(4 + call // 2,), batch_size=8, warmup=32)
    options = {"steps": 100 + call, "env_args": {"leak": 0.1 + call / 1e4}, "eval_every": 64, "progress": False}
    upslope.train("tanks.py:Python" if call % 2 else "tanks.py:Compiled", agent, **options)
    with open("/proc/self/maps") as maps:
        print(psutil.Process().memory_info().rss / 1e6, len(maps.readlines()), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_memory_does_not_grow_with_the_number_of_runs(tmp_path):
    """Every call has a new budget, width and environment field, and so compiles."""
    (tmp_path / "tanks.py").write_text(TANKS)
    lines = subprocess.check_output([sys.executable, "-c", MANY_CALLS, "500"], cwd=tmp_path, text=True).splitlines()
    megabytes, maps = np.loadtxt(lines).T
    print(f"{megabytes.max() - megabytes[19]:.0f} MB more after the first 20 calls; at most {maps.max():.0f} maps")
    assert megabytes.max() - megabytes[19] < 200
    assert maps.max() < 10_000
