import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import dqv
from dqv.analysis.evaluation import _Ledger
from dqv.analysis.rollouts import Trace
from dqv.settings import Config
from toys import SMALL, CompiledTable, HostTable, Table


def summary(*episodes, **settings):
    """Each episode is its rewards and whether it truly ends. Its max Q at time t is t."""
    ledger = _Ledger(Config(**settings))
    for rewards, ends in episodes:
        times = np.arange(len(rewards))
        last = times == times[-1]
        columns = times, -times, np.array(rewards), last & ends, last
        ledger.add(Trace(*(x[:, None] for x in columns)), 1)
    return ledger.summary(has_v=True)


def test_true_values_use_the_learners_rewards_and_scores_do_not():
    result = summary(([0, 4, -2], True), gamma=0.5, clip_rewards=True)
    assert result.returns == [2]
    assert result.discounted_return == pytest.approx((0.25 + 0.5 - 1) / 3)
    assert (result.mean_max_q, result.mean_v, result.measured_share) == (1, -1, 1)


def test_calibration_counts_the_measured_returns_below_each_quantile():
    ledger, last = _Ledger(Config(gamma=0.5, values="quantile")), np.arange(4) == 3
    rewards = np.array([0, 0, 0, 8])  # so the returns are 1, 2, 4 and 8
    quantiles = np.tile([0.5, 1.5, 3, 5, 9], (4, 1))
    ledger.add(Trace(*(x[:, None] for x in (rewards, rewards, rewards, last, last, quantiles))), 1)
    result = ledger.summary(has_v=False)
    assert result.calibration == [(0.05, 0), (0.25, 0.25), (0.5, 0.5), (0.75, 0.75), (0.95, 1)]
    assert result.metrics()["eval/below_quantile_0.75"] == 0.75


def test_states_near_a_cut_are_left_out_of_every_episode():
    # 0.5 ** 7 < 0.01, so of ten steps the first four are far enough from the cut.
    result = summary(([1] * 10, False), ([0] * 6, True), gamma=0.5)
    assert result.discounted_return == pytest.approx(1)
    assert (result.mean_max_q, result.measured_share) == (1.5, 0.5)


def test_no_true_value_is_claimed_where_every_state_is_near_a_cut():
    result = summary(([1] * 10, False), gamma=0.99)
    assert (result.discounted_return, result.measured_share) == (None, 0)
    assert "eval/discounted_return" not in result.metrics()


@pytest.mark.parametrize("env", [CompiledTable, HostTable])
def test_an_endless_episode_is_cut_and_the_result_says_so(env):
    agent = dqv.Agent("dqv", lambda: env(Table([[0]], [[1]], limit=10**9)), gamma=0.5)
    result = agent.evaluate(3, eval_max_steps=130)
    assert (result.returns, result.lengths, result.capped) == ([130] * 3, [130] * 3, 3)
    assert result.discounted_return == pytest.approx(2)
    assert result.mean_v == pytest.approx(agent.state_value(0), abs=1e-6)


def test_the_result_does_not_depend_on_how_many_play_side_by_side():
    import gymnasium

    agent = dqv.Agent("dqv", "gymnasium:CartPole-v1", **SMALL, eval_eps=0.5)
    results = [
        agent.evaluate(7, SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * width)).returns
        for width in (1, 3)
    ]
    assert results[0] == results[1] == agent.evaluate(7).returns
    assert len(set(results[0])) > 2


def test_more_compiled_episodes_only_add_to_the_first_ones():
    agent = dqv.Agent("dqv", "CartPole-v1", **SMALL, eval_eps=0.5)
    many = agent.evaluate(40).returns
    assert many[:5] == agent.evaluate(5).returns
    assert many[32:] != many[:8]
    assert many[:5] != agent.evaluate(5, seed=1).returns
