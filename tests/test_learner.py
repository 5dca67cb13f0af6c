import jax
import numpy as np
import pytest

from dqv.errors import UsageError
from dqv.networks import build_model
from dqv.rules import RULES
from dqv.settings import Config
from dqv.training import schedules
from dqv.training.learner import Learner, check_rule
from dqv.types import Batch, Layout, Observation, Part, Targets, Transition
from toys import weights

LAYOUT = Layout((Part((2,), "float32"),), 2)
BEFORE, AFTER = np.random.default_rng(0).normal(size=(2, 3, 1, 2)).astype(np.float32)
ACTIONS, REWARDS = np.array([0, 1, 1]), np.float32([5, -0.5, 0.25])
BATCH = Batch(
    Observation((BEFORE,)),
    Transition(ACTIONS, REWARDS, np.float32([0.9, 0.9, 0])),
    Observation((AFTER,)),
)
WEIGHTS = np.float32([1, 0.5, 0.25])


def one_update(**settings):
    config = Config(**{"hidden_sizes": (4,), "optimizer": "sgd", **settings})
    learner, model = Learner(config, RULES[config.rule]), build_model(LAYOUT, config)
    frozen = jax.tree.map(lambda x: 2 * x, model.head)
    state = learner.optimizer.init(model.head)
    new, _, report = jax.jit(learner.update)(model, frozen, state, BATCH, WEIGHTS, 1.0)
    return model.head, frozen, jax.tree.map(np.subtract, new.head, model.head), report


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_output_biases_move_by_the_weighted_errors_of_the_old_weights(loss):
    head, frozen, change, report = one_update(
        rule="dqv-max", loss=loss, learning_rate=0.1, value_learning_rate=0.4
    )
    discounts, now = BATCH.transition.discount_t, head((BEFORE,))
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


def test_schedules_start_after_the_warm_up():
    config = Config(
        learning_starts=100,
        exploration_initial_eps=0.5,
        exploration_final_eps=0.1,
        exploration_steps=400,
        priority_beta_steps=200,
        learning_rate_decay_steps=400,
    )
    steps = np.array([0, 99, 100, 200, 500, 9_000])
    np.testing.assert_allclose(schedules.epsilon(config, steps), [1, 1, 0.5, 0.4, 0.1, 0.1], 1e-6)
    np.testing.assert_allclose(
        schedules.priority_beta(config, steps), [0.4] * 3 + [0.7, 1, 1], 1e-6
    )
    fractions = schedules.learning_rate_fraction(config, steps)
    np.testing.assert_allclose(fractions, [1, 1, 1, 0.775, 0.1, 0.1], 1e-6)
