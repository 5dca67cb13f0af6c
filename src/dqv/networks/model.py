"""A model: everything that it takes to value an observation."""

import functools
from typing import Any

import equinox as eqx
import jax
import numpy as np

from dqv.core import device
from dqv.core.randomness import Purpose, host_generator
from dqv.core.types import Array, Layout, Values
from dqv.networks.actions import Listed, build_actions
from dqv.networks.layouts import Features, Network, build_network
from dqv.networks.levels import at_levels
from dqv.networks.resolution import seen_layout, shrunk
from dqv.networks.scaling import Scaling
from dqv.networks.torsos import build_torso
from dqv.networks.values import Representation, build_representation
from dqv.settings import Config


class Model(eqx.Module):
    network: Network
    scaling: Scaling
    representation: Representation
    actions: Listed = eqx.field(static=True)
    precision: str = eqx.field(static=True)

    def __call__(self, parts: tuple[Array, ...], memory: Array | None = None) -> Values:
        """Mean values in the user's units, for parts of the shape (batch, stack, ...)."""
        return self.values(self.features(parts, memory))

    def features(self, parts: tuple[Array, ...], memory: Array | None = None) -> Features:
        with device.arithmetic(self.precision):
            return self.network.features(self.inputs(parts), memory)

    def values(self, features: Features) -> Values:
        with device.arithmetic(self.precision):
            values = self.representation.means(self.network.read(features))
        return jax.tree.map(lambda x: x * self.scaling.value_unit, values)

    def quantiles(self, features: Features, levels: Any, mask: Array | None = None) -> Array:
        """Of each action's return, in the shape (batch, actions, levels). Levels must rise."""
        with device.arithmetic(self.precision):
            outputs = at_levels(self.network, levels).read(features).q
        greedy = self.actions.greedy(self.actions.legal_only(self.values(features).q, mask))
        outputs = self.actions.whole_values(outputs, greedy)
        return self.representation.quantiles(outputs, levels) * self.scaling.value_unit

    def inputs(self, parts: tuple[Array, ...]) -> tuple[Array, ...]:
        scaled = self.scaling.inputs(shrunk(parts, self.scaling.parts))
        dtype = "bfloat16" if self.precision == "bfloat16" else "float32"
        return tuple(x.astype(dtype) for x in scaled)

    @property
    def weight_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.network))


def build_model(layout: Layout, config: Config, custom_torso: Any = None) -> Model:
    return _built(layout, config, custom_torso, host_generator(config.seed, Purpose.WEIGHTS))


def outline_model(layout: Layout, config: Config, custom_torso: Any = None) -> Model:
    """A model with the right shapes, whose weights are zeros that take no memory."""
    return _built(layout, config, custom_torso, _Zeros())


class _Zeros:
    """Stands in for a generator."""

    def uniform(self, low: float, high: float, size: Any) -> np.ndarray:
        return np.broadcast_to(np.float32(0), size)

    def integers(self, high: int) -> int:
        return 0


def _built(layout: Layout, config: Config, custom_torso: Any, rng: Any) -> Model:
    layout, representation = seen_layout(layout, config), build_representation(config)
    new_torso = functools.partial(build_torso, layout, config, custom_torso, rng)
    actions = build_actions(layout, config)
    network = build_network(config, actions.count, representation, new_torso, rng)
    return Model(
        network, Scaling.unmeasured(layout, config), representation, actions, config.precision
    )
