"""What a policy remembers of an episode: its last few frames, and a GRU's state."""

import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array, HostOrDevice, Layout
from dqv.networks.recurrent import memory_width
from dqv.settings import Config

# Parts of the shape (environments, stack, ...), oldest frame first
Stack = tuple[HostOrDevice, ...]


def empty_stack(layout: Layout, num_envs: int, size: int) -> Stack:
    return tuple(np.zeros((num_envs, size, *part.shape), part.dtype) for part in layout.arrays)


def empty_memory(layout: Layout, num_envs: int, config: Config) -> HostOrDevice:
    if not config.has_memory:
        return None
    return np.zeros((num_envs, memory_width(layout, config)), np.float32)


def push(stack: Stack, parts: tuple[Array, ...], begins: Array) -> Stack:
    """Append a frame. Where an episode begins, the frames before it are zeros."""

    def push_one(old: Array, new: Array) -> Array:
        if old.shape[1] == 1:
            return new[:, None]
        forgets = begins.reshape(-1, *[1] * (old.ndim - 1))
        kept = jnp.where(forgets, 0, old[:, 1:]).astype(old.dtype)
        return jnp.concatenate([kept, new[:, None]], axis=1)

    return tuple(map(push_one, stack, parts, strict=True))
