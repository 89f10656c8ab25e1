from contextlib import closing
from types import SimpleNamespace

import pytest

from upslope.common import machine
from upslope.studies import study
from upslope.studies.execution.pool import Pool


@pytest.fixture
def one_batch(monkeypatch):
    """`train_many` makes a batch for each core, and two threads may both compile the same program."""
    monkeypatch.setattr(machine, "cores", lambda: 1)


@pytest.fixture(scope="session")
def session_pool():
    with closing(Pool(1)) as pool:
        yield pool


@pytest.fixture
def shared_worker(session_pool, monkeypatch):
    """Studies share one worker, since each new one takes seconds to import JAX and to load its programs."""
    kept_open = SimpleNamespace(cores=1, run=session_pool.run, close=lambda: None)
    monkeypatch.setattr(study, "Pool", lambda cores: kept_open)
