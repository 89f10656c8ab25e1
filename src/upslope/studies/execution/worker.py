"""What a worker of the pool does first. It imports little, so that it is soon ready for a Ctrl-C."""

import gc
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from typing import Any


def prepare(lifeline: Any) -> None:
    """`lifeline` is a pipe that the study never writes to. It closes when the study ends, however that happens."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the caller's to answer
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()
    # A run may start processes of its own, and they would not know loky's start method.
    multiprocessing.set_start_method("spawn", force=True)
    gc.set_threshold(100_000)  # importing JAX and tracing make many long-lived objects, which are slow to scan
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share any GPU


def _exit_when_closed(lifeline: Any) -> None:
    multiprocessing.connection.wait([lifeline])
    os._exit(1)
