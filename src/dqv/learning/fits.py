"""For each representation of values, the loss of a batch of outputs against their targets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.scipy.special import erf, xlogy

from dqv.core.types import Array, ArrayOrNone, HostOrDevice
from dqv.networks.kernels.summation import sum_over
from dqv.networks.values import BLUR, BLUR_REACH, Bins
from dqv.settings import Config

ERROR_LOSSES = {"huber": optax.huber_loss, "squared": optax.l2_loss}

_NOTABLE = 0.25  # of an even share of probability; less need not lie within the range
_ROUNDING = 1e-4  # of the range


class Prediction(NamedTuple):
    outputs: Array  # for one value of each transition
    representation: Any
    levels: HostOrDevice  # where the outputs are quantiles


class Target(NamedTuple):
    mean: ArrayOrNone  # None for a V that the rule does not teach
    spread: ArrayOrNone  # the estimates' spreads, each times its weight in the mean


class Fit(NamedTuple):
    losses: Array
    errors: Array  # for priorities
    reach: ArrayOrNone = None  # the lowest and the highest value that bins had to hold
    clipped_share: ArrayOrNone = None  # of the targets, which lay mostly outside the bins


def scalar(prediction: Prediction, target: Target, config: Config) -> Fit:
    errors = target.mean - prediction.outputs
    return Fit(ERROR_LOSSES[config.loss](errors), errors)


def categorical(prediction: Prediction, target: Target, config: Config) -> Fit:
    """C51 (Bellemare et al. 2017). Priorities are KL divergences, as in Rainbow."""
    bins: Bins = prediction.representation
    discount = target.spread.sum(axis=1, keepdims=True)
    # A rule that subtracts an estimate can leave less than nothing in a bin. The mean stays exact.
    masses = jnp.maximum(target.spread, 0)
    total = masses.sum(axis=1, keepdims=True)
    probabilities = jnp.where(total > 1e-12, masses / total, 1 / bins.count)
    next_mean = (probabilities * bins.centres).sum(axis=1, keepdims=True)
    points = target.mean[:, None] + discount * (bins.centres - next_mean)

    labels = projected(points, probabilities, bins)
    losses = optax.softmax_cross_entropy(prediction.outputs, labels)
    divergences = losses + xlogy(labels, labels).sum(axis=1)

    notable = jnp.where(probabilities > _NOTABLE / bins.count, points, 0)
    is_outside = _is_outside(points, bins, _ROUNDING * (bins.high - bins.low))
    outside = jnp.where(is_outside, probabilities, 0).sum(axis=1)
    return Fit(losses, divergences, _extremes(notable), jnp.mean(outside > 0.5))


def projected(points: Array, probabilities: Array, bins: Bins) -> Array:
    """Each point's probability, shared between the two bins beside it so that the mean stays."""
    places = jnp.clip((points - bins.low) / bins.spacing, 0, bins.count - 1)
    lower = jnp.minimum(places.astype(jnp.int32), bins.count - 2)
    for_upper = probabilities * (places - lower)
    rows = np.arange(len(points))[:, None]
    labels = jnp.zeros_like(probabilities).at[rows, lower].add(probabilities - for_upper)
    return labels.at[rows, lower + 1].add(for_upper)


def histogram(prediction: Prediction, target: Target, config: Config) -> Fit:
    """HL-Gauss (Farebrother et al. 2024). The end bins take the Gaussian's tails."""
    bins: Bins = prediction.representation
    sigma = BLUR * bins.spacing
    inner_edges = bins.centres[1:] - bins.spacing / 2
    below_edge = (1 + erf((inner_edges - target.mean[:, None]) / (sigma * 2**0.5))) / 2
    labels = jnp.diff(below_edge, axis=1, prepend=0.0, append=1.0)
    losses = optax.softmax_cross_entropy(prediction.outputs, labels)
    margin = BLUR_REACH * bins.spacing
    reach = _extremes(target.mean) + margin * jnp.array([-1.0, 1.0])
    # The end bins would hold a mean back before it left them, so half of the margin counts as out.
    clipped = _is_outside(target.mean, bins, -margin / 2)
    return Fit(losses, target.mean - bins.mean(prediction.outputs), reach, jnp.mean(clipped))


def quantile(prediction: Prediction, target: Target, config: Config) -> Fit:
    """Quantile regression (Dabney et al. 2018), summed over the levels."""
    quantiles, levels, kappa = prediction.outputs, prediction.levels, config.quantile_kappa
    fixed = lax.stop_gradient(quantiles)

    def loss_and_pull(sample: Array) -> tuple[Array, Array]:
        errors = sample[:, None] - fixed
        huber_slopes = jnp.clip(errors / kappa, -1, 1) if kappa else jnp.sign(errors)
        pull = jnp.where(errors < 0, 1 - levels, levels) * huber_slopes
        return pull * (errors - huber_slopes * (kappa / 2)), pull

    samples = target.mean + target.spread.T
    loss, pull = sum_over(loss_and_pull, samples)
    # The second term is zero, and has the loss's gradient. So the way back needs no pairs.
    losses = (loss - pull * (quantiles - fixed)).sum(axis=1) / len(samples)
    return Fit(losses, losses / len(levels))


def _is_outside(points: Array, bins: Bins, slack: Array) -> Array:
    return (points < bins.low - slack) | (points > bins.high + slack)


def _extremes(values: Array) -> Array:
    return jnp.stack([values.min(), values.max()])


FITS: dict[str, Callable[[Prediction, Target, Config], Fit]] = {
    "scalar": scalar,
    "categorical": categorical,
    "histogram": histogram,
    "quantile": quantile,
    "implicit": quantile,
}
