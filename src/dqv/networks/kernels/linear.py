"""A matrix product whose operands are in the order that is fastest on a CPU.

XLA's CPU kernels repack the right operand, and are slow on a transposed left one. The barriers
keep the compiler from undoing the order chosen here.
"""

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

from dqv.core import device
from dqv.core.types import Array

_MANY_WEIGHTS = 2**15
_FEW = 8  # outputs, for which a product is not worth a kernel call


def linear(x: Array, weight: Array) -> Array:
    """x @ weight.T"""
    return _linear(x, weight) if device.on_cpu() else x @ weight.T


def transposed_product(a: Array, b: Array) -> Array:
    """a.T @ b. It copies `a`, so that should be the smaller."""
    return optimization_barrier(optimization_barrier(a.T) @ b)


@jax.custom_vjp
def _linear(x: Array, weight: Array) -> Array:
    if weight.size < _MANY_WEIGHTS:
        return x @ weight.T
    return optimization_barrier(jnp.einsum("oi,bi->ob", weight, x)).T


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, weight = saved
    outputs, inputs = weight.shape
    by_input = (gradient[..., None] * weight).sum(axis=1) if outputs <= _FEW else gradient @ weight
    if inputs <= _FEW:
        return by_input, transposed_product(x, gradient).T
    return by_input, transposed_product(gradient, x)


_linear.defvjp(lambda x, weight: (_linear(x, weight), (x, weight)), _backward)
