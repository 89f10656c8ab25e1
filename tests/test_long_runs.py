"""Learning on real environments with default settings, and memory over a long run. See `make test-slow`."""

import os
import subprocess
import sys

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
