"""The lower bounds in pyproject.toml work, beside the newest versions of whatever they depend on."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXTRAS = (
    "atari",
    "gymnax",
    "onnx",
    "tensorboard",
    "tune",
)  # the rest have no bound, or their newest version
# Between them, these use every package.
TESTS = (
    "tests/cli/test_commands.py",
    "tests/envs/test_atari.py",
    "tests/envs/test_gymnax.py",
    "tests/envs/test_vector.py",
    "tests/common/test_machine.py",
    "tests/policy/test_exports.py",
    "tests/policy/test_files.py",
    "tests/studies/test_identity.py",
    "tests/studies/test_plots.py",
    "tests/studies/test_tune.py",
    "tests/tabular/test_sources.py",
    "tests/training/test_folder.py",
)


@pytest.mark.slow
def test_the_oldest_versions_work(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = project["dependencies"] + [one for extra in EXTRAS for one in project["optional-dependencies"][extra]]
    oldest = [requirement.replace(">=", "==") for requirement in needed]
    venv.create(tmp_path, with_pip=True)
    python = tmp_path / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "UPSLOPE_CACHE")}

    def run(*arguments):
        subprocess.run([python, "-m", *arguments], cwd=ROOT, env=variables, check=True)

    run("pip", "install", "--quiet", "--editable", ".", *oldest, "hypothesis", "onnxruntime", "pytest")
    run("pytest", "-q", "-o", f"cache_dir={tmp_path / 'cache'}", *TESTS)
