"""The default agent, and the settings that suit a run of any length."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dqv
from dqv.core import schedules
from dqv.networks.actions import Listed
from dqv.runs.plan import make_plan
from dqv.runs.shortfall import shortfall
from toys import SMALL, CompiledTable, Table, agent_weights


@pytest.mark.parametrize(
    ("env", "given", "agent", "network"),
    [
        ("CartPole-v1", {}, "auto", "dueling"),
        ("MinAtar/Breakout-v1", {}, "auto", "single"),
        ("ALE/Pong-v5", {}, "auto", "separate"),
        ("CartPole-v1", {"rule": "dqv-max"}, "dqv", "separate"),
        ("CartPole-v1", {"network": "shared"}, "dqv", "shared"),
        ("MinAtar/Breakout-v1", {"preset": "daley"}, "dqv", "separate"),
    ],
)
def test_auto_is_the_default_where_it_was_chosen(env, given, agent, network):
    config = make_plan(env, given).config
    assert (config.agent, config.network) == (agent, network)


@pytest.mark.parametrize(
    ("own", "open_ended"),
    [
        ("train_freq", "extra_updates_until"),
        ("gradient_steps", "extra_updates_until"),
        ("exploration_steps", "exploration_halving_steps"),
        ("learning_rate_decay_steps", "learning_rate_halving_steps"),
    ],
)
def test_a_schedule_of_the_users_replaces_the_open_ended_one(own, open_ended):
    def value(**given):
        return getattr(make_plan("CartPole-v1", given).config, open_ended)

    assert value() > 0
    assert (value(**{own: 3}), value(**{own: 3, open_ended: 7})) == (0, 7)


def test_rollouts_refuse_extra_updates():
    with pytest.raises(dqv.UsageError, match="n_epochs passes"):
        make_plan("CartPole-v1", {"agent": "pqn", "extra_updates_until": 100})


def test_early_rounds_have_more_updates_however_the_run_is_cut_up():
    settings = SMALL | {"learning_starts": 0, "train_freq": 4, "extra_updates_until": 160}
    whole, in_pieces = (dqv.Agent(env=CompiledTable(), **settings) for _ in range(2))
    whole.learn(240)
    for _ in range(5):
        in_pieces.learn(48)
    # Rounds at 4 and 8; 12 to 36; 40 to 156; and 160 to 240
    assert whole.metrics[-1]["updates"] == 2 * 8 + 7 * 4 + 30 * 2 + 21
    np.testing.assert_array_equal(agent_weights(whole), agent_weights(in_pieces))


@given(st.integers(0, 300), st.integers(0, 200))
def test_the_estimate_of_extra_updates_is_their_sum(steps, until):
    multiples = jax.vmap(lambda step: schedules.update_multiple(step, until))(np.arange(300))
    assert steps + schedules.extra_steps(steps, until) == np.array(multiples)[:steps].sum()


def test_the_rate_halves_and_then_falls_as_a_root():
    shares = schedules.inverse_root(np.array([-5, 0, 100, 500, 3_300]), 100)
    np.testing.assert_allclose(shares, [1, 1, 1 / 2, 1 / 4, 1 / 10], 1e-6)


@given(st.permutations(range(12)), st.sampled_from([2, 7, 8, 12]))
def test_the_best_quarter_of_the_legal_actions_counts_as_greedy(values, legal):
    q = jnp.tile(jnp.float32(values), (legal, 1))
    mask = jnp.broadcast_to(jnp.arange(12) < legal, q.shape)
    counts = Listed(12).are_among_the_best(q, jnp.arange(legal), mask)
    best = np.argsort(values[:legal])[-{2: 1, 7: 1, 8: 2, 12: 3}[legal] :]
    assert set(np.flatnonzero(counts)) == set(best)


def test_so_does_an_action_within_the_margin():
    q = jnp.tile(jnp.float32([5, 4.5, 3]), (3, 1))
    assert Listed(3).are_among_the_best(q, jnp.arange(3), None, 1).tolist() == [True, True, False]


@pytest.mark.optimized
def test_a_stored_action_is_judged_by_todays_values():
    settings = {"learning_starts": 1_600, "eval_interval": 0}  # all of them random, so not greedy
    agent = dqv.Agent(env=CompiledTable(), **settings).learn(6_400)
    records = agent._session.driver.state.experience.ring.records
    np.testing.assert_array_equal(records.is_greedy[:100], records.action[:100] == 1)


@pytest.mark.optimized
def test_the_default_agent_finds_the_optimum_of_a_noisy_chain_with_true_values():
    """Each state offers a sure prize now, or a costly step towards a larger one."""
    successors = [[-1, 1], [-1, 2], [-1, 3], [-1, -1]]
    rewards = [[1, -0.2], [1.5, -0.2], [1, -0.2], [0, 3]]
    table = Table(successors, rewards, widths=[[1, 1]] * 4)
    agent = dqv.Agent(env=CompiledTable(table), eval_interval=0).learn(40_000)
    optimum = 3
    for state in 3, 2, 1, 0:
        assert agent.predict(state, deterministic=True)[0] == 1
        assert agent.q_values(state).max() == pytest.approx(optimum, rel=0.02)
        optimum = -0.2 + 0.99 * optimum


@pytest.mark.parametrize(
    ("returns", "falls_short"),
    [([0.0] * 30, True), ([0.8] * 30, False), ([-4.0, 4.0] * 15, False)],
    ids=["stuck", "within a quarter of the progress", "within the noise"],
)
def test_a_model_that_plays_worse_than_its_training_is_noticed(returns, falls_short):
    rows = [
        {"episodes": episodes, "charts/episodic_return": mean}
        for episodes, mean in [(50, 0.0), (100, 0.5), (120, 0.8), (150, 1.0), (160, 0.6)]
    ]
    # The last 30 episodes reach into the last two rows: (30 × 1 + 10 × 0.6) / 40
    expected = {"training_return": pytest.approx(0.9), "falls_short": falls_short}
    assert shortfall([*rows, {"episodes": 160}], returns) == expected


def test_the_summary_says_when_the_saved_model_falls_short(command):
    """Untrained weights always push the same way, and last half as long as random play."""
    line = "train --env CartPole-v1 --learning-starts 4000 --total-timesteps 4000 --out run"
    code, _, errors = command(line)
    assert code == 0
    assert "saved model scores 9." in errors


def test_one_lucky_episode_in_training_is_no_shortfall():
    means = [0, 0.05, 0, 0, 0.025]
    rows = [{"episodes": 40 * n, "charts/episodic_return": x} for n, x in enumerate(means, 1)]
    assert not shortfall(rows, [0.0] * 30)["falls_short"]


def test_without_its_curve_epsilon_still_falls():
    config = make_plan("CartPole-v1", {"exploration_halving_steps": 0}).config
    assert config.exploration_steps == 60_000
