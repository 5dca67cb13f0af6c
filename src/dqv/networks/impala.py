"""The stages of the Impala torso (Espeholt et al. 2018)."""

import functools
import itertools
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array
from dqv.networks.kernels.convolution import convolve
from dqv.networks.layers import initial_kernel, relu

CHANNELS = 16, 32, 32  # of the stages, at a width of 1
_SIZE = 3  # of every convolution and pooling window


class PaddedConv(eqx.Module):
    """Keeps the image's size, and has no ReLU."""

    weight: Array
    bias: Array

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        self.weight, self.bias = initial_kernel(inputs, outputs, _SIZE, rng)

    def __call__(self, x: Array) -> Array:
        return convolve(_padded(x, 0), self.weight.astype(x.dtype), 1) + self.bias.astype(x.dtype)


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

    def __init__(self, inputs: int, outputs: int, is_last: bool, rng: np.random.Generator) -> None:
        self.conv = PaddedConv(inputs, outputs, rng)
        inner = functools.partial(PaddedConv, outputs, outputs, rng)
        self.residuals = tuple(Residual(inner(), inner()) for _ in range(2))
        self.is_last = is_last

    def __call__(self, x: Array) -> Array:
        x = _max_pooled(self.conv(x))
        for residual in self.residuals:
            x = residual(x)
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


def _padded(x: Array, value: float) -> Array:
    return jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=value)
