"""What a network's outputs for one value mean. `learning/fits.py` has the loss of each kind."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.randomness import drawn_once
from dqv.core.types import Array, HostOrDevice, Values
from dqv.networks.levels import midpoints
from dqv.settings import Config

BLUR = 0.75  # the standard deviation of a histogram's Gaussian, in bins
BLUR_REACH = 3 * BLUR


class Representation(eqx.Module):
    @property
    def atoms(self) -> tuple[int, ...]:
        """The shape that an output layer gives to one value."""
        return ()

    @property
    def embedded_levels(self) -> int:
        """How many levels the network takes as an input."""
        return 0

    @property
    def is_distribution(self) -> bool:
        """Whether it is that of the return. The methods after `means` are only for these."""
        return True

    @abc.abstractmethod
    def mean(self, outputs: Array) -> Array: ...

    def means(self, outputs: Values) -> Values:
        q = self.mean(outputs.q)
        if outputs.v is None:
            return Values(q)
        v = self.mean(outputs.v)
        return Values(q, v, q - v[:, None])

    def spread(self, outputs: Array) -> Array:
        """What the mean leaves out, in a form that can be weighted and summed."""
        raise NotImplementedError

    def levels_to_fit(self, key: Array) -> HostOrDevice:
        """Those of the outputs in one update, where the outputs are quantiles."""
        return None

    def quantiles(self, outputs: Array, levels: Array) -> Array:
        """For rising `levels`, which the network was given if it takes any."""
        raise NotImplementedError


class Scalar(Representation):
    @property
    def is_distribution(self) -> bool:
        return False

    def mean(self, outputs: Array) -> Array:
        return outputs

    def means(self, outputs: Values) -> Values:
        return outputs


class Bins(Representation):
    """The logits of evenly spaced values (Bellemare et al. 2017)."""

    low: HostOrDevice
    high: HostOrDevice
    count: int = eqx.field(static=True)
    blurs_the_mean: bool = eqx.field(static=True)  # as a histogram does

    @property
    def atoms(self) -> tuple[int, ...]:
        return (self.count,)

    @property
    def is_distribution(self) -> bool:
        return not self.blurs_the_mean

    @property
    def spacing(self) -> Array:
        return (self.high - self.low) / (self.count - 1)

    @property
    def centres(self) -> Array:
        return self.low + self.spacing * np.arange(self.count, dtype=np.float32)

    def mean(self, outputs: Array) -> Array:
        return (jax.nn.softmax(outputs) * self.centres).sum(axis=-1)

    def spread(self, outputs: Array) -> Array:
        return jax.nn.softmax(outputs)

    def quantiles(self, outputs: Array, levels: Array) -> Array:
        """Each probability lies evenly over its bin."""
        probabilities = jax.nn.softmax(outputs)[..., None, :]
        before = jnp.cumsum(probabilities, axis=-1) - probabilities
        needed = levels[:, None] - before
        bins_passed = jnp.clip(needed / jnp.maximum(probabilities, 1e-30), 0, 1).sum(axis=-1)
        return self.low + self.spacing * (bins_passed - 0.5)


class Quantiles(Representation):
    """The quantiles at fixed levels (Dabney, Rowland et al. 2018)."""

    count: int = eqx.field(static=True)

    @property
    def atoms(self) -> tuple[int, ...]:
        return (self.count,)

    def mean(self, outputs: Array) -> Array:
        return outputs.mean(axis=-1)

    def spread(self, outputs: Array) -> Array:
        return outputs - outputs.mean(axis=-1, keepdims=True)

    def levels_to_fit(self, key: Array) -> HostOrDevice:
        return midpoints(self.count)

    def quantiles(self, outputs: Array, levels: Array) -> Array:
        """Linear between the learned ones, which are sorted in case they cross."""
        rows = jnp.sort(outputs).reshape(-1, self.count)
        between = jax.vmap(lambda row: jnp.interp(levels, midpoints(self.count), row))(rows)
        return between.reshape(*outputs.shape[:-1], -1)


class ImplicitQuantiles(Quantiles):
    """The quantile as a function of its level (Dabney, Ostrovski et al. 2018)."""

    @property
    def atoms(self) -> tuple[int, ...]:
        return ()

    @property
    def embedded_levels(self) -> int:
        return self.count

    def levels_to_fit(self, key: Array) -> Array:
        """One from each equal share of probability, which varies less than free draws do."""
        within_share = drawn_once(jax.random.uniform, key, self.count)
        return (jnp.arange(self.count) + within_share) / self.count

    def quantiles(self, outputs: Array, levels: Array) -> Array:
        return jnp.sort(outputs)


def build_representation(config: Config) -> Representation:
    low, high = (config.v_min, config.v_max) if config.fixes_range else (-1, 1)
    if config.fixes_range and config.values == "histogram":  # room for the Gaussian of either end
        margin = BLUR_REACH * (high - low) / (config.n_atoms - 1 - 2 * BLUR_REACH)
        low, high = low - margin, high + margin
    low, high = np.float32(low), np.float32(high)
    return {
        "scalar": Scalar(),
        "categorical": Bins(low, high, config.n_atoms, blurs_the_mean=False),
        "histogram": Bins(low, high, config.n_atoms, blurs_the_mean=True),
        "quantile": Quantiles(config.n_quantiles),
        "implicit": ImplicitQuantiles(config.n_quantiles),
    }[config.values]
