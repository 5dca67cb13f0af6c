"""Expected values are rliable 1.2.0's or SciPy's, or come from trying every permutation."""

import itertools
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dqv.reports import statistics

X = list(
    np.array(
        [
            [1.1, 0.5, 0.4, 0.4, 0.7, 0.3],
            [1.1, 1.1, 0.6, 0.8, 1.0, 3.0],
            [1.6, 0.9, 0.9, 2.0, 0.8, 1.3],
        ]
    )
)
Y = list(
    np.array(
        [
            [0.8, 0.5, 0.5, 0.7, 0.3, 1.2],
            [0.5, 0.8, 0.9, 1.2, 2.4, 1.4],
            [2.1, 1.3, 1.0, 0.9, 0.1, 0.8],
        ]
    )
)


def test_point_estimates_equal_rliables():
    assert statistics.iqm(X) == pytest.approx(0.9)
    assert statistics.mean(X) == pytest.approx(1.0277778)
    assert statistics.median(X) == pytest.approx(1.25)
    assert statistics.probability_of_improvement(X, Y) == pytest.approx(0.47685185)
    profile = statistics.performance_profile(X, np.array([0.5, 1, 1.5]))
    np.testing.assert_allclose(profile, [0.77777778, 0.38888889, 0.16666667])


def test_the_bootstraps_percentiles_equal_rliables_within_resampling_noise():
    resampled = statistics.bootstrap(statistics.iqm, X)
    np.testing.assert_allclose(np.percentile(resampled, [2.5, 97.5]), [0.75, 1.12], atol=0.02)
    resampled = statistics.bootstrap(statistics.probability_of_improvement, X, Y)
    np.testing.assert_allclose(np.percentile(resampled, [2.5, 97.5]), [0.2778, 0.6574], atol=0.02)


@pytest.mark.parametrize(
    ("statistic", "agents", "environments", "truth"),
    [(statistics.iqm, 1, 3, 0), (statistics.probability_of_improvement, 2, 1, 0.5)],
)
def test_intervals_from_five_seeds_hold_the_truth_as_often_as_they_say(
    statistic, agents, environments, truth
):
    studies = np.random.default_rng(0).normal(size=(600, agents, environments, 5))
    _, low, high = np.transpose([statistics.with_interval(statistic, *study) for study in studies])
    coverage = np.mean((low <= truth) & (truth <= high))
    assert coverage == pytest.approx(0.95, abs=0.02)


def test_a_mean_curve_has_students_interval_and_one_seed_has_none():
    curves = np.transpose(X)
    expected = stats.ttest_1samp(curves, 0).confidence_interval()
    np.testing.assert_allclose(statistics.mean_curve(curves), [curves.mean(axis=0), *expected])
    np.testing.assert_array_equal(statistics.mean_curve(curves[:1]), [curves[0]] * 3)


scores = st.lists(
    st.lists(st.integers(-5, 5), min_size=1, max_size=6).map(np.array), min_size=2, max_size=2
)


@given(scores, scores)
def test_the_two_probabilities_of_improvement_add_to_one(x, y):
    forward, back = (statistics.probability_of_improvement(*pair) for pair in [(x, y), (y, x)])
    assert forward + back == pytest.approx(1)


def exact_mann_whitney(x, y):
    return stats.mannwhitneyu(x, y, method="exact").pvalue


def p_from_every_deal(first, second):
    def lead(x, y):
        return Fraction(int(np.sign(np.subtract.outer(x, y)).sum()), len(x) * len(y))

    totals = Counter({0: 1})
    for x, y in zip(first, second, strict=True):
        runs = np.concatenate([x, y])
        hands = map(list, itertools.combinations(range(len(runs)), len(x)))
        leads = Counter(lead(runs[hand], np.delete(runs, hand)) for hand in hands)
        earlier, totals = totals, Counter()
        for total, one_more in itertools.product(earlier, leads):
            totals[total + one_more] += earlier[total] * leads[one_more]
    observed = sum(map(lead, first, second, strict=True))
    return (
        sum(ways for total, ways in totals.items() if abs(total) >= abs(observed)) / totals.total()
    )


def five_against_five(losses):
    """The first's worst run loses to this many runs of the second, and it wins all else."""
    return [np.array([4.5 - losses, 6, 7, 8, 9])], [np.arange(5.0)]


def test_winning_22_of_25_pairings_is_not_enough_and_23_is():
    close, clear = five_against_five(losses=3), five_against_five(losses=2)
    assert statistics.probability_of_improvement(*close) == pytest.approx(22 / 25)
    assert statistics.verdicts([close]) == ["cannot tell"]
    assert statistics.p_value(*close) == pytest.approx(14 / 252)
    assert statistics.verdicts([clear]) == ["better"]
    assert statistics.verdicts([clear[::-1]]) == ["worse"]


@pytest.mark.parametrize("seeds", [(1, 1), (5, 5), (6, 5), (3, 20), (50, 50), (300, 5)])
def test_on_one_environment_the_rank_test_is_mann_and_whitneys(seeds):
    rng = np.random.default_rng(0)
    x, y = rng.normal(0.5, size=seeds[0]), rng.normal(size=seeds[1])
    assert statistics.p_value([x], [y]) == pytest.approx(exact_mann_whitney(x, y))


tied_runs = st.lists(st.integers(0, 4), min_size=1, max_size=5).map(np.array)


@given(st.lists(st.tuples(tied_runs, tied_runs), min_size=1, max_size=3))
def test_with_ties_and_unequal_seeds_the_p_value_is_that_of_every_deal(environments):
    first, second = zip(*environments, strict=True)
    expected = p_from_every_deal(first, second)
    assert statistics.p_value(first, second) == pytest.approx(expected)
    assert statistics.p_value(second, first) == pytest.approx(expected)


def test_one_seed_on_each_of_57_games_is_the_sign_test():
    first, second = np.repeat([[1], [-1]], [37, 20], axis=0), np.zeros((57, 1))
    assert statistics.p_value(first, second) == pytest.approx(stats.binomtest(37, 57).pvalue)


def test_seed_counts_without_a_small_common_denominator_barely_move_the_p_value():
    rng = np.random.default_rng(0)
    first = [rng.normal(1, size=seeds) for seeds in (7, 11, 13, 17)]
    second = [rng.normal(size=seeds) for seeds in (3, 2, 1, 1)]
    expected = p_from_every_deal(first, second)
    assert statistics.p_value(first, second) == pytest.approx(expected, rel=0.01)


def test_with_many_seeds_the_p_value_errs_a_little_and_on_the_safe_side():
    x, y = np.arange(70) + 7.5, np.arange(60) + 5
    assert 0 <= statistics.p_value([x], [y]) - exact_mann_whitney(x, y) < 0.01
    # Five successes in 300 against none: a normal approximation says 0.025.
    rare, never = np.repeat([1, 0], [5, 295]), np.zeros(300)
    exact = stats.fisher_exact([[5, 295], [0, 300]]).pvalue
    assert 0 <= statistics.p_value([rare], [never]) - exact < 0.01
    assert statistics.p_value([never], [never]) == 1
    assert statistics.p_value([never + 1], [never]) < 0.001


def test_pairs_with_too_few_seeds_do_not_sway_the_other_verdicts():
    sweep = np.ones((10, 3)), np.zeros((10, 3))
    clear, level = five_against_five(losses=2), (X, Y)
    too_few = ["too few seeds to tell"] * 4
    assert statistics.verdicts([sweep] * 4) == too_few
    assert statistics.verdicts([clear, level]) == ["cannot tell"] * 2
    assert statistics.verdicts([clear, level, *[sweep] * 4]) == ["cannot tell"] * 2 + too_few


def test_comparisons_join_each_estimate_to_its_verdict():
    sweep, lone = ([np.ones(6)], [np.zeros(6)]), ([np.zeros(1)], [np.ones(1)])
    rows = statistics.comparisons([(X, Y), sweep, lone])
    assert [row.probability for row in rows] == pytest.approx([0.47685185, 1, 0])
    assert [row.verdict for row in rows] == ["cannot tell", "better", "too few seeds to tell"]
    assert (rows[0].low, rows[0].high) == pytest.approx((0.2778, 0.6574), abs=0.03)  # rliable's
    assert (rows[1].low < rows[1].high == 1, rows[2].low == 0, rows[2].high > 0.9) == (True,) * 3


def test_equal_agents_rarely_get_any_verdict_and_a_better_one_does():
    def verdicts(agents):
        return statistics.verdicts(list(itertools.combinations(agents, 2)))

    reports = np.random.default_rng(0).normal(size=(60, 5, 2, 5))  # agents, environments, seeds
    assert sum(set(verdicts(agents)) != {"cannot tell"} for agents in reports) <= 6
    reports[0, 0] += 10
    assert verdicts(reports[0])[:4] == ["better"] * 4


def test_resampling_stays_within_each_environment():
    constant = [np.full(4, 1.0), np.full(4, 5.0)]
    assert statistics.with_interval(statistics.mean, constant).tolist() == [3, 3, 3]


@pytest.mark.parametrize("shift", [0, 1.5, 3])
@pytest.mark.parametrize("environments", [1, 3])
def test_the_interval_of_a_probability_keeps_its_level_even_near_one(shift, environments):
    truth = stats.norm.cdf(shift / 2**0.5)
    reports = np.random.default_rng(0).normal(size=(400, 2, environments, 4))
    rows = statistics.comparisons([(list(x + shift), list(y)) for x, y in reports])
    assert np.mean([row.low <= truth <= row.high for row in rows]) > 0.93


def test_a_profiles_band_is_wilsons_interval():
    _, *ours = statistics.profile_with_interval([np.arange(5.0)], np.array([-1, 2.5, 9]))
    expected = [stats.binomtest(above, 5).proportion_ci(method="wilson") for above in (5, 2, 0)]
    np.testing.assert_allclose(np.transpose(ours), expected, atol=1e-9)
