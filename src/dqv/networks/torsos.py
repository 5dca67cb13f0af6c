"""Torsos: the blocks between an observation and the last hidden layer."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.errors import UsageError, unknown
from dqv.core.types import Array, Layout, Part
from dqv.networks import impala
from dqv.networks.layers import Conv, Hidden
from dqv.networks.peaks import GridAndPeaks, Peaks
from dqv.networks.recurrent import Gru
from dqv.networks.scaling import codes_of
from dqv.settings import Config


class Layer(NamedTuple):
    channels: int
    size: int
    stride: int
    peak_channels: int = 0  # beside the convolution


CONVOLUTIONS = {
    "mlp": (),
    "minatar": (Layer(16, 3, 1),),
    "small-peaks": (Layer(8, 3, 1, peak_channels=32),),
    "nature": (Layer(32, 8, 4), Layer(64, 4, 2), Layer(64, 3, 1)),
    "patch": (Layer(32, 6, 6), Layer(48, 2, 2)),
    "peaks": (Layer(16, 3, 3), Layer(16, 2, 2, peak_channels=32)),
}
TORSOS = ("auto", *CONVOLUTIONS, "impala")
HALVES_IMAGES = ("peaks",)
_PEAK_SIZE = 4
_CHANGE_GAIN = 2
_BRIGHTEST, _HALF_BRIGHT = 3, 0.3  # of differenced frames; the second is an input
_SMALLEST_PICTURE = 36  # which the Nature torso needs


class Torso(eqx.Module):
    """Maps stacked, scaled parts to the features after each block, the input first."""

    entry: Callable[[tuple[Array, ...]], Array]
    blocks: tuple[Callable[[Array], Array], ...]
    widths: tuple[int, ...] = eqx.field(static=True)  # of those features, flattened
    gru: Gru | None = None  # it reads the last of them

    @property
    def width(self) -> int:
        """Of what a stream gets: the last features, and beside them any memory."""
        return self.widths[-1] + (self.gru.units if self.gru else 0)

    def __call__(self, parts: tuple[Array, ...]) -> list[Array]:
        features = [self.entry(parts)]
        for block in self.blocks:
            features.append(block(features[-1]))
        return features


class Arrange(eqx.Module):
    """Lays one part out for its first layer: an image with channels last, the rest flat."""

    image_axes: tuple[int, int] | None = eqx.field(static=True)
    differenced_frames: int = eqx.field(static=True, default=1)

    def __call__(self, parts: tuple[Array, ...]) -> Array:
        (x,) = parts
        if self.differenced_frames > 1:
            x = _as_differences(x, self.differenced_frames)
        if self.image_axes is None:
            return x.reshape(len(x), -1)
        x = jnp.moveaxis(x, [axis + 2 for axis in self.image_axes], [1, 2])
        # Fused with the next layer's own reordering, this would miss XLA's fast transpose.
        return lax.optimization_barrier(x.reshape(*x.shape[:3], -1))


class Join(eqx.Module):
    """Gives each part a torso of its own, and joins their features."""

    torsos: tuple[Torso, ...]

    def __call__(self, parts: tuple[Array, ...]) -> Array:
        features = [torso((x,))[-1] for torso, x in zip(self.torsos, parts, strict=True)]
        return jnp.concatenate([x.reshape(len(x), -1) for x in features], axis=1)


class UserModule(eqx.Module):
    """A user's module, which takes one observation and returns its features."""

    weights: Any
    structure: Any = eqx.field(static=True)

    def __call__(self, parts: tuple[Array, ...]) -> Array:
        module = eqx.combine(self.weights, self.structure)
        inputs = tuple((x[:, 0] if x.shape[1] == 1 else x).astype(jnp.float32) for x in parts)
        features = jax.vmap(module)(inputs[0] if len(inputs) == 1 else inputs)
        return features.reshape(len(features), -1).astype(parts[0].dtype)


def build_torso(layout: Layout, config: Config, custom: Any, rng: np.random.Generator) -> Torso:
    """The layers that `config.torso` names, or the user's, then all hidden layers but the last."""
    if custom is not None:
        first = _user_torso(custom, layout, config.frame_stack, rng)
    else:
        _check_name(config.torso, layout)
        torsos = tuple(_part_torso(part, config, rng) for part in layout.parts)
        width = sum(torso.widths[-1] for torso in torsos)
        first = torsos[0] if len(torsos) == 1 else Torso(Join(torsos), (), (width,))
    sizes = config.hidden_sizes[:-1]
    if config.values == "implicit" and not (sizes or first.blocks):
        sizes = config.hidden_sizes  # levels multiply the features, which a raw 0 would not show
    pairs = itertools.pairwise((first.widths[-1], *sizes))
    hidden = tuple(Hidden(inputs, outputs, config.layer_norm, rng) for inputs, outputs in pairs)
    widths = first.widths + sizes
    gru = Gru(widths[-1], config.memory_size, layout, rng) if config.has_memory else None
    return Torso(first.entry, first.blocks + hidden, widths, gru)


def are_pictures(parts: Sequence[Part]) -> bool:
    """Whether all images are large enough for strides."""
    sides = [part.shape[axis] for part in parts for axis in part.image_axes or ()]
    return min(sides, default=0) >= _SMALLEST_PICTURE


def _as_differences(x: Array, frames: int) -> Array:
    """Each frame's change from the one before, and then the newest frame. Nothing is lost.

    Stacked frames are nearly alike, so a layer is slow to find the small, faint things that move.
    """
    stacks = x.reshape(len(x), -1, frames, *x.shape[2:])  # a grid has one more for each code
    changes = _CHANGE_GAIN * jnp.diff(stacks, axis=2)
    planes = jnp.concatenate([changes, stacks[:, :, -1:]], axis=2).reshape(x.shape)
    return _BRIGHTEST * planes / (jnp.abs(planes) + _HALF_BRIGHT)


def _check_name(name: str, layout: Layout) -> None:
    if name not in TORSOS:
        hint = f"Choose from: {', '.join(TORSOS)}. In Python, pass your own as torso=..."
        raise unknown("torso", name, TORSOS, hint)
    if name not in ("auto", "mlp") and not any(part.image_axes for part in layout.parts):
        raise UsageError(f"the {name} torso needs images, and there are none here. Use torso mlp.")


def _part_torso(part: Part, config: Config, rng: np.random.Generator) -> Torso:
    inputs = config.frame_stack * (1 + codes_of(part, config)) * math.prod(part.shape)
    differenced_frames = config.frame_stack if config.frame_differences and part.image_axes else 1
    if part.image_axes is None or config.torso == "mlp":
        return Torso(Arrange(None, differenced_frames), (), (inputs,))
    sides = [part.shape[axis] for axis in part.image_axes]
    name, channels = config.torso, inputs // math.prod(sides)
    if name == "auto":
        name = "nature" if are_pictures([part]) else "minatar"
    if name == "impala":
        built = _impala_blocks(channels, sides, config, rng)
    else:
        built = _convolution_blocks(name, channels, sides, config, rng)
    blocks, widths = zip(*built, strict=True)
    return Torso(Arrange(part.image_axes, differenced_frames), blocks, (inputs, *widths))


def _convolution_blocks(
    name: str, channels: int, sides: list[int], config: Config, rng: np.random.Generator
) -> Iterator[tuple[Any, int]]:
    """Each block with the number of its features."""
    whole_image, width = " x ".join(map(str, sides)), config.torso_width
    for layer in CONVOLUTIONS[name]:
        if min(sides) < layer.size:
            raise UsageError(
                f"images that the network sees as {whole_image} are too small for the {name} "
                "torso. Use torso auto."
            )
        block = grid = Conv(
            channels, width * layer.channels, layer.size, layer.stride, config.conv_layer_norm, rng
        )
        peak_features = 0
        if layer.peak_channels:
            peaks = Peaks(channels, width * layer.peak_channels, min(_PEAK_SIZE, *sides), rng)
            block, peak_features = GridAndPeaks(grid, peaks), peaks.width
        channels = width * layer.channels
        sides = [(side - layer.size) // layer.stride + 1 for side in sides]
        yield block, channels * math.prod(sides) + peak_features


def _impala_blocks(
    channels: int, sides: list[int], config: Config, rng: np.random.Generator
) -> Iterator[tuple[Any, int]]:
    for number, narrow in enumerate(impala.CHANNELS, start=1):
        outputs, is_last = config.torso_width * narrow, number == len(impala.CHANNELS)
        grid = config.torso_pool if is_last else 0
        stage = impala.Stage(channels, outputs, is_last, rng, config.conv_layer_norm, grid)
        channels = outputs
        sides = [min(side, grid or side) for side in map(impala.pooled_side, sides)]
        yield stage, channels * math.prod(sides)


def _user_torso(custom: Any, layout: Layout, stack: int, rng: np.random.Generator) -> Torso:
    stack_axis = (stack,) if stack > 1 else ()
    shapes = tuple(stack_axis + part.shape for part in layout.parts)
    shape = shapes[0] if len(shapes) == 1 else shapes
    if not isinstance(custom, eqx.Module):
        custom = custom(shape, key=jax.random.key(rng.integers(2**31)))
    entry = UserModule(*eqx.partition(custom, eqx.is_inexact_array))
    sample = tuple(np.zeros((1, stack, *part.shape), np.float32) for part in layout.parts)
    try:
        width = eqx.filter_eval_shape(entry, sample).shape[1]
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"the torso must map one observation of shape {shape} to an array, but: {error}"
        ) from error
    return Torso(entry, (), (width,))
