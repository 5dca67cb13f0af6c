"""Layers. They take batches, and compute in the dtype of their input."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array, HostOrDevice
from dqv.networks.kernels.convolution import convolve
from dqv.networks.kernels.linear import linear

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


class Conv(eqx.Module):
    """A convolution and a ReLU."""

    weight: Array
    bias: Array
    stride: int = eqx.field(static=True)

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int, rng: np.random.Generator
    ) -> None:
        self.weight, self.bias = initial_kernel(inputs, outputs, size, rng)
        self.stride = stride

    def __call__(self, x: Array) -> Array:
        y = convolve(x, self.weight.astype(x.dtype), self.stride)
        return relu(y + self.bias.astype(x.dtype))


class Hidden(eqx.Module):
    """A fully connected layer, an optional LayerNorm and a ReLU."""

    weight: Array
    bias: Array
    gain: HostOrDevice  # these two are None without the norm
    shift: HostOrDevice

    def __init__(
        self, inputs: int, outputs: int, layer_norm: bool, rng: np.random.Generator
    ) -> None:
        self.weight, self.bias = initial_weights((outputs, inputs), inputs, outputs, rng)
        self.gain = np.ones(outputs, np.float32) if layer_norm else None
        self.shift = np.zeros(outputs, np.float32) if layer_norm else None

    def __call__(self, x: Array) -> Array:
        # The bias comes before the norm, which would otherwise hide the size of the input.
        y = linear(x.reshape(len(x), -1), self.weight.astype(x.dtype)) + self.bias.astype(x.dtype)
        if self.gain is not None:
            y = (jax.nn.standardize(y.astype(jnp.float32)) * self.gain + self.shift).astype(x.dtype)
        return relu(y)


class Output(eqx.Module):
    """A linear layer that gives values, always in float32."""

    weight: Array
    bias: Array

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        self.weight, self.bias = initial_weights(
            (outputs, inputs), inputs, outputs, rng, _OUTPUT_GAIN
        )

    def __call__(self, x: Array) -> Array:
        return linear(x.astype(jnp.float32), self.weight) + self.bias


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# Reading the slope off the output spares the backward pass a saved copy of the input.
relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))
