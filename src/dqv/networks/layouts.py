"""The five ways in which Q and V share weights. Those that only V uses are under `value`."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
from jax import lax

from dqv.core.errors import UsageError
from dqv.core.types import Array, Values
from dqv.networks.layers import Hidden, Output
from dqv.networks.levels import LevelEmbedding
from dqv.networks.torsos import Torso
from dqv.networks.values import Representation
from dqv.settings import Config

Parts = tuple[Array, ...]


class Stream(eqx.Module):
    """The last hidden layer and an output."""

    hidden: Hidden
    output: Output
    embedding: LevelEmbedding | None  # for implicit values

    def __call__(self, features: Array) -> Array:
        return self.output(self.hidden_units(features))

    def hidden_units(self, features: Array) -> Array:
        if self.embedding is None:
            return self.hidden(features)
        by_level = self.embedding(features)
        units = self.hidden(by_level.reshape(-1, by_level.shape[-1]))
        return units.reshape(*by_level.shape[:2], -1)


class Tower(eqx.Module):
    """A torso and a stream."""

    torso: Torso
    stream: Stream

    def __call__(self, parts: Parts) -> Array:
        return self.stream(self.torso(parts)[-1])


class Network(eqx.Module):
    """Maps scaled inputs to values."""

    has_v: ClassVar[bool] = True
    shares_nothing: ClassVar[bool] = False
    q_includes_v: ClassVar[bool] = False  # so that V learns without a target of its own

    @abc.abstractmethod
    def __call__(self, parts: Parts) -> Values: ...

    @property
    def best_advantage_is_zero(self) -> bool:
        return False

    def labelled_by_use(self) -> Any:
        """With "v" for each weight that only V uses, and "q" for the others."""
        labels: Any = _labelled(self, "q")
        return (
            dataclasses.replace(labels, value=_labelled(labels.value, "v"))
            if self.has_v
            else labels
        )

    def labelled_by_independence(self) -> Any:
        """The same, but only where V is a network of its own."""
        return self.labelled_by_use() if self.shares_nothing else _labelled(self, "q")


class Single(Network):
    """One stream that gives Q."""

    has_v: ClassVar[bool] = False
    torso: Torso
    stream: Stream

    def __call__(self, parts: Parts) -> Values:
        return Values(self.stream(self.torso(parts)[-1]))


class Separate(Network):
    """Two networks with nothing in common, as in DQV."""

    shares_nothing: ClassVar[bool] = True
    quality: Tower
    value: Tower

    def __call__(self, parts: Parts) -> Values:
        return _with_advantage(self.quality(parts), self.value(parts))


class Shared(Network):
    """One stream with one more output, for V (HARD-DQV)."""

    torso: Torso
    stream: Stream
    value: Output

    def __call__(self, parts: Parts) -> Values:
        hidden = self.stream.hidden_units(self.torso(parts)[-1])
        return _with_advantage(self.stream.output(hidden), self.value(hidden))


class Branched(Network):
    """V has its own stream, fed by any block. Q is read directly (Dueling-DQV)."""

    torso: Torso
    stream: Stream
    value: Stream
    branch_after: int = eqx.field(static=True)

    def __call__(self, parts: Parts) -> Values:
        features = self.torso(parts)
        return _with_advantage(self.stream(features[-1]), self.value(features[self.branch_after]))


class Dueling(Network):
    """Q is the sum of a value stream and an advantage stream (Wang et al. 2016)."""

    q_includes_v: ClassVar[bool] = True
    torso: Torso
    stream: Stream
    value: Stream
    aggregation: str = eqx.field(static=True)
    rescale_gradient: bool = eqx.field(static=True)

    @property
    def best_advantage_is_zero(self) -> bool:
        return self.aggregation == "max"

    def __call__(self, parts: Parts) -> Values:
        features = self.torso(parts)[-1]
        if self.rescale_gradient:
            fixed = lax.stop_gradient(features)
            features = fixed + (features - fixed) / math.sqrt(2)
        v, advantage = self.value(features), self.stream(features)
        if self.aggregation == "mean":
            advantage -= advantage.mean(axis=1, keepdims=True)
        elif self.aggregation == "max":
            advantage -= advantage.max(axis=1, keepdims=True)
        return Values(v + advantage, v[:, 0], advantage)


LAYOUTS: dict[str, type[Network]] = {
    "single": Single,
    "separate": Separate,
    "shared": Shared,
    "branched": Branched,
    "dueling": Dueling,
}


def build_network(
    config: Config,
    num_actions: int,
    representation: Representation,
    new_torso: Callable[[], Torso],
    rng: np.random.Generator,
) -> Network:
    width, atoms = config.hidden_sizes[-1], representation.atoms
    # Noise is for exploring, so only what Q reads gets any.
    q_noise = config.noisy_sigma if config.noisy else 0.0

    def stream(inputs: int, values: int, noise: float = 0.0) -> Stream:
        levels = representation.embedded_levels
        return Stream(
            Hidden(inputs, width, config.layer_norm, rng, noise),
            Output(width, values, atoms, rng, noise),
            LevelEmbedding(inputs, levels, rng) if levels else None,
        )

    torso = new_torso()
    features, depth = torso.widths[-1], len(torso.blocks)
    quality = stream(features, num_actions, q_noise)
    match config.network:
        case "single":
            return Single(torso, quality)
        case "separate":
            return Separate(Tower(torso, quality), Tower(new_torso(), stream(features, 1)))
        case "shared":
            return Shared(torso, quality, Output(width, 1, atoms, rng))
        case "branched":
            block = config.branch_after or depth
            if block > depth:
                raise UsageError(
                    f"branch_after is {block}, but this torso has {depth} block(s) before its last "
                    f"hidden layer. Use at most {depth}, or add layers with hidden_sizes."
                )
            return Branched(torso, quality, stream(torso.widths[block], 1), block)
        case _:
            value = stream(features, 1, q_noise)
            return Dueling(torso, quality, value, config.aggregation, config.rescale_gradient)


def map_outputs(
    change: Callable[[Output], Output], network: Network, others: Array | float = 1.0
) -> Network:
    """With each output layer changed, and all other weights multiplied by `others`."""

    def is_output(node: Any) -> bool:
        return isinstance(node, Output)

    def changed(node: Any) -> Any:
        return change(node) if is_output(node) else node * others

    return jax.tree.map(changed, network, is_leaf=is_output)


def scale_outputs(network: Network, factor: Array | float, others: Array | float = 1.0) -> Network:
    return map_outputs(lambda layer: jax.tree.map(lambda x: x * factor, layer), network, others)


def _with_advantage(q: Array, v: Array) -> Values:
    return Values(q, v[:, 0], q - v)


def _labelled(tree: Any, label: str) -> Any:
    return jax.tree.map(lambda _: label, tree)
