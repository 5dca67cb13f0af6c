"""The five ways in which Q and V share weights. Those that only V uses are under `value`."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.errors import UsageError
from dqv.core.types import Array, Values
from dqv.networks.layers import Hidden, Output
from dqv.networks.levels import LevelEmbedding
from dqv.networks.recurrent import Gru, Memory
from dqv.networks.torsos import Torso
from dqv.networks.values import Representation
from dqv.settings import Config

Parts = tuple[Array, ...]
Features = tuple[Array, ...]  # what Q's stream reads comes first, and what V's reads last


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


class Network(eqx.Module):
    """Maps scaled inputs to values."""

    has_v: ClassVar[bool] = True
    shares_nothing: ClassVar[bool] = False
    q_includes_v: ClassVar[bool] = False  # so that V learns without a target of its own

    def __call__(self, parts: Parts, memory: Array | None = None) -> Values:
        return self.read(self.features(parts, memory))

    @abc.abstractmethod
    def read(self, features: Features) -> Values: ...

    @property
    def torsos(self) -> list[Torso]:
        nodes = jax.tree.leaves(self, is_leaf=lambda node: isinstance(node, Torso))
        return [node for node in nodes if isinstance(node, Torso)]

    @property
    def grus(self) -> list[Gru]:
        return [torso.gru for torso in self.torsos if torso.gru]

    def features(self, parts: Parts, memory: Array | None = None) -> Features:
        if memory is None:
            return self._present_features(parts)
        hidden, action = self.unpacked(memory)
        return tuple(x[0] for x in self.features_along(parts, action[None], hidden))

    def features_along(self, parts: Parts, previous_actions: Array, hidden: Array) -> Features:
        """In the shape (time, batch, features). The parts have those two axes in one."""
        result = []
        for index, (torso, gru) in enumerate(zip(self.torsos, self.grus, strict=True)):
            present = torso(parts)[-1].reshape(*previous_actions.shape[:2], -1)
            remembered = gru(present, previous_actions, hidden[:, index])
            result.append(jnp.concatenate([present, remembered], axis=-1))
        return tuple(result)

    def unpacked(self, memory: Array) -> Memory:
        return Memory.unpacked(memory, len(self.grus), self.grus[0].units)

    def hidden_in(self, features: Features) -> Array:
        return jnp.stack([x[:, -self.grus[0].units :] for x in features], axis=1)

    def _present_features(self, parts: Parts) -> Features:
        return tuple(torso(parts)[-1] for torso in self.torsos)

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

    def read(self, features: Features) -> Values:
        return Values(self.stream(features[0]))


class Separate(Network):
    """Two networks with nothing in common, as in DQV."""

    shares_nothing: ClassVar[bool] = True
    quality: Tower
    value: Tower

    def read(self, features: Features) -> Values:
        return _with_advantage(self.quality.stream(features[0]), self.value.stream(features[-1]))


class Shared(Network):
    """One stream with one more output, for V (HARD-DQV)."""

    torso: Torso
    stream: Stream
    value: Output

    def read(self, features: Features) -> Values:
        hidden = self.stream.hidden_units(features[0])
        return _with_advantage(self.stream.output(hidden), self.value(hidden))


class Branched(Network):
    """V has its own stream, fed by any block. Q is read directly (Dueling-DQV)."""

    torso: Torso
    stream: Stream
    value: Stream
    branch_after: int = eqx.field(static=True)

    def read(self, features: Features) -> Values:
        return _with_advantage(self.stream(features[0]), self.value(features[-1]))

    def _present_features(self, parts: Parts) -> Features:
        after_each_block = self.torso(parts)
        return after_each_block[-1], after_each_block[self.branch_after]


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

    def read(self, features: Features) -> Values:
        (shared,) = features
        if self.rescale_gradient:
            fixed = lax.stop_gradient(shared)
            shared = fixed + (shared - fixed) / math.sqrt(2)
        v, advantage = self.value(shared), self.stream(shared)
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
    features, depth = torso.width, len(torso.blocks)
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
            inputs = features if block == depth else torso.widths[block]
            return Branched(torso, quality, stream(inputs, 1), block)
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
