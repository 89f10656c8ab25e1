"""Copies of a slow environment in worker processes: Gymnasium's own, spawned and never forked."""

import atexit
import functools
import multiprocessing
import pickle
import signal
import sys
import time
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import gymnasium

from upslope.envs.fleet import Copies
from upslope.envs.host import HostEnv
from upslope.envs.source import Source
from upslope.errors import EnvError, UpslopeError
from upslope.parts.actions import Actions
from upslope.parts.observations import Observations

SECONDS_TO_CLOSE = 3.0  # then a worker is killed


@contextmanager
def spawning() -> Iterator[None]:
    """New processes do not run the user's script again. What it defines reaches them by value, with cloudpickle."""
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def portable(error: Exception) -> Exception:
    """An exception that can cross to another process, with its traceback as a note."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, UpslopeError):
        copy.add_note(f"In a worker process:\n{trace}")
    return copy


class Remote(gymnasium.Env[int, int]):
    """What a worker holds. It builds the real environment at the first call, so that any failure can be reported."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, index: int, source: bytes, observations: Observations, actions: Actions) -> None:
        self.index, self.pickled, self.codecs = index, source, (observations, actions)
        self.host: HostEnv | None = None
        if multiprocessing.current_process().name.startswith("Worker<"):
            # Ctrl-C and a scheduler's SIGTERM reach every process, but pausing the run needs its workers alive.
            # A handler, unlike SIG_IGN, is not inherited by any simulator that the environment starts.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: None)

    def serve(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> Any:
        try:
            self.host = self.host or HostEnv(pickle.loads(self.pickled).make(), *self.codecs)
            return getattr(self.host, method)(*arguments[self.index]) if self.index in arguments else None
        except Exception as error:
            return portable(error)

    def close(self) -> None:
        if self.host and hasattr(self.host.env, "close"):
            self.host.env.close()


class Workers(Copies):
    def __init__(self, source: Source, count: int, observations: Observations, actions: Actions) -> None:
        super().__init__(count, actions)
        source.require_portable()
        pickled = cloudpickle.dumps(source)
        makers = [functools.partial(Remote, i, pickled, observations, actions) for i in range(count)]
        with self._watched(), spawning():
            self._vector = gymnasium.vector.AsyncVectorEnv(makers, shared_memory=False, context="spawn")
        self._stop = weakref.finalize(self, _stop, self._vector)
        atexit.register(self._stop)  # before multiprocessing's own exit, which would wait on a SIGTERM for ever

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        with self._watched():
            results = self._vector.call("serve", method, arguments)
        for i, result in enumerate(results):
            if isinstance(result, EnvError):
                result.index = i
            if isinstance(result, Exception):
                raise result
        return [results[i] for i in arguments]

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise UpslopeError("A worker process died: its environment crashed, or it was killed.") from None

    def close(self, close_member: Callable[[Any], None]) -> None:
        self._stop()


def _stop(vector: Any) -> None:
    """Gymnasium's own `close` fails if a worker has died, and waits for ever on one that hangs."""
    vector.closed, deadline = True, time.monotonic() + SECONDS_TO_CLOSE
    for pipe in vector.parent_pipes:
        with suppress(OSError, AttributeError):
            pipe.send(("close", None))
    for process in vector.processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
