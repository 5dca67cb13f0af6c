"""Heads: the five ways in which Q and V share weights. Those only V uses are under `value`."""

import math
from collections.abc import Callable

import equinox as eqx
import numpy as np
from jax import lax

from dqv.errors import UsageError
from dqv.networks.layers import Hidden, Output
from dqv.networks.torsos import Torso
from dqv.settings import Config
from dqv.types import Array, Values

Parts = tuple[Array, ...]


class Stream(eqx.Module):
    """The last hidden layer and an output."""

    hidden: Hidden
    output: Output

    def __call__(self, features: Array) -> Array:
        return self.output(self.hidden(features))


class Single(eqx.Module):
    """One stream that gives Q."""

    torso: Torso
    stream: Stream

    def __call__(self, parts: Parts) -> Values:
        return Values(self.stream(self.torso(parts)[-1]))


class Separate(eqx.Module):
    """Two networks with nothing in common, as in DQV."""

    quality: Single
    value: Single

    def __call__(self, parts: Parts) -> Values:
        return _with_advantage(self.quality(parts).q, self.value(parts).q)


class Shared(eqx.Module):
    """One stream with one more output, for V (HARD-DQV)."""

    torso: Torso
    stream: Stream
    value: Output

    def __call__(self, parts: Parts) -> Values:
        hidden = self.stream.hidden(self.torso(parts)[-1])
        return _with_advantage(self.stream.output(hidden), self.value(hidden))


class Branched(eqx.Module):
    """V has its own stream, fed by any block. Q is read directly (Dueling-DQV)."""

    torso: Torso
    stream: Stream
    value: Stream
    branch_after: int = eqx.field(static=True)

    def __call__(self, parts: Parts) -> Values:
        features = self.torso(parts)
        return _with_advantage(self.stream(features[-1]), self.value(features[self.branch_after]))


class Dueling(eqx.Module):
    """Q is the sum of a value stream and an advantage stream (Wang et al. 2016)."""

    torso: Torso
    stream: Stream
    value: Stream
    aggregation: str = eqx.field(static=True)
    rescale_gradient: bool = eqx.field(static=True)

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


Head = Single | Separate | Shared | Branched | Dueling


def _with_advantage(q: Array, v: Array) -> Values:
    return Values(q, v[:, 0], q - v)


def build_head(
    config: Config, num_actions: int, new_torso: Callable[[], Torso], rng: np.random.Generator
) -> Head:
    width = config.hidden_sizes[-1]

    def stream(inputs: int, outputs: int) -> Stream:
        return Stream(Hidden(inputs, width, config.layer_norm, rng), Output(width, outputs, rng))

    torso = new_torso()
    features, depth = torso.widths[-1], len(torso.blocks)
    quality = stream(features, num_actions)
    match config.network:
        case "single":
            return Single(torso, quality)
        case "separate":
            return Separate(Single(torso, quality), Single(new_torso(), stream(features, 1)))
        case "shared":
            return Shared(torso, quality, Output(width, 1, rng))
        case "branched":
            block = config.branch_after or depth
            if block > depth:
                raise UsageError(
                    f"branch_after is {block}, but this torso has {depth} block(s) before its last "
                    f"hidden layer. Use at most {depth}, or add layers with hidden_sizes."
                )
            return Branched(torso, quality, stream(torso.widths[block], 1), block)
        case _:
            value = stream(features, 1)
            return Dueling(torso, quality, value, config.aggregation, config.rescale_gradient)
