"""The stages of the Impala torso (Espeholt et al. 2018)."""

import functools
import itertools
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.types import Array, HostOrDevice
from dqv.networks.kernels.convolution import convolve
from dqv.networks.layers import initial_kernel, initial_norm, normalized, relu

CHANNELS = 16, 32, 32  # of the stages, at a width of 1
_SIZE = 3  # of every convolution and pooling window


class PaddedConv(eqx.Module):
    """Keeps the image's size, and has no ReLU."""

    weight: Array
    bias: Array
    gain: HostOrDevice
    shift: HostOrDevice

    def __init__(
        self, inputs: int, outputs: int, layer_norm: bool, rng: np.random.Generator
    ) -> None:
        self.weight, self.bias = initial_kernel(inputs, outputs, _SIZE, rng)
        self.gain, self.shift = initial_norm(outputs, layer_norm)

    def __call__(self, x: Array) -> Array:
        y = convolve(_padded(x, 0), self.weight.astype(x.dtype), 1) + self.bias.astype(x.dtype)
        return normalized(y, self.gain, self.shift)


class Residual(eqx.Module):
    first: PaddedConv
    second: PaddedConv

    def __call__(self, x: Array) -> Array:
        return x + self.second(relu(self.first(relu(x))))


class Stage(eqx.Module):
    """A convolution, a pooling that halves each side, and two residual blocks."""

    conv: PaddedConv
    residuals: tuple[Residual, ...]
    is_last: bool = eqx.field(static=True)  # which ends in a ReLU
    grid: int = eqx.field(static=True)  # the most rows and columns that it then keeps; 0 is all

    def __init__(
        self,
        inputs: int,
        outputs: int,
        is_last: bool,
        rng: np.random.Generator,
        layer_norm: bool = False,
        grid: int = 0,
    ) -> None:
        self.conv = PaddedConv(inputs, outputs, layer_norm, rng)
        inner = functools.partial(PaddedConv, outputs, outputs, layer_norm, rng)
        self.residuals = tuple(Residual(inner(), inner()) for _ in range(2))
        self.is_last, self.grid = is_last, grid

    def __call__(self, x: Array) -> Array:
        x = _max_pooled(self.conv(x))
        for residual in self.residuals:
            x = residual(x)
        if self.grid:
            x = _pooled_to(x, self.grid)
        return relu(x) if self.is_last else x


def pooled_side(side: int) -> int:
    return math.ceil(side / 2)


def _max_pooled(x: Array) -> Array:
    """By slices, as the gradient of the stock pooling is slow on a CPU."""
    _, height, width, _ = x.shape
    padded = _padded(x, -jnp.inf)
    corners = itertools.product(range(_SIZE), repeat=2)
    shifted = [
        padded[:, row : row + height : 2, column : column + width : 2] for row, column in corners
    ]
    return jnp.stack(shifted).max(axis=0)


def _pooled_to(x: Array, grid: int) -> Array:
    """The maximum in each cell of a grid. Cells overlap where it does not divide a side."""
    for axis in 1, 2:
        side = x.shape[axis]
        cells = min(grid, side)
        spans = [(i * side // cells, math.ceil((i + 1) * side / cells)) for i in range(cells)]
        x = jnp.stack([lax.slice_in_dim(x, *span, axis=axis).max(axis) for span in spans], axis)
    return x


def _padded(x: Array, value: float) -> Array:
    """XLA makes a `pad` of this. jax2onnx cannot convert one for a batch of any size."""
    for axis in 1, 2:
        border = jnp.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), value, x.dtype)
        x = jnp.concatenate([jnp.concatenate([border, x], axis), border], axis)
    return x
