"""A Trainee's learning and saving in a process of their own, so that its loop never waits for them.

A thread would not do: it would hold the interpreter for milliseconds at a time, as it compiles or saves.
"""

import atexit
import copy
import gc
import multiprocessing
import os
import pickle
import queue
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle

from upslope.common.arrays import Tree
from upslope.compiling import device
from upslope.envs.vector.workers import portable, spawning
from upslope.errors import UpslopeError
from upslope.policy.policy import Policy
from upslope.training.drivers import state
from upslope.training.drivers.collector import Collector
from upslope.training.drivers.supervisor import MEASURE_EVERY, Supervisor
from upslope.training.loop import Learner, Opening, Step
from upslope.training.run import Run

DIED = "The process that was learning has died. If the run has a folder, resume that."


class Deputy(Collector):
    """It acts on the latest weights that it has been sent, and learns nothing itself."""

    draws_at_once, learns = 256, False
    _knows_dead_times = True  # it has no model to tell

    def adopt(self, behaviour: Tree) -> None:
        self._behaviour = behaviour

    def _hand_over(self) -> None:
        self._table.discard()


class RemoteLearner:
    """As `Learner`. Steps queue up while it is busy, and none is dropped."""

    device_name = device.CPU  # for acting
    supervisor: Supervisor | None

    def __init__(self, opening: Opening) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_learn, args=(theirs, cloudpickle.dumps(opening)), name="upslope learner", daemon=True
        )
        with spawning(), theirs:
            self._process.start()
        self._outbox, self._answers = queue.SimpleQueue[Any](), queue.SimpleQueue[Any]()
        self._error: Exception | None = None
        self._reached, self.supervisor = False, None
        # A script may end without closing, and the process would then be waited for without end.
        atexit.register(self._leave)
        threading.Thread(target=self._send, daemon=True).start()
        threading.Thread(target=self._receive, daemon=True).start()
        self.plan, self.task, steps, behaviour, notes = self._answer("ready")
        agent, seed = self.plan.agent, self.plan.seed
        blank = state.initial(agent, self.task._replace(steps=agent.horizon), seed)  # so that any buffer is small
        with device.on():
            self.collector = Deputy(agent, self.task, seed, blank, steps)
            self.collector.adopt(behaviour)
            self.collector.choose()  # which compiles the drawing of noise
        self.supervisor = Supervisor(self.task, seed, in_background=True) if self.plan.supervised else None
        if self.supervisor:
            self.supervisor.notes = notes
        self._has_sent_datum, self._asked = False, 0
        gc.freeze()  # a full collection would take tens of milliseconds, over all that JAX has imported

    @property
    def finished(self) -> bool:
        return self._reached or self.collector.steps >= self.plan.steps

    def policy(self) -> Policy:
        self._asked += 1
        self._outbox.put(("policy", self._asked))
        return self._answer(f"policy {self._asked}")

    def keep(self, step: Step, kept: Callable[[], None]) -> None:
        if self._error:
            raise self._error
        if not self._has_sent_datum:
            self._outbox.put(("datum", self.task.observations.datum))
        self._has_sent_datum = True
        self.collector.keep(step.applied, step.action, step.noise_state, step.outcome)
        self._outbox.put(("step", step, self.collector.overruled))
        self.collector.overruled = 0
        if self.supervisor and self.supervisor.notes.steps % MEASURE_EVERY == MEASURE_EVERY // 2:
            self._outbox.put(("notes", copy.deepcopy(self.supervisor.notes)))
        kept()

    def close(self, error: BaseException | None = None) -> Run | None:
        """It waits until every step has been learnt from, and saved."""
        try:
            self._ask_to_close()
            return None if error and error is self._error else self._answer("run")
        finally:
            self._leave()

    def _ask_to_close(self) -> None:
        if self.supervisor:
            self._outbox.put(("notes", self.supervisor.notes))
        self._outbox.put(("close",))

    def _leave(self) -> None:
        gc.unfreeze()
        atexit.unregister(self._leave)
        self._ask_to_close()
        self._outbox.put(None)
        self._process.join()

    def _answer(self, wanted: str) -> Any:
        """Any earlier one is to a question that Ctrl-C cut short."""
        while not (self._error and self._answers.empty()):
            kind, content = self._answers.get()
            if kind == wanted:
                return content
        raise self._error

    def _send(self) -> None:
        with suppress(OSError):  # the other thread reports it
            for message in iter(self._outbox.get, None):
                self._pipe.send(message)

    def _receive(self) -> None:
        while not self._error:
            try:
                kind, content = pickle.loads(self._pipe.recv_bytes())
            except EOFError, OSError:
                kind, content = "error", UpslopeError(DIED)
            if kind == "behaviour":
                behaviour, self._reached = content
                self.collector.adopt(behaviour)
                continue
            if kind == "error":
                self._error = content
            self._answers.put((kind, content))
            if kind == "run":
                return


def _learn(pipe: Any, pickled: bytes) -> None:
    def send(kind: str, content: Any) -> None:
        pipe.send_bytes(cloudpickle.dumps((kind, content)))

    for number in (signal.SIGINT, signal.SIGTERM):  # the loop decides when to stop, and then has this save
        signal.signal(number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)
    try:
        learner = Learner(pickle.loads(pickled))
        with device.on(learner.device_name):
            _serve(learner, pipe.recv, send)
    except Exception as error:
        with suppress(OSError):
            send("error", portable(error))


def _serve(learner: Learner, receive: Callable[[], Any], send: Callable[[str, Any], None]) -> None:
    collector, supervisor = learner.collector, learner.supervisor
    try:
        send(
            "ready",
            (learner.plan, learner.task, collector.steps, collector.behaviour, supervisor and supervisor.notes),
        )
        while (message := receive())[0] != "close":
            match message:
                case "policy", number:
                    send(f"policy {number}", learner.policy())
                case "notes", notes if supervisor:
                    supervisor.notes = notes
                    collector.take_note(supervisor)
                case "datum", datum:
                    learner.task.observations.measure_from(datum)
                case "step", step, overruled if not learner.finished:
                    collector.show(step.is_first, step.frame, step.mask)
                    collector.overruled += overruled
                    learns = collector.about_to_learn
                    collector.witness(step.applied, step.action, step.outcome)
                    learner.trainer.attend()
                    if learns or learner.finished:
                        send("behaviour", (collector.behaviour, learner.finished))
    except EOFError, ConnectionError:  # the loop was killed, but what it sent is still saved
        learner.close()
        return
    except Exception as error:
        learner.close(error)
        raise
    send("run", learner.close())
