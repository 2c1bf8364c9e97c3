"""What this host and its container's cgroup really give."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def cpu_count() -> int:
    cpus = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cpus = len(os.sched_getaffinity(0))
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder / "cpu.max")
        if not quota:  # Version 1 keeps the quota and its period in two files.
            quota = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        if len(quota) == 2:
            cpus = min(cpus, math.ceil(quota[0] / quota[1]))
    return max(1, cpus)


def gpu_count() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    try:
        listing = subprocess.run(
            ["nvidia-smi", "--list-gpus"], capture_output=True, text=True, timeout=20
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    installed = sum(line.startswith("GPU ") for line in listing.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return installed
    return min(installed, sum(name.strip() not in ("", "-1") for name in visible.split(",")))


def memory_bytes() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def out_of_memory_kills() -> int:
    """How many processes of our cgroup the kernel has killed for memory."""
    for folder in _cgroup_folders("memory"):
        for name in ("memory.events", "memory.oom_control"):
            words = _words(folder / name)
            if "oom_kill" in words:
                return int(words[words.index("oom_kill") + 1])
    return 0


def shared_memory_bytes() -> int:
    return shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0


def readable_size(size_bytes: float) -> str:
    if size_bytes >= 2**30:
        return f"{size_bytes / 2**30:,.1f} GiB"
    return f"{size_bytes / 2**20:,.0f} MiB"


def _cgroup_folders(controller: str) -> list[Path]:
    """Our cgroup and its ancestors, in either cgroup version: a limit may be set on any of them."""
    folders: list[Path] = []
    for entry in _words(_OWN_CGROUPS):
        controllers, _, name = entry.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            own = Path(name.lstrip("/"))
            folders += [root / part for part in (own, *own.parents)]
    return folders


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _numbers(path: Path) -> list[int]:
    """Empty for a missing file and for 'no limit', which is spelled `max` or -1."""
    words = _words(path)
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
