"""Layers. They take batches, and compute in the dtype of their input."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.backend import on_cpu
from dqv.networks.convolution import convolve
from dqv.types import Array, HostOrDevice

_OUTPUT_GAIN = 0.1  # first estimates near zero bias no early target
_WIDE = 2**15  # weights in a layer, from which the order of a product's operands matters


def _initial(
    shape: tuple[int, ...], rng: np.random.Generator, gain: float = 1.0
) -> tuple[HostOrDevice, HostOrDevice]:
    """Weights and biases as Torch draws them. NumPy does it without waiting for a compiler."""
    bound = gain / math.sqrt(math.prod(shape[:-1]))
    weight, bias = (rng.uniform(-bound, bound, size) for size in (shape, shape[-1]))
    return weight.astype(np.float32), bias.astype(np.float32)


class Conv(eqx.Module):
    """A convolution and a ReLU."""

    weight: Array
    bias: Array
    stride: int = eqx.field(static=True)

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int, rng: np.random.Generator
    ) -> None:
        self.weight, self.bias = _initial((size, size, inputs, outputs), rng)
        self.stride = stride

    def __call__(self, x: Array) -> Array:
        y = convolve(x, self.weight.astype(x.dtype), self.stride)
        return _relu(y + self.bias.astype(x.dtype))


class Hidden(eqx.Module):
    """A fully connected layer, an optional LayerNorm and a ReLU."""

    weight: Array
    bias: Array
    gain: HostOrDevice | None

    def __init__(
        self, inputs: int, outputs: int, layer_norm: bool, rng: np.random.Generator
    ) -> None:
        weight, self.bias = _initial((inputs, outputs), rng)
        self.weight = np.ascontiguousarray(weight.T)  # type: ignore[assignment]
        self.gain = np.ones(outputs, np.float32) if layer_norm else None

    def __call__(self, x: Array) -> Array:
        x, weight = x.reshape(len(x), -1), self.weight.astype(x.dtype)
        y = _wide_product(x, weight) if on_cpu() and weight.size >= _WIDE else x @ weight.T
        if self.gain is not None:
            y = (jax.nn.standardize(y.astype(jnp.float32)) * self.gain).astype(x.dtype)
        return _relu(y + self.bias.astype(x.dtype))


class Output(eqx.Module):
    """A linear layer that gives values, always in float32."""

    weight: Array
    bias: Array

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        self.weight, self.bias = _initial((inputs, outputs), rng, _OUTPUT_GAIN)

    def __call__(self, x: Array) -> Array:
        return x.astype(jnp.float32) @ self.weight + self.bias


@jax.custom_vjp
def _wide_product(x: Array, weight: Array) -> Array:
    """x @ weight.T, in the order that is fastest on a CPU, which repacks the right operand."""
    return lax.optimization_barrier(jnp.einsum("oi,bi->ob", weight, x)).T


def _wide_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, weight = saved
    return gradient @ weight, lax.optimization_barrier(gradient.T) @ x


_wide_product.defvjp(lambda x, weight: (_wide_product(x, weight), (x, weight)), _wide_backward)


@jax.custom_jvp
def _relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# Reading the slope off the output spares the backward pass a saved copy of the input.
_relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))
