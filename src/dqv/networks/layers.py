"""Layers. They take batches, and compute in the dtype of their input."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array, HostOrDevice
from dqv.networks.kernels.convolution import convolve
from dqv.networks.kernels.linear import linear
from dqv.networks.kernels.standardize import standardize

_OUTPUT_GAIN = 0.1  # first estimates near zero bias no early target


def initial_weights(
    shape: tuple[int, ...], fan_in: int, outputs: int, rng: np.random.Generator, gain: float = 1.0
) -> tuple[HostOrDevice, HostOrDevice]:
    """Weights and biases as Torch draws them. NumPy does it without waiting for a compiler."""
    bound = gain / math.sqrt(fan_in)
    weight, bias = (rng.uniform(-bound, bound, size) for size in (shape, outputs))
    return np.asarray(weight, np.float32), np.asarray(bias, np.float32)


def initial_kernel(
    inputs: int, outputs: int, size: int, rng: np.random.Generator
) -> tuple[HostOrDevice, HostOrDevice]:
    return initial_weights((size, size, inputs, outputs), size * size * inputs, outputs, rng)


def initial_norm(outputs: int, layer_norm: bool) -> tuple[HostOrDevice, HostOrDevice]:
    """A LayerNorm's gain and shift, or None for both."""
    if not layer_norm:
        return None, None
    return np.ones(outputs, np.float32), np.zeros(outputs, np.float32)


def normalized(x: Array, gain: HostOrDevice, shift: HostOrDevice) -> Array:
    """Over the last axis. It must follow a bias, or it would hide the size of the input."""
    if gain is None:
        return x
    return (standardize(x.astype(jnp.float32)) * gain + shift).astype(x.dtype)


class Sigma(NamedTuple):
    """The learned size of the noise on each weight and bias of a noisy layer."""

    weight: HostOrDevice
    bias: HostOrDevice


def _initial_sigma(inputs: int, outputs: int, size: float) -> Sigma | None:
    if not size:
        return None
    each = np.float32(size / math.sqrt(inputs))
    return Sigma(np.broadcast_to(each, (outputs, inputs)), np.broadcast_to(each, outputs))


class Conv(eqx.Module):
    """A convolution, an optional LayerNorm over its channels, and a ReLU."""

    weight: Array
    bias: Array
    gain: HostOrDevice
    shift: HostOrDevice
    stride: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int,
        layer_norm: bool,
        rng: np.random.Generator,
    ) -> None:
        self.weight, self.bias = initial_kernel(inputs, outputs, size, rng)
        self.gain, self.shift = initial_norm(outputs, layer_norm)
        self.stride = stride

    def __call__(self, x: Array) -> Array:
        y = convolve(x, self.weight.astype(x.dtype), self.stride) + self.bias.astype(x.dtype)
        return relu(normalized(y, self.gain, self.shift))


class Hidden(eqx.Module):
    """A fully connected layer, an optional LayerNorm and a ReLU."""

    weight: Array
    bias: Array
    gain: HostOrDevice
    shift: HostOrDevice
    sigma: Sigma | None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        layer_norm: bool,
        rng: np.random.Generator,
        noise: float = 0.0,
    ) -> None:
        self.weight, self.bias = initial_weights((outputs, inputs), inputs, outputs, rng)
        self.gain, self.shift = initial_norm(outputs, layer_norm)
        self.sigma = _initial_sigma(inputs, outputs, noise)

    def __call__(self, x: Array) -> Array:
        y = linear(x.reshape(len(x), -1), self.weight.astype(x.dtype)) + self.bias.astype(x.dtype)
        return relu(normalized(y, self.gain, self.shift))


class Output(eqx.Module):
    """A linear layer that gives values, always in float32.

    They have the shape (batch, values), with a last axis for those of a distribution: its atoms,
    or the levels on the middle axis of the input.
    """

    weight: Array
    bias: Array
    sigma: Sigma | None
    atoms: tuple[int, ...] = eqx.field(static=True)  # the shape of one value

    def __init__(
        self,
        inputs: int,
        values: int,
        atoms: tuple[int, ...],
        rng: np.random.Generator,
        noise: float = 0.0,
    ) -> None:
        outputs = values * math.prod(atoms)
        self.weight, self.bias = initial_weights(
            (outputs, inputs), inputs, outputs, rng, _OUTPUT_GAIN
        )
        self.sigma, self.atoms = _initial_sigma(inputs, outputs, noise), atoms

    def __call__(self, x: Array) -> Array:
        y = linear(x.reshape(-1, x.shape[-1]).astype(jnp.float32), self.weight) + self.bias
        if x.ndim == 3:
            return y.reshape(*x.shape[:2], -1).swapaxes(1, 2)
        return y.reshape(len(x), -1, *self.atoms)


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# Reading the slope off the output spares the backward pass a saved copy of the input.
relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))
