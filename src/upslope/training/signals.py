"""Ctrl-C and SIGTERM become a request to pause between chunks, when the state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def pause_requests() -> Iterator[list[int]]:
    """A list that collects the signals received. A second Ctrl-C interrupts at once, in case of a hang."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if received and number == signal.SIGINT:  # tools such as `timeout` send SIGTERM twice
            raise KeyboardInterrupt
        received.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    # Handlers that the user or the environment installed are theirs.
    ours = [
        number
        for number, default in _DEFAULT_HANDLERS.items()
        if on_main_thread and signal.getsignal(number) == default
    ]
    for number in ours:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number in ours:
            if signal.getsignal(number) is note:
                signal.signal(number, _DEFAULT_HANDLERS[number])


@contextmanager
def deferred(needed: bool) -> Iterator[None]:
    """If `needed`, a signal that arrives within takes effect at the end."""
    with pause_requests() if needed else nullcontext(list[int]()) as received:
        yield
    for number in received:
        signal.raise_signal(number)
