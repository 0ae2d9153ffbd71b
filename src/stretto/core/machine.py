"""What this process may really use: cores and memory, inside a container too."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")


def usable_cores(root: Path = _ROOT) -> int:
    """Physical cores within the affinity mask and the CPU quota."""
    if hasattr(os, "sched_getaffinity"):
        cpus = root / "sys/devices/system/cpu"
        siblings = {
            _read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)
            for cpu in os.sched_getaffinity(0)
        }
        cores = len(siblings)
    else:
        cores = psutil.cpu_count(logical=False) or 1
    for group in _control_groups(root, "cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        quota = quota or _read(group / "cpu.cfs_quota_us")
        period = period or _read(group / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():
            # Rounded down: spinning threads that overrun a quota are all frozen together.
            cores = min(cores, max(1, math.floor(int(quota) / int(period))))
    return cores


def available_memory(root: Path = _ROOT) -> int:
    """Bytes that can be had without swapping or passing a container's limit."""
    available: int = psutil.virtual_memory().available
    for group in _control_groups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # Cached files count against the limit too, but the kernel gives them up.
            stats = dict(line.split() for line in _read(group / "memory.stat").splitlines())
            available = min(available, int(limit) - int(stats.get("anon", stats.get("rss", 0))))
    return max(available, 0)


def cpu_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group and its ancestors, under either cgroup version."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in group, *group.parents:
                yield root / "sys/fs/cgroup" / controllers / folder


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
