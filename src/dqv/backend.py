"""The device that JAX runs on."""

import contextlib

import jax

from dqv import machine

_SMALL_UPDATE = 2**24  # roughly, multiplications in a forward pass


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(update_size: int) -> dict[str, str | bool]:
    """On a CPU, a small update's operations end sooner than threads can share them out."""
    if not on_cpu() or update_size > _SMALL_UPDATE:
        return {}
    return {
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_multi_thread_eigen": machine.usable_cores() > 2,  # two gain less than they lose
    }


def arithmetic(precision: str) -> contextlib.AbstractContextManager:
    """Left to themselves, recent GPUs keep only 10 bits of a float32 in a product."""
    if precision == "float32" and not on_cpu():
        return jax.default_matmul_precision("float32")
    return contextlib.nullcontext()


def free_memory() -> int:
    """Bytes that arrays on the device can still take. One that does not say counts as the host."""
    usage = None if on_cpu() else jax.devices()[0].memory_stats()
    if not usage or "bytes_limit" not in usage:
        return machine.free_memory()
    return usage["bytes_limit"] - usage["bytes_in_use"]
