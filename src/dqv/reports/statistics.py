"""Statistics for few runs (Agarwal et al. 2021).

`Scores` has an array for each environment, whose last axis runs over seeds. A bootstrap puts its
resamples on an axis before that, so every statistic here works on both.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

Scores = Sequence[np.ndarray]
RESAMPLES = 2_000
ENOUGH_SEEDS = 5


def iqm(scores: Scores) -> np.ndarray:
    """The mean of the middle half of all runs."""
    pooled = np.sort(np.concatenate(scores, axis=-1), axis=-1)
    cut = pooled.shape[-1] // 4
    return pooled[..., cut : pooled.shape[-1] - cut].mean(axis=-1)


def mean(scores: Scores) -> np.ndarray:
    return np.mean([x.mean(axis=-1) for x in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    """The median over environments of the mean over seeds."""
    return np.median([x.mean(axis=-1) for x in scores], axis=0)


def probability_of_improvement(first: Scores, second: Scores) -> np.ndarray:
    """That a run of `first` beats one of `second` on a random environment; a tie counts half."""
    signs = [np.sign(x[..., :, None] - y[..., None, :]) for x, y in zip(first, second, strict=True)]
    return 0.5 + np.mean([sign.mean(axis=(-2, -1)) for sign in signs], axis=0) / 2


def performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, with every environment weighted alike."""
    return np.mean([(x[..., None] > thresholds).mean(axis=-2) for x in scores], axis=0)


def with_interval(statistic: Callable[..., np.ndarray], *groups: Scores) -> np.ndarray:
    """The statistic and its 95% interval, from resampling seeds within each environment."""
    rng = np.random.default_rng(0)
    # In batches, as comparing many seeds pairwise takes their square in memory.
    resampled = np.concatenate(
        [
            statistic(
                *([rng.choice(x, (RESAMPLES // 10, len(x))) for x in scores] for scores in groups)
            )
            for _ in range(10)
        ]
    )
    return np.stack([statistic(*groups), *np.percentile(resampled, [2.5, 97.5], axis=0)])


def estimate(statistic: Callable[..., np.ndarray], *groups: Scores) -> list[Any]:
    """The same as cells of a table. One seed shows no spread, so it gets no interval."""
    value, low, high = with_interval(statistic, *groups).tolist()
    has_spread = all(len(x) > 1 for scores in groups for x in scores)
    return [value, low, high] if has_spread else [value, None, None]


def estimate_mean(x: np.ndarray) -> list[Any]:
    """With Student's interval. Over five seeds, a bootstrap's would miss one time in seven."""
    if len(x) < 2:
        return [float(x[0]) if len(x) else None, None, None]
    reach = stats.t.ppf(0.975, len(x) - 1) * x.std(ddof=1) / len(x) ** 0.5
    return (x.mean() + np.array([0, -reach, reach])).tolist()


def p_value(first: Scores, second: Scores) -> float:
    """Of the probability of improvement, if both were the same agent: a stratified rank test."""
    variance = 0.0
    for x, y in zip(first, second, strict=True):
        ranks = stats.rankdata(np.concatenate([x, y]))
        variance += ranks.var(ddof=1) / (len(x) * len(y) * len(ranks))
    shift = abs(probability_of_improvement(first, second) - 0.5) * len(first)
    return float(2 * stats.norm.sf(shift / variance**0.5)) if variance else 1.0


def verdicts(pairs: Sequence[tuple[Scores, Scores]]) -> list[str]:
    """Whether each first is higher, with false discoveries held to 5% over all the pairs."""
    adjusted = stats.false_discovery_control([p_value(*pair) for pair in pairs])
    return [_verdict(*pair, p) for pair, p in zip(pairs, adjusted, strict=True)]


def _verdict(first: Scores, second: Scores, p: float) -> str:
    if min(map(len, [*first, *second])) < ENOUGH_SEEDS:
        return "too few seeds to tell"
    if p > 0.05:
        return "cannot tell"
    return "better" if probability_of_improvement(first, second) > 0.5 else "worse"


def mean_curve(curves: np.ndarray) -> np.ndarray:
    """The mean of curves (seeds, points), and its pointwise 95% bootstrap interval."""
    seeds = len(curves)
    weights = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), 500) / seeds
    return np.stack([curves.mean(axis=0), *np.percentile(weights @ curves, [2.5, 97.5], axis=0)])
