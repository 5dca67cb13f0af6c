"""Expected values are rliable 1.2.0's or SciPy's, for the same scores."""

import itertools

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


def test_intervals_equal_rliables_within_resampling_noise():
    np.testing.assert_allclose(
        statistics.with_interval(statistics.iqm, X)[1:], [0.75, 1.12], atol=0.02
    )
    interval = statistics.with_interval(statistics.probability_of_improvement, X, Y)[1:]
    np.testing.assert_allclose(interval, [0.2778, 0.6574], atol=0.02)


scores = st.lists(
    st.lists(st.integers(-5, 5), min_size=1, max_size=6).map(np.array), min_size=2, max_size=2
)


@given(scores, scores)
def test_the_two_probabilities_of_improvement_add_to_one(x, y):
    forward, back = (statistics.probability_of_improvement(*pair) for pair in [(x, y), (y, x)])
    assert forward + back == pytest.approx(1)


@pytest.mark.parametrize(("x", "y"), list(zip(X, Y, strict=True)))
def test_on_one_environment_the_rank_test_is_mann_and_whitneys(x, y):
    expected = stats.mannwhitneyu(x, y[1:], use_continuity=False, method="asymptotic").pvalue
    assert statistics.p_value([x], [y[1:]]) == pytest.approx(expected)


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
