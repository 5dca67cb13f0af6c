"""Statistics for few runs (Agarwal et al. 2021).

`Scores` has an array for each environment, whose last axis runs over seeds. A bootstrap puts its
resamples on an axis before that, so every statistic here works on both.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, signal, stats

Scores = Sequence[np.ndarray]
RESAMPLES = 2_000
ENOUGH_SEEDS = 5
FALSE_DISCOVERY_RATE = 0.05

_COUNTING_BUDGET = 5_000  # all seeds times the fewer seeds, so up to 50 against 50
_NORMAL_REACH = stats.norm.ppf(0.975)
_SHUFFLES = 20_000
_GRID_BUDGET = 2**16  # points from an even result to a clean sweep of all environments


class Comparison(NamedTuple):
    """The probability of improvement, its interval and a verdict, as cells of a table."""

    probability: float
    low: float
    high: float
    verdict: str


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
    signs = (np.sign(x[..., :, None] - y[..., None, :]) for x, y in zip(first, second, strict=True))
    return 0.5 + np.mean([sign.mean(axis=(-2, -1)) for sign in signs], axis=0) / 2


def performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, with every environment weighted alike."""
    return np.mean([(x[..., None] > thresholds).mean(axis=-2) for x in scores], axis=0)


def bootstrap(statistic: Callable[..., np.ndarray], *groups: Scores) -> np.ndarray:
    """The statistic of each resample of the seeds within each environment."""
    rng = np.random.default_rng(0)
    batches = 10  # as comparing many seeds pairwise takes their square in memory

    def resampled(scores: Scores) -> Scores:
        return [rng.choice(x, (RESAMPLES // batches, len(x))) for x in scores]

    return np.concatenate([statistic(*map(resampled, groups)) for _ in range(batches)])


def with_interval(statistic: Callable[..., np.ndarray], *groups: Scores) -> np.ndarray:
    """The statistic and its 95% bootstrap interval."""
    tail = _expanded_tail([len(x) for scores in groups for x in scores])
    low, high = np.quantile(bootstrap(statistic, *groups), [tail, 1 - tail], axis=0)
    return np.stack([statistic(*groups), low, high])


def _expanded_tail(seed_counts: Sequence[int]) -> float:
    """The share of resamples to leave out at each end (Hesterberg's expanded percentiles).

    Resamples of few seeds vary too little, and their spread is itself uncertain. Leaving out the
    plain 2.5% would miss one time in nine on five seeds.
    """
    fewest = min((count for count in seed_counts if count > 1), default=2)
    degrees_of_freedom = max(1, sum(count - 1 for count in seed_counts))
    reach = math.sqrt(fewest / (fewest - 1)) * stats.t.ppf(0.975, degrees_of_freedom)
    return float(stats.norm.sf(reach))


def estimate(statistic: Callable[..., np.ndarray], *groups: Scores) -> list[Any]:
    """The same as cells of a table. One seed shows no spread, so it gets no interval."""
    value, low, high = with_interval(statistic, *groups).tolist()
    has_spread = all(len(x) > 1 for scores in groups for x in scores)
    return [value, low, high] if has_spread else [value, None, None]


def estimate_mean(x: np.ndarray) -> list[Any]:
    """With Student's interval. Over five seeds, a bootstrap's would miss one time in seven."""
    if len(x) < 2:
        return [float(x[0]) if len(x) else None, None, None]
    return mean_curve(x).tolist()


def mean_curve(curves: np.ndarray) -> np.ndarray:
    """The mean of curves (seeds, points), and its pointwise 95% interval, which is Student's."""
    seeds, middle = len(curves), curves.mean(axis=0)
    if seeds < 2:
        return np.stack([middle, middle, middle])
    standard_error = curves.std(axis=0, ddof=1) / math.sqrt(seeds)
    reach = stats.t.ppf(0.975, seeds - 1) * standard_error
    return np.stack([middle, middle - reach, middle + reach])


def comparisons(pairs: Sequence[tuple[Scores, Scores]]) -> list[Comparison]:
    """How each first fares against its second. Pass together all the pairs of one table."""
    rows = []
    for pair, verdict in zip(pairs, verdicts(pairs), strict=True):
        probability = float(probability_of_improvement(*pair))
        rows.append(Comparison(probability, *_probability_interval(probability, *pair), verdict))
    return rows


def _probability_interval(seen: float, first: Scores, second: Scores) -> tuple[float, float]:
    """Newcombe's (2006), over environments. A bootstrap's would have no width at 0 and 1."""
    m, n = (np.array([len(x) for x in scores]) for scores in (first, second))

    def design_factor(p: float) -> float:
        overlap = ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
        return float(np.sum((1 + overlap) / (m * n))) / len(first) ** 2

    half_a_pair = 0.5 / (len(first) * np.min(m * n))  # few seeds give only a few values
    low, _ = _score_interval(max(seen - half_a_pair, 0), design_factor)
    _, high = _score_interval(min(seen + half_a_pair, 1), design_factor)
    return low, high


def profile_with_interval(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The performance profile, and Wilson's 95% interval at each threshold."""
    design_factor = sum(1 / len(x) for x in scores) / len(scores) ** 2
    shares = performance_profile(scores, thresholds)
    return np.array([(x, *_score_interval(x, lambda _: design_factor)) for x in shares]).T


def _score_interval(seen: float, design_factor: Callable[[float], float]) -> tuple[float, float]:
    """The shares p that make `seen` no surprise. Its variance is p (1 - p) times a factor."""

    def surprise(p: float) -> float:
        return abs(seen - p) - _NORMAL_REACH * math.sqrt(p * (1 - p) * design_factor(p))

    inside = min(max(seen, 1e-12), 1 - 1e-12)
    low = optimize.brentq(surprise, 0, inside) if seen > 0 else 0.0
    high = optimize.brentq(surprise, inside, 1) if seen < 1 else 1.0
    return low, high


def verdicts(pairs: Sequence[tuple[Scores, Scores]]) -> list[str]:
    """Whether each first is higher, with false discoveries held to 5% over all the pairs."""
    # A pair that can get no verdict must not count as a discovery, which lowers the others' bar.
    p_values = {
        index: p_value(first, second)
        for index, (first, second) in enumerate(pairs)
        if min(map(len, [*first, *second])) >= ENOUGH_SEEDS
    }
    adjusted = dict(zip(p_values, stats.false_discovery_control([*p_values.values()]), strict=True))
    return [_verdict(*pair, adjusted.get(index)) for index, pair in enumerate(pairs)]


def _verdict(first: Scores, second: Scores, adjusted_p: float | None) -> str:
    if adjusted_p is None:
        return "too few seeds to tell"
    if adjusted_p > FALSE_DISCOVERY_RATE:
        return "cannot tell"
    return "better" if probability_of_improvement(first, second) > 0.5 else "worse"


def p_value(first: Scores, second: Scores) -> float:
    """The chance of a probability of improvement this far from 1/2, if both were the same agent.

    This is the permutation test that deals each environment's runs anew between the two. It is
    exact up to 50 seeds against 50, and beyond that an upper bound from random deals.
    """
    environments = list(zip(first, second, strict=True))
    # Environments weigh alike, so their margins need a common denominator. Where that is too large,
    # the observed margins and those of every deal are rounded alike, and the test stays exact.
    denominator = math.lcm(*(len(x) * len(y) for x, y in environments))
    resolution = min(denominator, _GRID_BUDGET // len(environments))

    observed, distributions = 0, []
    for x, y in environments:
        pairings = len(x) * len(y)
        # The grid point of each margin, which is the pairings that x wins less those that it loses
        points = np.rint(np.arange(-pairings, pairings + 1) * resolution / pairings).astype(int)
        margin = int(np.sign(x[:, None] - y).sum())
        observed += points[pairings + margin]
        _, tie_sizes = np.unique(np.concatenate([x, y]), return_counts=True)
        chances = _chances_of_margins(tuple(tie_sizes.tolist()), len(x), len(y))
        distributions.append(np.bincount(resolution + points, weights=chances))

    chances = _distribution_of_sum(distributions)
    totals = np.arange(len(chances)) - resolution * len(environments)
    p = float(np.clip(chances[np.abs(totals) >= abs(observed)].sum(), 0, 1))
    if p == 1 or all(_can_count_deals(len(x), len(y)) for x, y in environments):
        return p
    # Clopper and Pearson's 99% bound, so that the luck of the shuffles calls no difference.
    return float(stats.beta.ppf(0.99, p * _SHUFFLES + 1, (1 - p) * _SHUFFLES))


def _can_count_deals(first_seeds: int, second_seeds: int) -> bool:
    return (first_seeds + second_seeds) * min(first_seeds, second_seeds) <= _COUNTING_BUDGET


@functools.lru_cache(maxsize=64)
def _chances_of_margins(
    tie_sizes: tuple[int, ...], first_seeds: int, second_seeds: int
) -> np.ndarray:
    """For each margin of the first, from losing all pairings to winning all, in a random deal.

    `tie_sizes` counts the runs at each distinct score, from the lowest up.
    """
    if first_seeds > second_seeds:
        return _chances_of_margins(tie_sizes, second_seeds, first_seeds)[::-1]
    sizes = np.array(tie_sizes)
    # Twice each run's mid-rank from 0, which makes it a whole number
    ranks = np.repeat(2 * np.cumsum(sizes) - sizes - 1, sizes)
    if _can_count_deals(first_seeds, second_seeds):
        deals = _count_deals(ranks, first_seeds)
    else:
        deals = _sample_deals(ranks, first_seeds)
    sum_if_all_lost = first_seeds * (first_seeds - 1)
    sum_if_all_won = sum_if_all_lost + 2 * first_seeds * second_seeds
    return deals[sum_if_all_lost : sum_if_all_won + 1] / deals.sum()


def _count_deals(ranks: np.ndarray, hand: int) -> np.ndarray:
    """For each sum, how many ways there are to take `hand` of the ranks."""
    sums = 2 * len(ranks) * hand
    ways = np.zeros((hand + 1, sums))  # by how many are taken, and their sum
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, : sums - rank].copy()
    return ways[hand]


def _sample_deals(ranks: np.ndarray, hand: int) -> np.ndarray:
    """For each sum, how often it comes up in taking `hand` of the ranks at random."""
    rng = np.random.default_rng(0)
    decks = np.tile(ranks, (1_000, 1))
    sums = [rng.permuted(decks, axis=1)[:, :hand].sum(axis=1) for _ in range(_SHUFFLES // 1_000)]
    return np.bincount(np.concatenate(sums), minlength=2 * len(ranks) * hand)


def _distribution_of_sum(distributions: Sequence[np.ndarray]) -> np.ndarray:
    """Convolves by halves, which keeps most of the arrays short."""
    if len(distributions) == 1:
        return distributions[0]
    half = len(distributions) // 2
    left, right = distributions[:half], distributions[half:]
    return signal.convolve(_distribution_of_sum(left), _distribution_of_sum(right))
