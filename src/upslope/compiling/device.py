"""Where JAX computes: on the CPU unless the user names another device, whichever build of JAX is installed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import jax

from upslope.errors import UpslopeError

CPU = "cpu"

_chosen = ContextVar("device", default=CPU)


def find(name: str) -> Any:
    """The device called `name`: one of JAX's platforms, with an index if it has several, as in `gpu:1`."""
    parts = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(name).lower())
    if not parts:
        raise UpslopeError(f"device must be a name such as cpu, gpu or gpu:1, not {name!r}.")
    platform, index = parts[1], int(parts[2] or 0)
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError as error:
        fix = "Add cpu to JAX_PLATFORMS" if platform == CPU else "Install JAX's build for it, or leave device out"
        raise UpslopeError(f"JAX has no {platform} device here ({error}). {fix}.") from None
    if index >= len(devices):
        raise UpslopeError(f"There is no device {name}: the last is {platform}:{len(devices) - 1}.")
    return devices[index]


@contextmanager
def on(name: str = CPU) -> Iterator[None]:
    """Compute on this device, in full float32. It holds for the calling thread only, so each thread enters it."""
    device = find(name)
    # Accelerators round the inputs of a matrix product unless told not to. A CPU never does.
    precision = nullcontext() if device.platform == CPU else jax.default_matmul_precision("float32")
    token = _chosen.set(name)
    try:
        with jax.default_device(device), precision:
            yield
    finally:
        _chosen.reset(token)


def chosen() -> str:
    """The device of the run under way on this thread; outside a run, the CPU."""
    return _chosen.get()
