import dataclasses

import jax
import numpy as np
import pytest

from dqv.core.errors import UsageError
from dqv.core.types import Layout, Observation, Part, Sequences, Targets
from dqv.learning.learner import Learner
from dqv.learning.optimizer import Rates, rescaled
from dqv.learning.rule_check import check_rule
from dqv.networks import build_model
from dqv.networks.layouts import scale_outputs
from dqv.rules import RULES
from dqv.settings import Config
from toys import weights

LAYOUT = Layout((Part((2,), "float32"),), 2)
BEFORE, AFTER = np.random.default_rng(0).normal(size=(2, 3, 1, 2)).astype(np.float32)
ACTIONS, REWARDS = np.array([0, 1, 1]), np.float32([5, -0.5, 0.25])
DISCOUNTS, WEIGHTS = np.float32([0.9, 0.9, 0]), np.float32([1, 0.5, 0.25])


def learned(config, step=0, size=1):
    """The states before and after an update, with rewards and outputs `size` times as large."""
    learner, model = Learner(config, RULES[config.rule], True), build_model(LAYOUT, config)
    model = dataclasses.replace(model, network=scale_outputs(model.network, size))
    target = scale_outputs(model.network, 2, others=2)
    state = learner.initial_state(model, Rates.of(config))._replace(target_network=target)
    sequences = Sequences(
        action=ACTIONS[:, None],
        reward=size * REWARDS[:, None],
        terminal=DISCOUNTS[:, None] == 0,
        is_greedy=None,
        is_recorded=np.ones((3, 1), bool),
        observation_at=lambda time: Observation((BEFORE if np.isscalar(time) else AFTER,)),
        weights=WEIGHTS,
    )
    return state, *jax.jit(lambda state: learner.learn(state, sequences, step, jax.random.key(0)))(
        state
    )


def one_update(step=0, **settings):
    config = Config(**{"hidden_sizes": (4,), "optimizer": "sgd", "gamma": 0.9, **settings})
    old, new, summary = learned(config, step)
    change = jax.tree.map(np.subtract, new.model.network, old.model.network)
    return old.model.network, old.target_network, change, summary


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_output_biases_move_by_the_weighted_errors_of_the_old_weights(loss):
    head, frozen, change, report = one_update(
        rule="dqv-max", loss=loss, learning_rate=0.1, value_learning_rate=0.4
    )
    discounts, now = DISCOUNTS, head((BEFORE,))
    q_errors = REWARDS + discounts * head((AFTER,)).v - now.q[np.arange(3), ACTIONS]
    v_errors = REWARDS + discounts * frozen((AFTER,)).q.max(axis=1) - now.v
    np.testing.assert_allclose(report.td_errors, q_errors, rtol=1e-5)
    bound = 1 if loss == "huber" else np.inf
    q_pull, v_pull = (WEIGHTS * np.clip(x, -bound, bound) / 3 for x in (q_errors, v_errors))
    expected = 0.1 * np.bincount(ACTIONS, q_pull)
    np.testing.assert_allclose(change.quality.stream.output.bias, expected, rtol=1e-4)
    # Were there a gradient through Q's target, the online V would feel it here.
    np.testing.assert_allclose(change.value.stream.output.bias, 0.4 * v_pull.sum(), rtol=1e-4)


def test_rmsprop_is_centred_with_epsilon_inside_the_root():
    rates = {"learning_rate": 1, "value_learning_rate": 1}
    gradient = -weights(one_update(**rates)[2])
    change = weights(one_update(optimizer="rmsprop", optimizer_eps=0.01, **rates)[2])
    variance = 0.05 * gradient**2 - (0.05 * gradient) ** 2
    np.testing.assert_allclose(change, -gradient / np.sqrt(variance + 0.01), atol=1e-5)


def test_independent_networks_are_clipped_apart_and_shared_ones_together():
    settings = {"max_grad_norm": 0.01, "learning_rate": 1, "value_learning_rate": 1}
    separate, shared = (one_update(network=x, **settings)[2] for x in ("separate", "shared"))
    for part in separate.quality, separate.value, shared:
        assert np.linalg.norm(weights(part)) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("rule", "network", "remedy"),
    [
        (RULES["dqv"], "single", "Use network separate, shared"),
        (RULES["rdq"], "single", "Use network dueling"),
        (RULES["dqn"], "separate", "would never learn"),
        (lambda t, online, frozen: t.r_t, "single", "must return dqv.Targets"),
        (lambda t, online, frozen: Targets(frozen.q_t), "single", "single numbers"),
    ],
)
def test_rules_that_cannot_work_are_refused(rule, network, remedy):
    with pytest.raises(UsageError, match=remedy):
        check_rule(rule, Config(network=network), 3)


def test_the_rate_falls_after_the_warm_up():
    settings = {"learning_starts": 100, "learning_rate_decay_steps": 400, "learning_rate": 1}
    sizes = [
        one_update(step, **settings)[2].quality.stream.output.bias[0]
        for step in (0, 100, 200, 500, 9_000)
    ]
    np.testing.assert_allclose(np.divide(sizes, sizes[0]), [1, 1, 0.775, 0.1, 0.1], 1e-5)


@pytest.mark.parametrize(
    ("optimizer", "values", "slope_ratio"),
    [("adam", "scalar", 0.25), ("rmsprop", "scalar", 0.25), ("radam", "quantile", 1)],
)
def test_a_new_unit_rescales_the_optimisers_moments_as_if_it_had_always_held(
    optimizer, values, slope_ratio
):
    config = Config(
        hidden_sizes=(4,), loss="squared", optimizer=optimizer, values=values, quantile_kappa=0
    )
    before, expected = (learned(config, size=size)[1].optimizer for size in (1, 0.25))
    after = rescaled(before, 0.25, slope_ratio)
    np.testing.assert_allclose(weights(after), weights(expected), 1e-4, 1e-20)
