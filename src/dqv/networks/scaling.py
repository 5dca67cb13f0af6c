"""Running statistics that bring inputs and rewards to a scale near 1."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.config import Config
from dqv.types import Array, HostOrDevice, Layout, Part

_LIMIT = 10.0  # in standard deviations, for a feature that has hardly varied so far
_IMAGE_RANGE = 4.0


class Moments(NamedTuple):
    mean: HostOrDevice
    spread: HostOrDevice  # a vector's variances; for an image, its largest magnitude


class Scaling(eqx.Module):
    count: HostOrDevice
    moments: tuple[Moments | None, ...]
    reward_count: HostOrDevice
    reward_square: HostOrDevice  # the mean over the rewards that are not zero
    parts: tuple[Part, ...] = eqx.field(static=True)
    normalize_rewards: bool = eqx.field(static=True)

    @classmethod
    def empty(cls, layout: Layout, config: Config) -> "Scaling":
        def moments(part: Part) -> Moments | None:
            binary = part.dtype == "bool" or sum(map(len, part.indicators)) == np.prod(part.shape)
            if binary or not config.normalize_observations:
                return None
            spread = np.ones(() if part.image_axes else part.shape, np.float32)
            return Moments(np.zeros(part.shape, np.float32), spread)

        zero, one = np.float32(0), np.float32(1)
        all_moments = tuple(map(moments, layout.parts))
        return cls(zero, all_moments, zero, one, layout.parts, config.normalize_rewards)

    @property
    def value_unit(self) -> Array | float:
        """The size, in the user's rewards, of 1 at the network's output."""
        return jnp.sqrt(self.reward_square) if self.normalize_rewards else 1.0

    def inputs(self, parts: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(map(_scaled, parts, self.parts, self.moments))

    def updated(self, parts: tuple[Array, ...], rewards: Array) -> "Scaling":
        count = self.count + len(rewards)
        moments = tuple(
            old and _merged(old, x.astype(jnp.float32), part, len(rewards) / count)
            for old, x, part in zip(self.moments, parts, self.parts, strict=True)
        )
        # Zeros are left out, so that one rare prize sets the unit to its own size.
        paid = jnp.count_nonzero(rewards)
        reward_count = self.reward_count + paid
        merged = self.reward_square * self.reward_count + jnp.square(rewards).sum()
        square = jnp.where(paid > 0, merged / reward_count, self.reward_square)
        return Scaling(count, moments, reward_count, square, self.parts, self.normalize_rewards)


def _merged(old: Moments, batch: Array, part: Part, share: Array) -> Moments:
    shift = batch.mean(axis=0) - old.mean
    if part.image_axes:
        spread = jnp.maximum(jnp.where(share < 1, old.spread, 0), jnp.abs(batch).max())
    else:
        spread = (1 - share) * (old.spread + share * shift**2) + share * batch.var(axis=0)
    return Moments(old.mean + share * shift, spread)


def _scaled(x: Array, part: Part, moments: Moments | None) -> Array:
    x = x.astype(jnp.float32)
    if moments is None:
        return x * (1 / 255) if part.image_axes and part.dtype == "uint8" else x
    if part.image_axes:
        return (x - moments.mean) * (_IMAGE_RANGE / jnp.where(moments.spread, moments.spread, 1))
    # The floor keeps the rounding error of a constant feature from being blown up.
    variance = moments.spread + jnp.square(1e-5 * moments.mean) + 1e-30
    standard = jnp.clip((x - moments.mean) * lax.rsqrt(variance), -_LIMIT, _LIMIT)
    if not part.indicators:
        return standard
    is_indicator = np.zeros(part.shape, bool)
    for span in part.indicators:
        is_indicator[span.start : span.stop] = True
    return jnp.where(is_indicator, x, standard)
