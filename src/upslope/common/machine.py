"""What this process may use. In a container, or a scheduler's job, that is less than the host has."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    """Within the process's affinity and its container's CPU quota."""
    import joblib  # here, since loading a policy needs only `memory`

    return joblib.cpu_count()


def memory() -> int:
    """In bytes, within the limits of Linux's control groups."""
    limits = [file.read_text().strip() for file in _limit_files() if file.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit != "max")])


def _limit_files() -> Iterator[Path]:
    """A limit may be set on the process's own group, or on any above it."""
    if not OWN_GROUPS.exists():
        return
    for line in OWN_GROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path).relative_to("/")
        for group in (own, *own.parents):
            if not controllers:  # cgroup v2
                yield GROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield GROUPS / "memory" / group / "memory.limit_in_bytes"
