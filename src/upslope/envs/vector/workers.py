"""SeparateEnvs of a slow environment in worker processes, which are spawned and never forked.

Gymnasium's AsyncVectorEnv sends any call but a step to every worker, with all their arguments. Here each gets its own.
"""

import atexit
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

from upslope.envs.adapters.python_env import PythonEnv
from upslope.envs.loading.source import Source
from upslope.envs.vector.base import EpisodeStart, SeparateEnvs
from upslope.errors import EnvError, UpslopeError
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations

SECONDS_TO_CLOSE = 3.0  # then a worker is killed


@contextmanager
def spawning() -> Iterator[None]:
    """New processes do not run the user's script again. What it defines reaches them by value, with cloudpickle."""
    script = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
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


def _worker(pipe: Any, pickled: bytes) -> None:
    """It builds its environment at the first call, so that any failure can be reported."""
    # Ctrl-C and a scheduler's SIGTERM reach every process, but pausing the run needs its workers alive.
    # A handler, unlike SIG_IGN, is not inherited by any simulator that the environment starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    env = None
    with suppress(EOFError, ConnectionError):  # the run was killed
        for method, arguments in iter(pipe.recv, None):
            try:
                if env is None:
                    source, *codecs = pickle.loads(pickled)
                    env = PythonEnv(source.make(), *codecs)
                result = getattr(env, method)(*arguments)
            except Exception as error:
                result = portable(error)
            pipe.send(result)
    if env is not None and hasattr(env.env, "close"):
        env.env.close()


class WorkerVectorEnv(SeparateEnvs):
    def __init__(self, source: Source, count: int, observations: Observations, actions: Actions) -> None:
        super().__init__(count, actions)
        source.require_portable()
        self._observations = observations
        pickled = cloudpickle.dumps((source, observations, actions))
        context = multiprocessing.get_context("spawn")
        self._pipes: list[Any] = []
        processes: list[Any] = []
        self._stop = weakref.finalize(self, _stop, self._pipes, processes)
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_worker, args=(theirs, pickled), name="upslope worker", daemon=True)
            with spawning(), theirs:
                process.start()
            self._pipes.append(ours)
            processes.append(process)
        atexit.register(self._stop)  # before multiprocessing's own exit, which would wait on a SIGTERM for ever

    def reset(self, seeds: dict[int, int | None]) -> list[EpisodeStart]:
        if not self._observations.awaits_reading:
            return super().reset(seeds)
        # Each worker has its own copy of the codec, and all must measure from the first one's reading.
        first, *others = seeds
        self.call("datum", dict.fromkeys(seeds, ()))  # any call makes them build their environments, side by side
        first_start = super().reset({first: seeds[first]})
        (datum,) = self.call("datum", {first: ()})
        self._observations.measure_from(datum)
        self.call("measure_from", dict.fromkeys(others, (datum,)))
        return first_start + super().reset({i: seeds[i] for i in others})

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        try:
            for i, given in arguments.items():
                self._pipes[i].send((method, given))
            results = {i: self._pipes[i].recv() for i in arguments}
        except EOFError, ConnectionError:
            raise UpslopeError("A worker process died: its environment crashed, or it was killed.") from None
        for i, result in results.items():
            if isinstance(result, EnvError):
                result.index = i
            if isinstance(result, Exception):
                raise result
        return list(results.values())

    def close(self, close_member: Callable[[Any], None]) -> None:
        self._stop()


def _stop(pipes: list[Any], processes: list[Any]) -> None:
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    for pipe in pipes:
        with suppress(OSError), pipe:
            pipe.send(None)
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
