"""An unpadded NHWC convolution whose gradient is fast on a CPU.

Inside a compiled loop, XLA's CPU backend runs the stock gradient on a slow general path. Here a
strided convolution becomes a stride-1 one over folded pixels, and its gradients matrix products.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import lax

from dqv.backend import on_cpu
from dqv.types import Array

_FEW_INPUTS = 96  # per output pixel; below this, copying patches beats the convolution kernel


def convolve(images: Array, kernel: Array, stride: int) -> Array:
    """`kernel` is (size, size, in, out), and its size a multiple of `stride`."""
    if not on_cpu():
        return stock_convolve(images, kernel, stride)
    if stride > 1:
        images, kernel = _fold(images, stride), _fold_kernel(kernel, stride)
    return _convolve(images, kernel)


def stock_convolve(images: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    return lax.conv_general_dilated(
        images, kernel, (stride, stride), [(padding, padding)] * 2, None, None, _AXES
    )


_AXES = ("NHWC", "HWIO", "NHWC")


def _fold(images: Array, stride: int) -> Array:
    """Move each stride x stride square of pixels into the channels."""
    batch, height, width, _ = images.shape
    rows, columns = height // stride, width // stride
    squares = images[:, : rows * stride, : columns * stride].reshape(
        batch, rows, stride, columns, -1
    )
    return squares.swapaxes(2, 3).reshape(batch, rows, columns, -1)


def _fold_kernel(kernel: Array, stride: int) -> Array:
    size, outputs = kernel.shape[0] // stride, kernel.shape[-1]
    squares = kernel.reshape(size, stride, size, -1, outputs)
    return squares.swapaxes(1, 2).reshape(size, size, -1, outputs)


def _offsets(size: int) -> list[tuple[int, int]]:
    return list(itertools.product(range(size), repeat=2))


def _patches(images: Array, size: int) -> Array:
    """A row for each output pixel, holding the inputs that it sees."""
    rows, columns = (side - size + 1 for side in images.shape[1:3])
    views = [images[:, i : i + rows, j : j + columns] for i, j in _offsets(size)]
    return jnp.concatenate(views, axis=-1).reshape(-1, size * size * images.shape[-1])


@jax.custom_vjp
def _convolve(images: Array, kernel: Array) -> Array:
    size, _, inputs, outputs = kernel.shape
    if size > 1 and size * size * inputs > _FEW_INPUTS:
        return stock_convolve(images, kernel)
    batch, height, width, _ = images.shape
    flat = _patches(images, size) @ kernel.reshape(-1, outputs)
    return flat.reshape(batch, height - size + 1, width - size + 1, outputs)


def _forward(images: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(images, kernel), (images, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    images, kernel = saved
    return _image_gradient(kernel, gradient), _kernel_gradient(images, kernel.shape, gradient)


_convolve.defvjp(_forward, _backward)


def _image_gradient(kernel: Array, gradient: Array) -> Array:
    size, _, inputs, outputs = kernel.shape
    by_offset = gradient.reshape(-1, outputs) @ kernel.reshape(-1, outputs).T
    by_offset = by_offset.reshape(*gradient.shape[:3], size, size, inputs)
    shifted = [
        jnp.pad(by_offset[..., i, j, :], [(0, 0), (i, size - 1 - i), (j, size - 1 - j), (0, 0)])
        for i, j in _offsets(size)
    ]
    return functools.reduce(jnp.add, shifted)


def _kernel_gradient(images: Array, shape: tuple[int, ...], gradient: Array) -> Array:
    # One operand has to be copied once per offset: take the one with fewer channels.
    # The barriers keep XLA from folding a transpose into the product, which halves its speed.
    size, _, inputs, outputs = shape
    if size == 1 or inputs <= outputs:
        by_channel = lax.optimization_barrier(gradient.reshape(-1, outputs).T)
        return lax.optimization_barrier(by_channel @ _patches(images, size)).T.reshape(shape)
    width, margin = images.shape[2], size - 1
    pixels = images.reshape(-1, inputs)
    padded = jnp.pad(gradient, [(0, 0), (0, margin), (0, margin), (0, 0)]).reshape(-1, outputs)
    reach = margin * (width + 1)
    by_channel = lax.optimization_barrier(jnp.pad(padded.T, [(0, 0), (reach, 0)]))
    starts = [reach - i * width - j for i, j in _offsets(size)]
    shifted = jnp.concatenate([by_channel[:, start : start + len(pixels)] for start in starts])
    return (shifted @ pixels).reshape(size, size, outputs, inputs).swapaxes(2, 3)
