"""Learning without a replay."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

import dqv
from dqv.core.types import Choice, Estimates, Layout, Observation, Part, TimeStep
from dqv.experience.rollouts import Rollouts, shuffled_grids
from dqv.learning.returns import lambda_returns
from dqv.rules import RULES
from dqv.settings import Config
from gamble import GAMBLE, SETTINGS, exact_lambda_q, exact_q, exact_quantiles
from toys import CompiledCounter, CompiledTable, HostCounter, HostTable, Table, agent_weights

LENGTH, LANES = 6, 2
STATES = np.arange(2)
EXACT = {**SETTINGS, "train_freq": 64 * 8, "n_epochs": 1, "td_lambda": 0.8}
both_drivers = pytest.mark.parametrize("env", [CompiledTable, HostTable])


def planner(rule, gamma, td_lambda, **settings):
    """Plans a round on steps whose observations are their own Q values, and then V."""
    config = Config(
        **{"num_envs": LANES, "train_freq": LENGTH * LANES, "batch_size": 4, **settings},
        replay="none",
    )
    rollouts = Rollouts(Layout((Part((3,), "float32"),), 2), config)

    def rule_on(batch):
        x = batch.s_t.parts[0][:, 0]
        estimates = Estimates(None, None, None, x[:, :2], x[:, 2])
        return lambda transition: jax.vmap(RULES[rule])(transition, estimates, estimates)

    def targets(steps_from, length):
        return lambda_returns(steps_from, length, rule_on, gamma, td_lambda, rule != "dqn")

    @jax.jit
    def plan(outcomes, rewards, terminal, last, is_greedy):
        no, zeros = jnp.zeros(LANES, bool), Observation((jnp.zeros((LANES, 3)),))

        def add(ring, step):
            outcome, reward, terminal, last, is_greedy, idle = step
            following = Observation((jnp.where(last[:, None], 99, outcome),))
            choice = Choice(no.astype(jnp.int32), is_greedy if config.watkins_cut else None)
            timestep = TimeStep(Observation((outcome,)), reward, terminal, last, idle, following)
            return rollouts.add(ring, choice, timestep), None

        ring, _ = add(rollouts.empty(), (zeros.parts[0], rewards[0], no, no, no, ~no))
        steps = outcomes, rewards, terminal, last, is_greedy, jnp.zeros_like(last)
        return rollouts.plan_round(jax.lax.scan(add, ring, steps)[0], jax.random.key(0), targets)

    return plan


@pytest.mark.parametrize(("rule", "cut"), [("dqn", False), ("dqn", True), ("dqv-max", False)])
def test_targets_equal_rlaxs_lambda_returns_and_each_epoch_has_each_step_once(rule, cut):
    plan = planner(rule, 0.9, 0.7, watkins_cut=cut)
    reference = jax.jit(jax.vmap(rlax.lambda_returns, 1, 1))

    @given(st.integers(0, 2**31), st.sampled_from([0.0, 0.3, 1.0]))
    def check(seed, chance_of_an_end):
        rng, shape = np.random.default_rng(seed), (5 * LENGTH, LANES)
        outcomes, rewards = rng.normal(size=(*shape, 3)), rng.normal(size=shape)
        last, is_greedy = rng.random(shape) < chance_of_an_end, rng.random(shape) < 0.7
        terminal = last & (rng.random(shape) < 0.4)
        lane, number, targets = plan(outcomes, rewards, terminal, last, is_greedy)

        newest = [(time, x) for time in range(4 * LENGTH, 5 * LENGTH) for x in range(LANES)]
        for epoch in np.stack([number, lane], axis=-1).reshape(2, -1, 2):
            assert sorted(map(tuple, epoch.tolist())) == newest
        lambdas = 0.7 * ~last * (np.roll(is_greedy, -1, axis=0) | (not cut))
        max_q, v = outcomes[..., :2].max(axis=-1), outcomes[..., 2]
        pairs = [(targets.q, max_q)] if rule == "dqn" else [(targets.q, v), (targets.v, max_q)]
        for ours, bootstraps in pairs:
            expected = reference(rewards, 0.9 * ~terminal, bootstraps, lambdas)
            np.testing.assert_allclose(ours, expected[number, lane], atol=1e-5)

    check()


@pytest.mark.parametrize(("rows", "columns"), [(1, 7), (5, 1), (3, 4)])
def test_a_shuffle_is_a_permutation_that_favours_no_place(rows, columns):
    size = rows * columns
    orders = shuffled_grids(jax.random.key(0), 6_000, rows, columns).reshape(-1, size)
    np.testing.assert_array_equal(np.sort(orders), np.tile(np.arange(size), (6_000, 1)))
    np.testing.assert_allclose(np.eye(size)[orders].mean(axis=0), 1 / size, atol=0.025)


def test_neighbours_share_a_minibatch_no_more_often_than_others():
    minibatch = np.argsort(shuffled_grids(jax.random.key(0), 500, 8, 64).reshape(500, -1)) // 64
    for distance in 1, 16, 64:
        together = minibatch[:, distance:] == minibatch[:, :-distance]
        assert together.mean() == pytest.approx(63 / 511, abs=0.005)


def test_lambda_returns_worked_by_hand():
    # Every step pays 1 and leads to a max Q of 4. The second is truncated, and the fourth ends.
    last = np.array([[0, 1, 0, 1, 0, 0]] * LANES, bool).T
    terminal = last & (np.arange(LENGTH) == 3)[:, None]
    ones = np.ones((LENGTH, LANES))
    _, number, targets = planner("dqn", 0.5, 0.5)(
        np.full((LENGTH, LANES, 3), 4.0), ones, terminal, last, last
    )
    np.testing.assert_allclose(targets.q, np.array([2.75, 3, 2.25, 1, 2.75, 3])[number])


@both_drivers
@pytest.mark.parametrize("name", ["pqn", "dqv-lambda"])
def test_each_agent_reaches_its_fixed_point_across_time_limits(name, env):
    agent = dqv.Agent(name, lambda: env(GAMBLE), **EXACT).learn()
    expected = exact_lambda_q(0.8, 8) if name == "pqn" else exact_q("dqv")
    np.testing.assert_allclose(agent.q_values(STATES), expected, atol=0.04)


def test_distributions_reach_the_lambda_returns_mean():
    agent = dqv.Agent("pqn", CompiledTable(GAMBLE), values="categorical", **EXACT).learn()
    np.testing.assert_allclose(agent.q_values(STATES), exact_lambda_q(0.8, 8), atol=0.04)


def test_lambda_returns_do_not_narrow_a_distribution():
    agent = dqv.Agent("dqv-lambda", CompiledTable(GAMBLE), values="quantile", **EXACT).learn()
    levels = [0.1, 0.5, 0.9]
    expected = exact_quantiles("dqv", levels)
    np.testing.assert_allclose(agent.quantiles(STATES, levels), expected, atol=0.1)


def test_illegal_actions_are_not_bootstrapped_from_and_resets_are_not_learned():
    # An untrained Q is near 0, so a max that saw the illegal action would give more than -2.
    table = Table([[0, 0, 0]], [[-1, -1, 50]], limit=2, masks=[[1, 1, 0]])
    env = SyncVectorEnv([lambda: HostTable(table)] * 8, autoreset_mode=AutoresetMode.NEXT_STEP)
    settings = {**EXACT, "num_envs": 8, "train_freq": 64}
    agent = dqv.Agent("pqn", env, **settings).learn(20_000)
    np.testing.assert_allclose(agent.q_values(0)[:2], -2, atol=0.04)


def test_both_drivers_learn_the_same_where_sizes_do_not_divide():
    settings = {"num_envs": 3, "train_freq": 100, "batch_size": 16, "frame_stack": 2}
    compiled, host = (
        dqv.Agent("dqv-lambda", env, **settings, n_epochs=2, eval_interval=0).learn(600)
        for env in (CompiledCounter(), HostCounter)
    )
    assert compiled.metrics[-1]["updates"] == host.metrics[-1]["updates"] == 6 * 2 * 7
    np.testing.assert_allclose(agent_weights(compiled), agent_weights(host), atol=1e-4)
