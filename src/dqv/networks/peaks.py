"""A convolution of which only each channel's peak is kept: how high it is, and where.

What is learned of an object in one place then holds in every place. And as one window for each
channel reaches the output, the backward pass costs a small part of a convolution's.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.types import Array
from dqv.networks.kernels.convolution import convolve
from dqv.networks.layers import Conv, initial_kernel

_REACH = 2.0  # of the coordinates, either side of the centre
_GRID_WEIGHT = 0.25  # at full weight, the grid's many features drown the peaks' few


class Peaks(eqx.Module):
    """Gives three features a channel: the peak's height, and that times its row and its column."""

    weight: Array
    bias: Array

    def __init__(self, inputs: int, outputs: int, size: int, rng: np.random.Generator) -> None:
        self.weight, self.bias = initial_kernel(inputs, outputs, size, rng)

    @property
    def width(self) -> int:
        return 3 * len(self.bias)

    def __call__(self, x: Array) -> Array:
        height, *places = _peaks(x, self.weight.astype(x.dtype))
        height = jax.nn.relu(height + self.bias.astype(x.dtype))
        lasts = [side - len(self.weight) for side in x.shape[1:3]]
        coordinates = [
            ((2 * place - last) * (_REACH / max(last, 1))).astype(x.dtype)
            for place, last in zip(places, lasts, strict=True)
        ]
        return jnp.concatenate([height, *(height * c for c in coordinates)], axis=1)


class GridAndPeaks(eqx.Module):
    """A convolution that keeps the picture's layout, beside peaks that hold in any place."""

    grid: Conv
    peaks: Peaks

    def __call__(self, x: Array) -> Array:
        grid = _GRID_WEIGHT * self.grid(x).reshape(len(x), -1)
        return jnp.concatenate([grid, self.peaks(x)], axis=1)


@jax.custom_jvp
def _peaks(images: Array, kernel: Array) -> tuple[Array, Array, Array]:
    """The height, row and column of each channel's first maximum."""
    responses = convolve(images, kernel, 1)
    batch, rows, columns, channels = responses.shape
    responses = responses.reshape(batch, -1, channels)
    height = responses.max(axis=1)
    # On a CPU, this is vectorised and argmax is not.
    countdown = np.arange(rows * columns, dtype=np.float32)[::-1, None]
    left = jnp.where(responses == height[:, None], countdown, 0).max(axis=1)
    place = rows * columns - 1 - left.astype(jnp.int32)
    row = lax.div(place, columns)  # jax2onnx cannot convert `divmod` for a batch of any size
    return height, row, place - row * columns


@_peaks.defjvp
def _peaks_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[tuple, tuple]:
    _, row, column = outputs = _peaks(*primals)
    size, _, inputs, channels = primals[1].shape
    axes = lax.GatherDimensionNumbers((2, 3), (0,), (0, 1, 2))
    image = np.tile(np.arange(len(row)), (channels, 1))
    corners = jnp.stack([image, row.T, column.T * inputs], axis=-1)

    def heights(images: Array, kernel: Array) -> Array:
        lines = images.reshape(*images.shape[:2], -1)
        windows = lax.gather(
            lines, corners, axes, (1, size, size * inputs), mode="promise_in_bounds"
        )
        by_channel = lax.optimization_barrier(kernel.reshape(-1, channels).T)
        return jnp.einsum("cbk,ck->cb", windows.reshape(channels, len(row), -1), by_channel).T

    still = np.zeros(row.shape, jax.dtypes.float0)
    return outputs, (jax.jvp(heights, primals, tangents)[1], still, still)
