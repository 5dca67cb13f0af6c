"""What differs between a CPU and a GPU."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from dqv.core import machine
from dqv.core.types import Array

T = TypeVar("T")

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


def when(condition: Array, change: Callable[[T], T], value: T, costly: bool = False) -> T:
    """`change(value)` if the condition holds, and else `value`, inside compiled code."""
    if on_cpu() or costly:
        # A loop of zero or one turns works in place; `cond` would copy what it leaves alone.
        # Tying the value to the counter keeps XLA from hoisting the work out, to do it every time.
        def turn(index: Array, value: T) -> T:
            _, tied = lax.optimization_barrier((index, value))
            return change(tied)

        return lax.fori_loop(0, condition.astype(jnp.int32), turn, value)
    # A GPU does the work sooner than it can ask the host whether to.
    return jax.tree.map(
        lambda new, old: old if new is old else jnp.where(condition, new, old), change(value), value
    )


def free_memory() -> int:
    """Bytes that arrays on the device can still take. One that does not say counts as the host."""
    usage = None if on_cpu() else jax.devices()[0].memory_stats()
    if not usage or "bytes_limit" not in usage:
        return machine.free_memory()
    return usage["bytes_limit"] - usage["bytes_in_use"]
