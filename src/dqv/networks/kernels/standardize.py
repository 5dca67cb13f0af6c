"""LayerNorm's arithmetic, in fewer passes than automatic differentiation would make."""

import jax
import jax.numpy as jnp
from jax import lax

from dqv.core import device
from dqv.core.types import Array

_EPSILON = 1e-5


def standardize(x: Array) -> Array:
    """To a mean of 0 and a variance of 1 along the last axis."""
    return _standardize(x) if device.on_cpu() else jax.nn.standardize(x, epsilon=_EPSILON)


@jax.custom_vjp
def _standardize(x: Array) -> Array:
    return _forward(x)[0]


def _mean(x: Array) -> Array:
    # As a product it joins the arithmetic around it, where a reduction would be a call of its own.
    return x @ jnp.full((x.shape[-1], 1), 1 / x.shape[-1], x.dtype)


def _forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
    mean = _mean(x)
    scale = lax.rsqrt(jnp.maximum(_mean(x * x) - mean * mean, 0) + _EPSILON)
    standard = (x - mean) * scale
    return standard, (standard, scale)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    standard, scale = saved
    return (scale * (gradient - _mean(gradient) - standard * _mean(gradient * standard)),)


_standardize.defvjp(_forward, _backward)
