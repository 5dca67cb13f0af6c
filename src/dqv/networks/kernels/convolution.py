"""An unpadded NHWC convolution whose gradient is fast on a CPU.

Inside a compiled loop, XLA's CPU backend runs the stock gradient on a slow general path. Here a
strided convolution becomes a stride-1 one over folded pixels, and its gradients matrix products.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import lax

from dqv.core import device
from dqv.core.types import Array
from dqv.networks.kernels.linear import transposed_product

_MANY_CHANNELS = 16  # with fewer, folding or copying patches beats the convolution kernel


def convolve(images: Array, kernel: Array, stride: int) -> Array:
    """`kernel` is (size, size, in, out), and its size a multiple of `stride`."""
    return (_convolve if device.on_cpu() else stock_convolve)(images, kernel, stride)


def stock_convolve(images: Array, kernel: Array, stride: int) -> Array:
    axes = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        images, kernel, (stride, stride), "VALID", dimension_numbers=axes
    )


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
    return list(itertools.product(range(size), range(size)))


def _patches(images: Array, size: int) -> Array:
    """A row for each output pixel, holding the inputs that it sees."""
    rows, columns = (side - size + 1 for side in images.shape[1:3])
    views = [images[:, i : i + rows, j : j + columns] for i, j in _offsets(size)]
    return jnp.concatenate(views, axis=-1).reshape(-1, size * size * images.shape[-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(images: Array, kernel: Array, stride: int) -> Array:
    size, _, inputs, outputs = kernel.shape
    if size > stride and inputs >= _MANY_CHANNELS:
        return stock_convolve(images, kernel, stride)
    images, kernel, size = _fold(images, stride), _fold_kernel(kernel, stride), size // stride
    if size > 1 and kernel.shape[2] >= _MANY_CHANNELS:
        return stock_convolve(images, kernel, 1)
    batch, height, width, _ = images.shape
    flat = _patches(images, size) @ kernel.reshape(-1, outputs)
    return flat.reshape(batch, height - size + 1, width - size + 1, outputs)


def _forward(images: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(images, kernel, stride), (images, kernel)


def _backward(stride: int, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (images, kernel), unfold = jax.vjp(
        lambda x, k: (_fold(x, stride), _fold_kernel(k, stride)), *saved
    )
    return unfold(
        (_image_gradient(kernel, gradient), _kernel_gradient(images, kernel.shape, gradient))
    )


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
    size, _, inputs, outputs = shape
    if size == 1 or inputs <= outputs:
        by_pixel = gradient.reshape(-1, outputs)
        return transposed_product(by_pixel, _patches(images, size)).T.reshape(shape)
    width, margin = images.shape[2], size - 1
    pixels = images.reshape(-1, inputs)
    padded = jnp.pad(gradient, [(0, 0), (0, margin), (0, margin), (0, 0)]).reshape(-1, outputs)
    reach = margin * (width + 1)
    by_channel = jnp.pad(lax.optimization_barrier(padded).T, [(0, 0), (reach, 0)])
    by_channel = lax.optimization_barrier(by_channel)
    starts = [reach - i * width - j for i, j in _offsets(size)]
    # One long product with a small result would keep a single core busy; these run side by side.
    products = [by_channel[:, start : start + len(pixels)] for start in starts]
    rows = [jnp.concatenate(products[i * size : (i + 1) * size]) @ pixels for i in range(size)]
    return jnp.stack(rows).reshape(size, size, outputs, inputs).swapaxes(2, 3)
