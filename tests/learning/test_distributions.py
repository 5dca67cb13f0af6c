"""Whole runs with each representation of values, against exact means and quantiles."""

import dataclasses
import warnings

import jax
import numpy as np
import pytest

import dqv
from dqv.core.types import Layout, Part
from dqv.learning import value_range
from dqv.networks import build_model
from dqv.rules import RULES
from dqv.settings import Config
from gamble import GAMBLE, WITH_REPLAY, exact_q, exact_quantiles
from toys import ALWAYS_PAYS, CompiledCue, CompiledTable, Table, cue_score

STATES, LEVELS = np.arange(2), [0.1, 0.3, 0.5, 0.7, 0.9]

# Between them, the rules have every network.
NETWORKS = {
    "dqn": "single",
    "ddqn": "dueling",
    "dqv": "shared",
    "dqv-max": "separate",
    "bc-dqv-max": "branched",
    "rdq": "dueling",
    "munchausen": "single",
}


# Every rule and representation is among these. The other pairs are marked slow.
USUAL_PAIRS = {
    "scalar": ["munchausen", "bc-dqv-max"],
    "categorical": ["ddqn", "dqv"],
    "histogram": ["rdq"],
    "quantile": ["dqn", "dqv-max"],
    "implicit": ["dqv"],
}
PAIRS = [
    pytest.param(values, rule, marks=() if rule in usual else pytest.mark.slow)
    for values, usual in USUAL_PAIRS.items()
    for rule in RULES
]


@pytest.mark.parametrize(("values", "rule"), PAIRS)
@pytest.mark.optimized
def test_each_representation_reaches_each_rules_mean_and_quantiles(values, rule):
    parts = {"rule": rule, "network": NETWORKS[rule], "values": values, "n_quantiles": 16}
    parts["normalize_rewards"] = rule != "munchausen"  # whose constants are in the learner's units
    agent = dqv.Agent("dqn", CompiledTable(GAMBLE), **parts, **WITH_REPLAY).learn()
    np.testing.assert_allclose(agent.q_values(STATES), exact_q(rule), atol=0.06)
    if agent.config.learns_distributions and rule in ("dqn", "dqv", "dqv-max"):
        expected = exact_quantiles(rule, LEVELS)
        np.testing.assert_allclose(agent.quantiles(STATES, LEVELS), expected, atol=0.12)


@pytest.mark.parametrize("values", ["categorical", "histogram"])
def test_bins_follow_values_of_any_size(values):
    table = Table([[1, 0], [1, 1]], [[-3_000, -3_000], [1_000, 1_000]], limit=20)
    settings = {**WITH_REPLAY, "gamma": 0.9, "normalize_rewards": False}
    agent = dqv.Agent("dqn", CompiledTable(table), values=values, **settings).learn()
    np.testing.assert_allclose(agent.q_values(STATES), [[6e3, 2.4e3], [1e4, 1e4]], atol=100)


@pytest.mark.optimized
def test_bins_close_in_again_after_a_freak_reward():
    freak = CompiledCue(pay=lambda reward, step: jax.numpy.where(step == 500, -1e7, reward))
    agent = dqv.Agent("c51", freak, buffer_size=5_000, eval_interval=0).learn(60_000)
    assert cue_score(agent) == 5
    np.testing.assert_allclose(agent.quantiles([1, 4], [0.1, 0.9]), [[0, 0], [1, 1]], atol=0.25)


def test_a_loaded_agent_keeps_its_bins(tmp_path):
    env, settings = CompiledTable(ALWAYS_PAYS), {**WITH_REPLAY, "gamma": 0.9}
    dqv.Agent("c51", env, **settings).learn().save(tmp_path / "model")
    agent = dqv.Agent.load(tmp_path / "model", env).learn(1_280)
    np.testing.assert_allclose(agent.q_values(0), 10, atol=0.5)


def test_moving_the_bins_keeps_a_smooth_distribution():
    config = Config(network="single", values="categorical", hidden_sizes=(4,))
    model = build_model(Layout((Part((2,), "float32"),), 1), config)
    old, output = model.representation, model.network.stream.output
    output.bias[:] = -(((old.centres - 0.3) / 0.15) ** 2) / 2
    new = value_range.around(old, jax.numpy.array([-0.5, 2.0]))
    network = value_range.moved(model.network, old, new)
    before, after = (
        x.quantiles((np.ones((1, 1, 2), np.float32),), jax.numpy.array(LEVELS))
        for x in (model, dataclasses.replace(model, network=network, representation=new))
    )
    assert (new.low, new.high) == pytest.approx((-0.875, 2.375))
    np.testing.assert_allclose(after, before, atol=0.01)


@pytest.mark.parametrize("values", ["categorical", "histogram"])
def test_a_fixed_range_is_in_the_users_units_and_never_clips_in_silence(values):
    def trained(v_max):
        env = CompiledTable(ALWAYS_PAYS._replace(rewards=[[30, 30]], limit=20))
        return dqv.Agent("dqn", env, values=values, v_max=v_max, **WITH_REPLAY).learn(60_000)

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "returns in")
        roomy = trained(60)  # just enough
    np.testing.assert_allclose(roomy.q_values(0), 60, atol=1)
    assert roomy.evaluate(2).caveat is None
    with pytest.warns(UserWarning, match="range of values, 0 to 50, and are clipped"):
        narrow = trained(50)
    assert narrow.metrics[-1]["losses/clipped_share"] > 0.5
    assert narrow.evaluate(2).caveat.startswith("100% of the returns lie outside")


def test_evaluation_shows_that_true_quantiles_are_true():
    agent = dqv.Agent("qr-dqn", CompiledTable(GAMBLE), **WITH_REPLAY).learn()
    levels, shares = np.transpose(agent.evaluate(2_000).calibration)
    np.testing.assert_allclose(shares, levels, atol=0.05)


def test_quantiles_come_in_the_order_and_shape_that_were_asked_for(tmp_path):
    dqv.Agent("iqn", "CartPole-v1").save(tmp_path / "model")
    agent, x = dqv.Agent.load(tmp_path / "model"), np.ones(4)
    rising = agent.quantiles(x, [0.1, 0.5, 0.9])
    assert rising.shape == (2, 3)
    assert (np.diff(rising) > 0).all()
    np.testing.assert_allclose(
        agent.quantiles([x] * 3, (0.9, 0.1, 0.5, 0.1))[2], rising[:, [2, 0, 1, 0]], atol=1e-6
    )
    assert agent.quantiles(x, 0.5).shape == (2,)


@pytest.mark.parametrize("levels", [[5, 95], [], "median", [[0.5]], [np.nan], None])
def test_levels_that_are_no_shares_are_refused(levels):
    with pytest.raises(dqv.UsageError, match="between 0 and 1"):
        dqv.Agent("c51", "CartPole-v1").quantiles(np.ones(4), levels)


@pytest.mark.parametrize("values", ["scalar", "histogram"])
def test_an_agent_that_learns_only_means_has_no_quantiles(values):
    with pytest.raises(dqv.UsageError, match="categorical or quantile or implicit"):
        dqv.Agent("dqn", "CartPole-v1", values=values).quantiles(np.ones(4), [0.5])
