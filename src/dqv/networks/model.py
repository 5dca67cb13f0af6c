"""A model: everything that it takes to value an observation."""

from typing import Any

import equinox as eqx
import jax

from dqv.config import Config
from dqv.networks.heads import Head, build_head
from dqv.networks.layers import Output
from dqv.networks.resolution import seen_layout, shrunk
from dqv.networks.scaling import Scaling
from dqv.networks.torsos import build_torso
from dqv.randomness import Purpose, host_generator
from dqv.types import Array, Layout, Values


class Model(eqx.Module):
    head: Head
    scaling: Scaling
    precision: str = eqx.field(static=True)

    def __call__(self, parts: tuple[Array, ...]) -> Values:
        """Values in the user's units, for parts of the shape (batch, stack, ...)."""
        return jax.tree.map(lambda x: x * self.scaling.value_unit, self.head(self.inputs(parts)))

    def inputs(self, parts: tuple[Array, ...]) -> tuple[Array, ...]:
        scaled = self.scaling.inputs(shrunk(parts, self.scaling.parts))
        return tuple(x.astype(self.precision) for x in scaled)

    @property
    def weight_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.head))


def build_model(layout: Layout, config: Config, custom_torso: Any = None) -> Model:
    layout = seen_layout(layout, config)
    rng = host_generator(config.seed, Purpose.WEIGHTS)
    head = build_head(
        config, layout.num_actions, lambda: build_torso(layout, config, custom_torso, rng), rng
    )
    return Model(head, Scaling.empty(layout, config), config.precision)


def scale_outputs(head: Head, factor: Array | float) -> Head:
    """The head with all of its outputs multiplied by `factor`."""

    def is_output(node: Any) -> bool:
        return isinstance(node, Output)

    def scale(node: Any) -> Any:
        return jax.tree.map(lambda x: x * factor, node) if is_output(node) else node

    return jax.tree.map(scale, head, is_leaf=is_output)
