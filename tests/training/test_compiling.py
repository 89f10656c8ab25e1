"""Compiled programs: how many are kept, when one may be used again, and their cache on disk."""

import gc
import warnings

import jax
import jax.extend
import numpy as np
import pytest
from probes import CompiledProbe, small, train

import upslope
from upslope.compiling import programs

PAY, PRICES = 1.0, np.zeros(3, np.float32)


def live_programs():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


@pytest.fixture
def only_these(monkeypatch):
    """Other tests' programs are neither counted nor dropped."""
    monkeypatch.setattr(programs.Jitted, "everyone", set())
    monkeypatch.setattr(programs.Jitted, "programs", 0)


@pytest.mark.parametrize("bound", ["MOST_PROGRAMS", "MOST_PROGRAMS_AT_ALL"])
def test_our_programs_are_bounded_and_the_users_are_kept(only_these, monkeypatch, bound):
    monkeypatch.setattr(programs, bound, 3)
    traces = []
    users = jax.jit(lambda x: traces.append(x.shape) or -x)
    users(np.ones(1))
    ours, before = programs.jit()(lambda x: -x), live_programs()
    for size in range(12):
        with programs.disk_cache():
            ours(np.ones(size))
    assert live_programs() - before <= 5
    users(np.ones(1))
    assert len(traces) == 1


class Priced(CompiledProbe):
    def step(self, state, action, key):
        return state, PAY + jax.numpy.asarray(PRICES)[state[1]], False


def test_a_changed_global_is_not_scored_by_the_old_program(only_these, monkeypatch):
    env, policy = Priced(), train(CompiledProbe, small(), stop_at=0).policy
    assert upslope.evaluate(policy, env, 1).mean == 5
    before = programs.Jitted.programs
    assert upslope.evaluate(policy, Priced, 1).mean == 5
    assert programs.Jitted.programs == before
    monkeypatch.setitem(globals(), "PAY", 2.0)
    assert upslope.evaluate(policy, env, 1).mean == 10
    monkeypatch.setitem(globals(), "PRICES", PRICES + 1)
    assert upslope.evaluate(policy, env, 1).mean == 15


def run_in_a_fresh_program(size=3):
    with warnings.catch_warnings(record=True, action="always") as caught, programs.disk_cache():
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        assert float(programs.jit()(lambda x: x.sum())(np.ones(size))) == size
    assert not caught


@pytest.mark.parametrize("kept", [0, 100])
def test_a_truncated_entry_on_disk_is_replaced(only_these, monkeypatch, tmp_path, kept):
    monkeypatch.setenv("UPSLOPE_CACHE", str(tmp_path))
    run_in_a_fresh_program()
    [entry] = tmp_path.glob("*-cache")
    run_in_a_fresh_program(4)
    entry.write_bytes(entry.read_bytes()[:kept])
    run_in_a_fresh_program()
    assert entry.stat().st_size > kept
    assert len(list(tmp_path.glob("*-cache"))) == 2


def test_an_entry_whose_writer_was_killed_does_not_block_others(only_these, monkeypatch, tmp_path):
    monkeypatch.setenv("UPSLOPE_CACHE", str(tmp_path))
    (tmp_path / "jit_learn-0-cache").write_bytes(b"half")
    run_in_a_fresh_program()
    assert len(list(tmp_path.glob("*lambda*-cache"))) == 1
