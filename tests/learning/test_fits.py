"""The losses of each representation, against rlax and numbers worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dqv.core.types import Layout, Observation, Part, Sequences, Targets
from dqv.learning import fits
from dqv.learning.fits import Prediction, Target
from dqv.learning.loss import Loss
from dqv.networks import build_model
from dqv.networks.layouts import scale_outputs
from dqv.networks.levels import at_levels, midpoints
from dqv.networks.values import Bins, ImplicitQuantiles, Quantiles
from dqv.rules import RULES
from dqv.settings import Config

SEEDS = st.integers(0, 2**31)
BATCH, ACTIONS, GAMMA = 6, 3, 0.9
THREE_BINS = Bins(np.float32(-1), np.float32(1), 3, blurs_the_mean=False)


class Case:
    """Random networks and transitions, with the learner's loss and its gradient on them."""

    def __init__(self, rule, masked=False, **settings):
        self.config = Config(hidden_sizes=(8, 8), gamma=GAMMA, v_min=-2, v_max=3, **settings)
        self.masked = masked

        def loss(online, frozen, model, before, after, mask, action, reward, terminal):
            sequences = Sequences(
                action[:, None],
                reward[:, None],
                terminal[:, None],
                is_greedy=None,
                is_recorded=np.ones((BATCH, 1), bool),
                observation_at=lambda time: (
                    Observation((before,)) if np.isscalar(time) else Observation((after,), mask)
                ),
            )
            return Loss(rule, self.config)(online, frozen, model, sequences, 0, jax.random.key(0))[
                0
            ]

        self._loss = jax.jit(jax.value_and_grad(loss))

    def agrees_with(self, reference):
        """`reference(online, frozen, t)` is one transition's loss. A network maps "tm1" or "t"."""

        def mean_loss(online, frozen, before, after, mask, *steps):
            def one(before, after, mask, action, reward, terminal):
                def outputs(network):
                    def at(time):
                        x = {"tm1": before, "t": after}[time]
                        return jax.tree.map(lambda y: y[0], network((x[None],)))

                    return at

                step = action, reward, GAMMA * ~terminal, mask
                return reference(outputs(online), outputs(frozen), *step)

            return jax.vmap(one)(before, after, mask, *steps).mean()

        expected = jax.jit(jax.value_and_grad(mean_loss))

        @given(SEEDS)
        def check(seed):
            rng, layout = np.random.default_rng(seed), Layout((Part((2,), "float32"),), ACTIONS)
            model, other = (
                build_model(layout, Config(**self.config.to_dict() | {"seed": seed + i}))
                for i in range(2)
            )
            networks = [scale_outputs(x.network, 30) for x in (model, other)]
            legal = (rng.random((BATCH, ACTIONS)) < 0.5) | (np.arange(ACTIONS) == 1)
            data = (
                *rng.normal(size=(2, BATCH, 1, 2)).astype(np.float32),
                legal if self.masked else None,
                rng.integers(ACTIONS, size=BATCH),
                2 * rng.normal(size=BATCH).astype(np.float32),
                rng.random(BATCH) < 0.3,
            )
            ours, theirs = self._loss(*networks, model, *data), expected(*networks, *data)
            for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
                np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)

        check()


ATOMS = jnp.linspace(-2, 3, 11)


def test_c51_equals_rlax():
    def reference(online, frozen, a, r, discount, _):
        return rlax.categorical_q_learning(
            ATOMS, online("tm1").q, a, r, discount, ATOMS, frozen("t").q
        )

    Case(RULES["dqn"], network="single", values="categorical", n_atoms=11).agrees_with(reference)


def test_rainbows_loss_equals_rlax_and_passes_illegal_actions_over():
    def reference(online, frozen, a, r, discount, mask):
        selector = jnp.where(mask, jax.nn.softmax(online("t").q) @ ATOMS, -jnp.inf)
        return rlax.categorical_double_q_learning(
            ATOMS, online("tm1").q, a, r, discount, ATOMS, frozen("t").q, selector
        )

    settings = {"network": "dueling", "values": "categorical", "n_atoms": 11}
    Case(RULES["ddqn"], masked=True, **settings).agrees_with(reference)


def test_categorical_dqv_equals_rlaxs_td_learning_for_v_and_for_q():
    def reference(online, frozen, a, r, discount, _):
        return sum(
            rlax.categorical_td_learning(ATOMS, logits, r, discount, ATOMS, frozen("t").v)
            for logits in (online("tm1").q[a], online("tm1").v)
        )

    Case(RULES["dqv"], network="separate", values="categorical", n_atoms=11).agrees_with(reference)


@pytest.mark.parametrize(("rule", "kappa"), [("dqn", 1.0), ("ddqn", 0.0), ("ddqn", 0.25)])
def test_qr_dqn_equals_rlax(rule, kappa):
    def reference(online, frozen, a, r, discount, _):
        selector = (online if rule == "ddqn" else frozen)("t").q.T
        loss = rlax.quantile_q_learning(
            online("tm1").q.T, midpoints(9), a, r, discount, selector, frozen("t").q.T, kappa
        )
        return loss / (kappa or 1)  # as in the IQN paper; rlax does not divide

    settings = {"values": "quantile", "n_quantiles": 9, "quantile_kappa": kappa}
    Case(RULES[rule], network="single", **settings).agrees_with(reference)


def test_munchausen_iqn_equals_its_papers_target(monkeypatch):
    levels = jnp.array([0.1, 0.3, 0.45, 0.97])
    monkeypatch.setattr(ImplicitQuantiles, "levels_to_fit", lambda *_: levels)
    monkeypatch.setattr("dqv.networks.levels.midpoints", lambda _: levels)

    def reference(online, frozen, a, r, discount, _):
        log_pi_tm1, log_pi_t = (
            jax.nn.log_softmax(frozen(time).q.mean(axis=1) / 0.03) for time in ("tm1", "t")
        )
        soft = jnp.exp(log_pi_t) @ (frozen("t").q - 0.03 * log_pi_t[:, None])
        target = r + 0.9 * jnp.clip(0.03 * log_pi_tm1[a], -1, 0) + discount * soft
        return rlax.quantile_regression_loss(online("tm1").q[a], levels, target, 1.0)

    settings = {"values": "implicit", "n_quantiles": 4, "quantile_kappa": 1}
    Case(RULES["munchausen"], network="dueling", **settings).agrees_with(reference)


def test_a_users_scalar_rule_carries_distributions_with_the_weights_of_their_means():
    def half_and_half(t, online, frozen):
        return Targets(q=t.r_t + t.discount_t * jnp.dot(jnp.array([0.5, 0, 0.5]), frozen.q_t))

    def reference(online, frozen, a, r, discount, _):
        mixture = jnp.log(jax.nn.softmax(frozen("t").q)[::2].mean(axis=0))
        return rlax.categorical_td_learning(ATOMS, online("tm1").q[a], r, discount, ATOMS, mixture)

    Case(half_and_half, network="single", values="categorical", n_atoms=11).agrees_with(reference)


def test_a_categorical_loss_worked_by_hand():
    # Half on -1 and half on 1, discounted by 1/2 and paid 3/4: the points are 1/4 and 5/4.
    target = Target(np.float32([0.75]), np.float32([[0.25, 0, 0.25]]))
    logits = np.log(np.float32([[0.5, 0.25, 0.25]]))
    fit = fits.categorical(Prediction(logits, THREE_BINS, None), target, Config())
    assert fit.losses == pytest.approx(np.log(4))  # the labels are 0, 3/8 and 5/8
    assert fit.errors == pytest.approx(3 / 8 * np.log(1.5) + 5 / 8 * np.log(2.5), rel=1e-5)
    assert fit.reach.tolist() == [0, 1.25]


def test_a_subtracted_estimate_leaves_labels_that_are_probabilities_with_the_right_mean():
    target = Target(jnp.float32([0.25]), jnp.float32([[0.5, -0.25, 0.25]]))

    def loss(logits):
        return fits.categorical(Prediction(logits[None], THREE_BINS, None), target, Config())[0][0]

    labels = 1 / 3 - jax.grad(loss)(jnp.zeros(3))
    assert labels.min() >= 0
    assert labels[2] - labels[0] == pytest.approx(0.25, abs=1e-6)


def test_a_quantile_loss_worked_by_hand():
    # The samples are 0.5 and 3. At 1/4 the errors are 0.5 and 3; at 3/4, -0.5 and 2.
    target = Target(np.float32([1.75]), np.float32([[-1.25, 1.25]]))
    prediction = Prediction(np.float32([[0, 1]]), Quantiles(2), midpoints(2))
    fit = fits.quantile(prediction, target, Config(quantile_kappa=1))
    assert fit.losses == pytest.approx((0.25 * (0.125 + 2.5) + 0.25 * 0.125 + 0.75 * 1.5) / 2)


@given(st.floats(-1.5, 2.5))
def test_a_histograms_labels_are_a_gaussian_with_the_targets_mean(mean):
    bins = Bins(np.float32(-2), np.float32(3), 51, blurs_the_mean=True)

    def loss(logits):
        target = Target(jnp.float32([mean]), None)
        return fits.histogram(Prediction(logits[None], bins, None), target, Config()).losses[0]

    labels = 1 / 51 - jax.grad(loss)(jnp.zeros(51))
    expected = np.diff(stats.norm.cdf(np.linspace(-2.05, 3.05, 52), mean, 0.075))
    np.testing.assert_allclose(labels, expected, atol=1e-5)
    assert labels @ np.linspace(-2, 3, 51) == pytest.approx(mean, abs=1e-4)


def test_quantiles_worked_by_hand():
    levels = jnp.array([0.0, 0.25, 0.5, 0.625, 1.0])
    from_bins = THREE_BINS.quantiles(jnp.log(jnp.array([0.5, 0.25, 0.25])), levels)
    np.testing.assert_allclose(from_bins, [-1.5, -1, -0.5, 0, 1.5], atol=1e-5)
    np.testing.assert_allclose(Quantiles(2).quantiles(jnp.array([4.0, 0]), levels), [0, 0, 2, 3, 4])


def test_an_implicit_network_equals_its_papers_formula():
    config = Config(network="single", values="implicit", hidden_sizes=(5, 4))
    network = build_model(Layout((Part((2,), "float32"),), ACTIONS), config).network
    x, level, stream = np.float32([[[0.5, -2]]]), 0.3, network.stream

    def through(layer, x):
        return layer.weight @ x + layer.bias

    gates = np.maximum(through(stream.embedding, np.cos(np.pi * level * np.arange(1, 65))), 0)
    features = network.torso((x,))[-1][0] * gates
    expected = through(stream.output, np.maximum(through(stream.hidden, features), 0))
    q = at_levels(network, jnp.array([0.9, level]))((x,)).q
    np.testing.assert_allclose(q[0, :, 1], expected, atol=1e-6)
