"""What this process may use of its machine. A container's quota does not show in its core count."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path

# What a core's decoder and worker need at 1080p, with their share of the frames between them.
BYTES_PER_CORE = 450 << 20


def cores(process: Path = Path("/proc/self")) -> int:
    """How many cores to keep busy: those in view, within the limits on CPU time and memory."""
    allowed = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _control_groups(process):
        # Each limit has one name in cgroup v2, and another in v1.
        time = _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if time:
            allowed.append(ceil(time[0] / time[1]))
        if memory := _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes"):
            allowed.append(memory[0] // BYTES_PER_CORE)
    return max(1, min(count or 1 for count in allowed))


def allow_many_files() -> None:
    """Each camera needs a socket or a file, and the usual soft limit is 1,024."""
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _control_groups(process: Path) -> Iterator[Path]:
    """The folders of the process's control groups, and of each group above them."""
    with suppress(OSError):
        lines = (process / "cgroup").read_text().splitlines()
        groups = {names: Path(path) for _, names, path in (line.split(":", 2) for line in lines)}
        for mount in map(str.split, (process / "mountinfo").read_text().splitlines()):
            root, folder, kind, settings = mount[3], Path(mount[4]), mount[-3], mount[-1]
            for names, group in groups.items():
                v1 = kind == "cgroup" and names.split(",")[0] in settings.split(",")
                if (v1 or (kind == "cgroup2" and not names)) and group.is_relative_to(root):
                    below = group.relative_to(root)
                    yield from (folder / each for each in (below, *below.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Empty if there is no such limit: the file is missing, or holds `max` or -1."""
    with suppress(OSError):
        words = [word for name in names for word in (group / name).read_text().split()]
        if all(map(str.isdigit, words)):
            return [*map(int, words)]
    return []
