"""Where observations usually lie, measured so that no outlier counts and any drift is followed."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.types import Array, Part
from dqv.networks.scaling import REACH, FeatureScale, PixelScale, bounded

_SAMPLE_SIZE = 128
_SAMPLE_SPAN = 16_384  # steps that the sample is spread over
_TAIL_MEMORY = 64  # excesses
_GOLDEN_RATIO = np.uint32(0x9E3779B9)  # its multiples fall in step with no episode's length


class FeatureStatistics(NamedTuple):
    """A sample of recent observations, and the size of what lies beyond the usual values.

    An image's pixels count as observations of its channels.
    """

    sample: Array
    sample_remainder: Array
    sampled: Array  # rows ever written
    seen: Array
    log_excess: Array  # its mean
    excesses: Array

    @classmethod
    def empty(cls, part: Part) -> FeatureStatistics:
        axes = part.image_axes or ()
        shape = [1 if axis in axes else size for axis, size in enumerate(part.shape)]
        sample = jnp.full((_SAMPLE_SIZE, *shape), jnp.inf, jnp.float32)  # sorts last
        zero, zeros = jnp.int32(0), jnp.zeros(shape, jnp.float32)
        return cls(sample, jnp.zeros_like(sample), zero, zero, zeros, zeros)

    def observed(
        self, x: Array, remainder: Any, part: Part, scale: FeatureScale
    ) -> FeatureStatistics:
        pixel_axes = tuple(axis + 1 for axis in part.image_axes or ())
        excess = jnp.abs(scale.split(x, remainder)[1])
        return self._with_sample(x, remainder, pixel_axes)._with_excess(excess, pixel_axes)

    def _with_sample(
        self, x: Array, remainder: Any, pixel_axes: tuple[int, ...]
    ) -> FeatureStatistics:
        numbers = (self.seen + np.arange(1, len(x) + 1)).astype(jnp.uint32)
        lots = (numbers * _GOLDEN_RATIO) / 2.0**32
        drawn = lots * jnp.minimum(numbers, _SAMPLE_SPAN) <= _SAMPLE_SIZE
        order = jnp.cumsum(drawn, dtype=jnp.int32)
        drawn &= order <= _SAMPLE_SIZE
        rows = jnp.where(drawn, (self.sampled + order - 1) % _SAMPLE_SIZE, _SAMPLE_SIZE)

        pixel = (self.sampled + order).astype(jnp.uint32) * _GOLDEN_RATIO
        for axis in pixel_axes:
            pixel, place = jnp.divmod(pixel, x.shape[axis])
            x = jnp.take_along_axis(x, place.reshape(-1, *[1] * (x.ndim - 1)), axis)
        return self._replace(
            sample=self.sample.at[rows].set(bounded(x), mode="drop"),
            sample_remainder=self.sample_remainder.at[rows].set(remainder, mode="drop"),
            sampled=self.sampled + drawn.sum(dtype=jnp.int32),
            seen=self.seen + len(x),
        )

    def _with_excess(self, excess: Array, pixel_axes: tuple[int, ...]) -> FeatureStatistics:
        def total(values: Array) -> Array:
            return values.sum((0, *pixel_axes), keepdims=True, dtype=jnp.float32)[0]

        count = total(excess > 0)
        mean_log = total(jnp.log(jnp.where(excess > 0, excess, 1))) / jnp.maximum(count, 1)
        # All of one step's excesses count as one, as environments side by side fail together.
        excesses = jnp.minimum(self.excesses + (count > 0), _TAIL_MEMORY)
        change = jnp.where(count > 0, (mean_log - self.log_excess) / excesses, 0)
        return self._replace(log_excess=self.log_excess + change, excesses=excesses)

    def revised(self, old: FeatureScale, slack: float) -> tuple[FeatureStatistics, FeatureScale]:
        """Any change shifts what the network has learned, so the scale moves only when far off.

        `slack` multiplies how far that is, for a scale that is too wide and for the centre.
        """
        values, remainders = lax.sort((self.sample, self.sample_remainder), 0, False, num_keys=2)
        last_row = jnp.minimum(self.sampled, _SAMPLE_SIZE) - 1
        origin, origin_remainder = values[last_row // 4], remainders[last_row // 4]

        def from_origin(value: Array, remainder: Array) -> Array:
            return (value - origin) + (remainder - origin_remainder)

        def at_row(row: Array) -> Array:
            return from_origin(values[row], remainders[row])

        middle_half = at_row(last_row - last_row // 4)  # the origin is the lower quartile
        nearly_all = at_row(last_row - last_row // 20) - at_row(last_row // 20)
        is_representative = self.seen >= _SAMPLE_SPAN // 4
        may_shrink = is_representative & (nearly_all > 0)
        widest = jnp.where(may_shrink, 3 * slack * nearly_all, jnp.inf)
        scale = jnp.clip(old.scale, middle_half / 1.5, widest)

        was_constant = old.scale == 0
        old_offset = from_origin(old.centre, old.centre_remainder)
        offset = jnp.clip(old_offset, -slack * scale, middle_half + slack * scale)
        offset = jnp.where(is_representative, offset, old_offset)
        offset = jnp.where(was_constant, middle_half / 2, offset)
        moved = offset != old_offset
        centre = jnp.where(moved, origin, old.centre)
        centre_remainder = jnp.where(moved, origin_remainder + offset, old.centre_remainder)

        # Excesses over a first guess say nothing about those over a measured range.
        stale = was_constant & (moved | (scale > 0))
        pixel_axes = tuple(axis for axis, size in enumerate(self.excesses.shape) if size == 1)
        excesses = jnp.where(stale.any(pixel_axes, keepdims=True), 0, self.excesses)
        usual_excess = jnp.where(excesses > 0, jnp.exp(self.log_excess), 0)
        tail = jnp.clip(old.tail, usual_excess / 2, usual_excess * 2)
        tail = jnp.where((excesses > 0) | stale, tail, old.tail)
        new = FeatureScale(centre, centre_remainder, scale, jnp.float32(REACH), tail)
        return self._replace(excesses=excesses), new


class PixelStatistics(NamedTuple):
    seen: Array
    mean: Array
    brightest: Array

    @classmethod
    def empty(cls, part: Part) -> PixelStatistics:
        return cls(jnp.float32(0), jnp.zeros(part.shape, jnp.float32), jnp.float32(0))

    def observed(self, x: Array, remainder: Any, part: Part, scale: PixelScale) -> PixelStatistics:
        seen = self.seen + len(x)
        mean = self.mean + len(x) / seen * (x.mean(axis=0) - self.mean)
        return PixelStatistics(seen, mean, jnp.maximum(self.brightest, x.max()))

    def revised(self, old: PixelScale, slack: float) -> tuple[PixelStatistics, PixelScale]:
        # A loaded model's background is worth more than a few steps' mean.
        is_better = (self.seen >= _SAMPLE_SPAN) | ~old.background.any()
        background = jnp.where(is_better, self.mean, old.background)
        return self, PixelScale(background, jnp.maximum(old.brightest, self.brightest))
