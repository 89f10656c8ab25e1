import functools
import gc
import os
import signal

import jax
import pytest
from hypothesis import settings

from upslope.compiling import programs

# Most tests run a new program briefly, so they gain more from quick compiling than from quick code. Subprocesses too.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"

# Tests call JAX themselves, and their tolerances are the CPU's. training/test_gpu.py has a process of its own.
jax.config.update("jax_platforms", "cpu")

# A silent broadcast of [B] against [B, 1] is the classic way to get a critic subtly wrong.
jax.config.update("jax_numpy_rank_promotion", "raise")

# Tracing a program again costs more than holding it.
programs.MOST_PROGRAMS = 150
gc.set_threshold(100_000)  # as the command line does

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(pytestconfig):
    """The tests and their subprocesses share a cache that is not the user's. `pytest --cache-clear` empties it."""
    os.environ["UPSLOPE_CACHE"] = str(pytestconfig.cache.mkdir("programs"))


@pytest.fixture
def optimised(monkeypatch):
    """For a test that spends its time in compiled code: its programs get the optimisation that users have."""
    from upslope.training.drivers import collector, compiled

    monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"].replace("--xla_backend_optimization_level=0", ""))
    monkeypatch.setattr(collector, "_compiled_update", functools.cache(collector._compiled_update.__wrapped__))
    monkeypatch.setattr(compiled, "_program", functools.cache(compiled._program.__wrapped__))
