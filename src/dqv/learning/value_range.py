"""Moves the bins of categorical and histogram values, so that they hold the task's returns."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array
from dqv.networks.layers import Output
from dqv.networks.layouts import Network, map_outputs
from dqv.networks.values import Bins

_MARGIN = 0.15  # on each side of the targets' reach, as a share of it
_LOOSEST = 3.0  # bins may span this many times the reach
_NARROWEST = 1e-3
_FALL_PER_BIN, _DEEPEST_FALL = 2.0, 8.0  # of logits, beyond the former range


def must_move(bins: Bins, reach: Array) -> Array:
    """Each move blurs what was learned. So bins stay unless they are too narrow or loose."""
    lowest, highest = reach
    is_loose = bins.high - bins.low > _LOOSEST * _span(reach)
    return (lowest < bins.low) | (highest > bins.high) | is_loose


def around(bins: Bins, reach: Array) -> Bins:
    middle, half_width = reach.mean(), (0.5 + _MARGIN) * _span(reach)
    return dataclasses.replace(bins, low=middle - half_width, high=middle + half_width)


def reach_of(bins: Any) -> Array:
    """What these bins would be put around. A loaded model's must not be taken for too wide."""
    middle, half_span = (bins.low + bins.high) / 2, (bins.high - bins.low) / (2 + 4 * _MARGIN)
    return jnp.stack([middle - half_span, middle + half_span])


def moved(network: Network, old: Bins, new: Bins) -> Network:
    """The network whose distributions over `new` are about those that it had over `old`."""
    centres = new.centres
    places = jnp.clip((centres - old.low) / old.spacing, 0, old.count - 1)
    shares = jnp.maximum(1 - jnp.abs(places[:, None] - np.arange(old.count)), 0)
    bins_beyond = jnp.abs(centres - jnp.clip(centres, old.low, old.high)) / new.spacing
    fall = jnp.minimum(_FALL_PER_BIN * bins_beyond, _DEEPEST_FALL)

    def interpolated(x: Array) -> Array:
        by_bin = x.reshape(-1, old.count, *x.shape[1:])
        return jnp.einsum("no,vo...->vn...", shares, by_bin).reshape(x.shape)

    def moved_layer(layer: Output) -> Any:
        layer = jax.tree.map(interpolated, layer)
        bias = (layer.bias.reshape(-1, old.count) - fall).ravel()
        return eqx.tree_at(lambda x: x.bias, layer, bias)

    return map_outputs(moved_layer, network)


def _span(reach: Array) -> Array:
    return jnp.maximum(reach[1] - reach[0], _NARROWEST)
