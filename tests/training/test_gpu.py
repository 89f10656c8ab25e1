"""With a real GPU, which JAX would choose by itself. Each test is a new process, since the suite hides the GPU."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HAS_PLUGIN = bool(importlib.metadata.entry_points(group="jax_plugins"))
pytestmark = pytest.mark.skipif(not (HAS_PLUGIN and shutil.which("nvidia-smi")), reason="needs a GPU that JAX can use")

PREAMBLE = """
import jax, numpy as np, upslope
from probes import probe, small, train
gpu = jax.devices("gpu")[0]
"""


def run(program):
    paths = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"PYTHONPATH": paths, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([sys.executable, "-c", PREAMBLE + program], env=variables, check=True)


@pytest.mark.parametrize("kind", ["python", "compiled"])
def test_a_run_puts_nothing_on_the_gpu_unasked(kind, tmp_path):
    run(f"""
env = probe({kind!r})
train(env, small("sac"), stop_at=1000, eval_every=500, out={str(tmp_path)!r})
upslope.evaluate(upslope.resume({str(tmp_path)!r}, env, progress=False).policy, env)
assert gpu.memory_stats()["num_allocs"] == 0, gpu.memory_stats()
""")


@pytest.mark.parametrize("kind", ["python", "compiled"])
@pytest.mark.parametrize("name", ["sac", "ppo", "copdac-q"])
def test_a_run_learns_on_the_gpu_and_continues_on_the_cpu(kind, name, tmp_path):
    run(f"""
env = probe({kind!r}, penalty=1, best=0.5)
begun = train(env, small({name!r}, discount=0.5), stop_at=1900, device="gpu", out={str(tmp_path)!r})
assert gpu.memory_stats()["num_allocs"] > 0
for policy in (begun.policy, upslope.resume({str(tmp_path)!r}, env, progress=False).policy):
    np.testing.assert_allclose(policy([0.0]), 0.5, atol=0.15)
""")
