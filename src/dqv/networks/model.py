"""A model: everything that it takes to value an observation."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from dqv import backend
from dqv.networks.heads import Head, build_head
from dqv.networks.layers import Output
from dqv.networks.resolution import seen_layout, shrunk
from dqv.networks.scaling import Scaling
from dqv.networks.torsos import build_torso
from dqv.randomness import Purpose, host_generator
from dqv.settings import Config
from dqv.types import Array, Layout, Values


class Model(eqx.Module):
    head: Head
    scaling: Scaling
    precision: str = eqx.field(static=True)

    def __call__(self, parts: tuple[Array, ...]) -> Values:
        """Values in the user's units, for parts of the shape (batch, stack, ...)."""
        with backend.arithmetic(self.precision):
            values = self.head(self.inputs(parts))
        return jax.tree.map(lambda x: x * self.scaling.value_unit, values)

    def inputs(self, parts: tuple[Array, ...]) -> tuple[Array, ...]:
        scaled = self.scaling.inputs(shrunk(parts, self.scaling.parts))
        dtype = "bfloat16" if self.precision == "bfloat16" else "float32"
        return tuple(x.astype(dtype) for x in scaled)

    @property
    def weight_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.head))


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
    layout = seen_layout(layout, config)
    head = build_head(
        config, layout.num_actions, lambda: build_torso(layout, config, custom_torso, rng), rng
    )
    return Model(head, Scaling.unmeasured(layout, config), config.precision)


def scale_outputs(head: Head, factor: Array | float, others: Array | float = 1.0) -> Head:
    """The head with its output layers multiplied by `factor`, and the rest by `others`."""

    def is_output(node: Any) -> bool:
        return isinstance(node, Output)

    def scale(node: Any) -> Any:
        return jax.tree.map(lambda x: x * factor, node) if is_output(node) else node * others

    return jax.tree.map(scale, head, is_leaf=is_output)
