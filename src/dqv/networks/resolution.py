"""A torso may see images at a lower resolution. The replay then keeps them at that one."""

import dataclasses

import jax.numpy as jnp
from jax import lax

from dqv.core.types import Array, Layout, Part
from dqv.networks.torsos import HALVES_IMAGES
from dqv.settings import Config


def seen_layout(layout: Layout, config: Config) -> Layout:
    """The shapes that replay and network get."""

    def halved(part: Part) -> Part:
        axes = part.image_axes or ()
        shape = tuple(side // 2 if axis in axes else side for axis, side in enumerate(part.shape))
        return dataclasses.replace(part, shape=shape)

    if config.torso not in HALVES_IMAGES:
        return layout
    return dataclasses.replace(layout, parts=tuple(map(halved, layout.parts)))


def shrunk(arrays: tuple[Array, ...], seen: tuple[Part, ...]) -> tuple[Array, ...]:
    """The arrays, whatever their leading axes, with squares of pixels averaged to fit `seen`."""
    return (*map(_shrunk, arrays, seen, strict=False), *arrays[len(seen) :])


def _shrunk(x: Array, part: Part) -> Array:
    leading = x.ndim - len(part.shape)
    if x.shape[leading:] == part.shape:
        return x
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    total = x if is_float else x.astype(jnp.int32)
    for axis in part.image_axes or ():
        end = 2 * part.shape[axis]
        even, odd = (lax.slice_in_dim(total, first, end, 2, leading + axis) for first in (0, 1))
        total = even + odd
    # Rounding down alone would erase a faint object.
    return total / 4 if is_float else jnp.maximum(lax.div(total, 4), total > 0).astype(x.dtype)
