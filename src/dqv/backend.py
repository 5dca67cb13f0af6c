"""The device that JAX runs on: its set-up, cores and memory."""

import functools
import os
from pathlib import Path

import jax
import platformdirs
import psutil

_SMALL_UPDATE = 2**24  # roughly, multiplications in a forward pass


@functools.cache
def prepare() -> None:
    """Set JAX up before its first use. A user's own cache and memory settings stay."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # runs can share a card
    # Handing each call to another thread takes longer than acting does.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("dqv"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(update_size: int) -> dict[str, str | bool]:
    """On a CPU, a small update's operations end sooner than threads can share them out."""
    if not on_cpu() or update_size > _SMALL_UPDATE:
        return {}
    return {
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_multi_thread_eigen": usable_cores() > 2,  # two gain less than they lose
    }


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """Bytes that arrays on the device can still take."""
    if on_cpu():
        return min([psutil.virtual_memory().available, *_control_group_headroom()])
    stats = jax.devices()[0].memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"]


def _control_group_headroom() -> list[int]:
    """Containers and Slurm jobs are killed at limits that the machine's total does not show."""
    membership = Path("/proc/self/cgroup")
    if not membership.exists():
        return []
    group = Path(membership.read_text().strip().rpartition(":")[2].lstrip("/"))
    files = [Path("/sys/fs/cgroup", level, "memory.max") for level in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    in_use = psutil.Process().memory_info().rss
    return [int(limit) - in_use for limit in limits if limit.isdigit()]
