"""Actions with several dimensions, listed as combinations and branched."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

import dqv
from dqv.core.types import Estimates, Transition
from dqv.envs.actions import ActionSpace
from dqv.networks.actions import Branches, Combinations
from dqv.rules import RULES
from dqv.runs.plan import make_plan
from gamble import WITH_REPLAY
from toys import LEGAL, SMALL, GymnaxStyle, Shop

both_ways = pytest.mark.parametrize("branched", [False, True])


class Dials(GymnaxStyle):
    """One step. It shows eight digits, and pays for each dial that is set to its digit."""

    def observation_space(self, params):
        return spaces.MultiDiscrete([10] * 8)

    def action_space(self, params):
        return spaces.MultiDiscrete([10] * 8, start=[1] * 8)

    def begin(self, key):
        return jax.random.randint(key, (8,), 0, 10)

    def observe(self, digits):
        return digits

    def move(self, key, digits, action):
        return digits, (action == digits + 1).sum(), jnp.bool_(True), jnp.bool_(False)


@both_ways
def test_values_are_exact_and_only_legal_actions_of_the_space_are_taken(branched, tmp_path):
    settings = {**WITH_REPLAY, "learning_rate_decay_steps": 50_000, "branch_actions": branched}
    dqv.Agent("ddqn", Shop, **settings).learn(50_000).save(tmp_path / "model")
    agent = dqv.Agent.load(tmp_path / "model", Shop)
    # The best action pays 3, so half of the future is worth 3.
    q = agent.q_values(0, action_masks=LEGAL)
    if branched:
        np.testing.assert_allclose(q[LEGAL], [5, 6, 3, 6, 4.5, 4], atol=0.05)
    else:
        np.testing.assert_allclose(q[:8], [2, 5, 3.5, 3, 3, 6, 4.5, 4], atol=0.05)
    assert agent.state_value(0, action_masks=LEGAL) == pytest.approx(6, abs=0.05)
    assert agent.predict(0, deterministic=True, action_masks=LEGAL)[0].tolist() == [0, 11]
    random, _ = agent.predict(np.zeros(200, int), action_masks=LEGAL)
    assert set(map(tuple, random.tolist())) == {(a, b) for a in (-1, 0) for b in range(10, 14)}
    result = agent.evaluate(2)
    assert (result.returns, result.mean_max_q) == ([30, 30], pytest.approx(6, abs=0.05))


@pytest.mark.slow
@pytest.mark.optimized
def test_eight_dimensions_of_ten_choices_are_solved_by_default():
    agent = dqv.Agent(env=Dials(), eval_interval=0).learn()
    assert agent.config.branch_actions
    assert agent.evaluate(100).mean_return > 7.9


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("iqn", Shop, {"branch_actions": True, "async_envs": True, "num_envs": 2}),
        ("dqv-lambda", lambda: SyncVectorEnv([Shop] * 2), {"train_freq": 64, "values": "quantile"}),
    ],
)
def test_distributions_workers_and_vectors_take_dimensions(name, env, settings):
    agent = dqv.Agent(name, env, **SMALL, **settings).learn(200)
    assert agent.quantiles(0, [0.1, 0.9]).shape == (len(agent.q_values(0)), 2)
    assert agent.evaluate(2, eval_eps=1).lengths == [10, 10]
    agent.close()


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 2**31))
def test_branches_equal_the_list_of_all_combinations_of_their_values(dimensions, seed):
    rng, dimensions, choices = np.random.default_rng(seed), tuple(dimensions), sum(dimensions)
    branches, listed = Branches(choices, dimensions), Combinations(np.prod(dimensions), dimensions)
    every_action = np.array(list(np.ndindex(dimensions)))
    mask = ActionSpace(spaces.MultiDiscrete(dimensions)).legal(rng.random((1, choices)) < 0.5)
    q = rng.normal(size=(2, 1, choices)).astype(np.float32)
    joint_q = q[..., branches.rows(every_action)].mean(axis=-1)

    @jax.jit
    def target_and_action(online, frozen):
        def by(actions, online, frozen):
            online, frozen = (actions.legal_only(x, mask) for x in (online, frozen))
            estimates = [Estimates(x[0], None, None, x[0], None) for x in (online, frozen)]
            step = Transition(every_action[0], 1.0, 0.5)
            return actions.adapted(RULES["ddqn"])(step, *estimates).q, actions.greedy(online)

        return by(branches, online[0], frozen[0]), by(listed, online[1], frozen[1])

    ours, expected = target_and_action(*zip(q, joint_q, strict=True))
    for a, b in zip(ours, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_bits_and_matrices_keep_their_shape_and_type():
    bits = ActionSpace(spaces.MultiBinary([2, 2]))
    (action,) = bits.values(np.array([[0, 1, 1, 0]]))
    assert (action.tolist(), action.dtype, bits.choices) == ([[0, 1], [1, 0]], np.int8, 8)
    assert bits.legal(np.array([0, 0, 0, 1, 1, 0, 1, 1], bool)).tolist() == [1, 1, 0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [({"branch_actions": False}, "branch_actions to true"), ({"agent": "c51"}, "quantile")],
)
def test_what_many_combinations_rule_out_is_refused(settings, remedy):
    with pytest.raises(dqv.UsageError, match=remedy):
        make_plan(Dials(), settings)
