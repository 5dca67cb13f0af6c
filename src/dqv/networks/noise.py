"""Noisy layers (Fortunato et al. 2018). Until noise is drawn, a layer uses its mean weights."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.randomness import drawn_once
from dqv.core.types import Array
from dqv.networks.layers import Hidden, Output


def with_noise[T](network: T, key: Array) -> T:
    """With one draw of factorised noise in the weights. Gradients reach its size too."""
    nodes, structure = jax.tree.flatten(network, is_leaf=_is_noisy)
    sizes = [sum(node.weight.shape) for node in nodes if _is_noisy(node)]
    if not sizes:
        return network
    by_layer = iter(jnp.split(drawn_once(_factors, key, sum(sizes)), np.cumsum(sizes)[:-1]))
    return structure.unflatten(
        _perturbed(node, next(by_layer)) if _is_noisy(node) else node for node in nodes
    )


def _factors(key: Array, shape: tuple[int]) -> Array:
    normal = jax.random.normal(key, shape)
    return jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))


def _is_noisy(node: Any) -> bool:
    return isinstance(node, Hidden | Output) and node.sigma is not None


def _perturbed(layer: Any, factors: Array) -> Any:
    by_output, by_input = jnp.split(factors, [len(layer.bias)])
    weight = layer.weight + layer.sigma.weight * jnp.outer(by_output, by_input)
    bias = layer.bias + layer.sigma.bias * by_output
    return eqx.tree_at(lambda x: (x.weight, x.bias), layer, (weight, bias))
