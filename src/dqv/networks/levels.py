"""How a quantile's level enters an implicit network (Dabney et al. 2018)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array, HostOrDevice
from dqv.networks.kernels.linear import linear
from dqv.networks.layers import initial_weights, relu

_COSINES = 64
_GAIN = 0.1


def midpoints(count: int) -> np.ndarray:
    """Levels in the middle of equal shares of probability."""
    return (np.arange(count, dtype=np.float32) + 0.5) / count


class LevelEmbedding(eqx.Module):
    """Multiplies features by a learned function of each level. A batch shares its levels."""

    weight: Array
    bias: HostOrDevice
    count: int = eqx.field(static=True)
    levels: HostOrDevice  # None for `count` midpoints; `at_levels` sets others for one call

    def __init__(self, features: int, count: int, rng: np.random.Generator) -> None:
        # Gates that start near 1 let the mean be learned at once. Random ones hide it in noise.
        self.weight, _ = initial_weights((features, _COSINES), _COSINES, features, rng, _GAIN)
        self.bias = np.ones(features, np.float32)
        self.count, self.levels = count, None

    def __call__(self, features: Array) -> Array:
        """Gives the shape (batch, levels, features)."""
        levels = midpoints(self.count) if self.levels is None else self.levels
        frequencies = np.pi * np.arange(1, _COSINES + 1, dtype=np.float32)
        gates = relu(linear(jnp.cos(levels[:, None] * frequencies), self.weight) + self.bias)
        return features.reshape(len(features), 1, -1) * gates.astype(features.dtype)


def at_levels[T](network: T, levels: HostOrDevice) -> T:
    """The network that gives these quantiles. Only an implicit one changes."""

    def is_embedding(node: Any) -> bool:
        return isinstance(node, LevelEmbedding)

    def changed(node: Any) -> Any:
        if not is_embedding(node):
            return node
        return eqx.tree_at(lambda x: x.levels, node, levels, is_leaf=lambda x: x is None)

    return jax.tree.map(changed, network, is_leaf=is_embedding)
