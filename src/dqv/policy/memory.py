"""What a policy remembers of an episode: its last few frames."""

import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array, HostOrDevice, Layout

Stack = tuple[
    HostOrDevice, ...
]  # parts of the shape (environments, stack, ...), oldest frame first


def empty_stack(layout: Layout, num_envs: int, size: int) -> Stack:
    return tuple(np.zeros((num_envs, size, *part.shape), part.dtype) for part in layout.arrays)


def push(stack: Stack, parts: tuple[Array, ...], begins: Array) -> Stack:
    """Append a frame. Where an episode begins, the frames before it are zeros."""

    def push_one(old: Array, new: Array) -> Array:
        if old.shape[1] == 1:
            return new[:, None]
        forgets = begins.reshape(-1, *[1] * (old.ndim - 1))
        kept = jnp.where(forgets, 0, old[:, 1:]).astype(old.dtype)
        return jnp.concatenate([kept, new[:, None]], axis=1)

    return tuple(map(push_one, stack, parts))
