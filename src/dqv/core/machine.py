"""This process's share of the machine's cores and memory.

Containers and Slurm jobs have limits, in control groups, that the machine's totals do not show.
"""

import contextlib
import math
import os
from collections.abc import Generator, Iterator
from pathlib import Path

import psutil

CORES_VARIABLE = "PJRT_NPROC"  # XLA reads it too
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def usable_cores() -> int:
    limits = [os.process_cpu_count() or 1]
    if (share := os.environ.get(CORES_VARIABLE, "")).isdigit():
        limits.append(int(share))
    for group in _control_groups("cpu"):
        words = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if words and words[0].isdigit():
            quota, period = map(int, words)
            limits.append(math.ceil(quota / period))
    return max(min(limits), 1)


def free_memory() -> int:
    limits = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        words = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if words and words[0].isdigit():
            entries = _words(group / "memory.stat")
            usage = dict(zip(entries[::2], entries[1::2], strict=True))
            # Cached files count towards the limit too, but give way.
            taken = (
                usage.get("anon") or usage.get("total_rss") or psutil.Process().memory_info().rss
            )
            limits.append(int(words[0]) - int(taken))
    return max(min(limits), 0)


def is_short_of_memory_maps() -> bool:
    """Whether half are taken of those that Linux allows a process."""
    limit = _words(_MOST_MAPS)
    return bool(limit) and _MAPS.read_bytes().count(b"\n") > int(limit[0]) // 2


@contextlib.contextmanager
def variable_set(name: str, value: str) -> Generator[None]:
    """For a library that reads an option from the environment alone, as it starts."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in both versions of cgroups."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            root = _GROUPS / controller if controllers else _GROUPS
            yield from (root / level for level in (group, *group.parents))


def _words(file: Path) -> list[str]:
    return file.read_text().split() if os.access(file, os.R_OK) else []
