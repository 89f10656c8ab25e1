"""How programs are compiled and cached. JAX's own settings are left as they were found."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from upslope.parts import pytrees  # noqa: F401
from upslope.parts.arrays import Tree

OPTIONS = {
    # Halves the time to compile. The work is in library matrix products, which it leaves as fast.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,  # where the processor has such vectors
}
# A small network's kernels take less time than handing one to another thread, so XLA is told to keep them in line.
IN_LINE = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
SMALL_NETWORK = 16_000  # weights


def jit(*, small: bool = False, **arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    return functools.partial(jax.jit, compiler_options=OPTIONS | IN_LINE if small else OPTIONS, **arguments)


def weights_in(network: Tree) -> int:
    return sum(map(np.size, jax.tree.leaves(network)))


def with_array_rates(agent: Tree) -> Tree:
    """The agent with its float settings on the device, so that no call converts them again."""
    return jax.device_put(jax.tree.map(np.float32, agent))


class Frozen(eqx.Module):
    """Carries a compiled environment through `jit`: its arrays as arguments, the rest as part of the program."""

    arrays: Tree
    rest: Any = eqx.field(static=True)

    @classmethod
    def of(cls, module: Tree) -> "Frozen":
        arrays, rest = eqx.partition(module, eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        return cls(jax.device_put(arrays), (tuple(leaves), structure))

    def thaw(self) -> Tree:
        leaves, structure = self.rest
        return eqx.combine(self.arrays, structure.unflatten(leaves))


def cache_folder() -> str:
    """Where compiled programs are kept. An empty UPSLOPE_CACHE turns the cache off."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "upslope"
    return os.environ.get("UPSLOPE_CACHE", str(default))


@contextmanager
def disk_cache() -> Iterator[None]:
    """Keep compiled programs between processes, unless the user has set up JAX's cache already."""
    folder = cache_folder()
    if not folder or jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    ours = {
        "jax_compilation_cache_dir": folder,
        "jax_compilation_cache_max_size": 500_000_000,  # this also makes JAX lock the folder while writing
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    found = {name: jax.config.values[name] for name in ours}

    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply(ours)
    try:
        yield
    finally:
        apply(found)
