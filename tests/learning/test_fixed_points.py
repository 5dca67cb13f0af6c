"""Whole training runs, against values solved exactly."""

import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward

import dqv
from toys import ALWAYS_PAYS, CompiledTable, HostTable, Table

RANDOM_BEHAVIOUR = {
    "gamma": 0.5,
    "n_steps": 1,
    "exploration_final_eps": 1,
    "exploration_repeat": 1,
    "hidden_sizes": (16,),
    "layer_norm": False,
    "num_envs": 16,
    "train_freq": 16,
    "batch_size": 256,
    "learning_starts": 256,
    "learning_rate": 0.01,
    "learning_rate_decay_steps": 20_000,
    "learning_rate_final_fraction": 0.05,
    "target_update_interval": 160,
    "eval_interval": 0,
}
both_drivers = pytest.mark.parametrize("env", [CompiledTable, HostTable])


@both_drivers
@pytest.mark.parametrize(
    ("name", "q", "v"),
    [
        ("dqn", [1, 2], 2),
        ("ddqn", [1, 2], 2),
        ("dqv", [0.5, 1.5], 1),
        ("dqv-max", [2 / 3, 5 / 3], 4 / 3),
        ("bc-dqv-max", [1, 2], 2),
        ("m-dqn", [1 - 0.9, 2], 2),  # the worse action's log-probability is clipped at -1
    ],
)
def test_each_rule_reaches_its_own_fixed_point(env, name, q, v):
    agent = dqv.Agent(name, env, **RANDOM_BEHAVIOUR).learn(24_000)
    np.testing.assert_allclose(agent.q_values(0), q, atol=0.04)
    assert agent.state_value(0) == pytest.approx(v, abs=0.04)


@pytest.mark.parametrize(
    ("name", "env", "q", "v"),
    [
        ("hard-dqv", CompiledTable, [0.5, 1.5], 1),
        ("dueling-dqv", CompiledTable, [0.5, 1.5], 1),
        ("prioritized-dueling", HostTable, [1, 2], 1.5),
        ("rdq", CompiledTable, [1, 2], 1),  # V = sum(Q) / 3 minimises the penalty
    ],
)
def test_other_networks_and_replays_reach_their_rules_fixed_point(name, env, q, v):
    agent = dqv.Agent(name, env, **RANDOM_BEHAVIOUR).learn(96_000)
    np.testing.assert_allclose(agent.q_values(0), q, atol=0.04)
    assert agent.state_value(0) == pytest.approx(v, abs=0.04)


@both_drivers
def test_a_time_limit_is_not_an_ending(env):
    settings = {**RANDOM_BEHAVIOUR, "gamma": 0.9, "n_steps": 3}
    agent = dqv.Agent("dqv", lambda: env(ALWAYS_PAYS), **settings).learn(24_000)
    np.testing.assert_allclose([*agent.q_values(0), agent.state_value(0)], 10, atol=0.05)


def test_values_are_in_the_users_units_and_stop_at_a_true_end():
    chain = Table([[1, -1], [2, -1], [-1, -1]], [[0, 100], [0, -300], [2000, 0]])
    agent = dqv.Agent("dqn", CompiledTable(chain), **RANDOM_BEHAVIOUR).learn(24_000)
    expected = [[500, 100], [1000, -300], [2000, 0]]
    np.testing.assert_allclose(agent.q_values(np.arange(3)), expected, atol=15)


def test_illegal_actions_are_never_taken_or_bootstrapped_from():
    # An untrained Q is near 0, so a max that saw the illegal action would give -1, not -2.
    table = Table([[0, 0, 0]], [[-1, -2, 50]], masks=[[1, 1, 0]])
    agent = dqv.Agent("dqn", lambda: HostTable(table), **RANDOM_BEHAVIOUR).learn(24_000)
    np.testing.assert_allclose(agent.q_values(0)[:2], [-2, -3], atol=0.04)
    assert agent.evaluate(2).returns == [-50, -50]
    assert -90 < agent.evaluate(2, eval_eps=1).mean_return < -60
    assert agent.predict(0, deterministic=True, action_masks=[0, 1, 0])[0] == 1
    assert set(agent.predict(np.zeros(99, int), action_masks=[1, 1, 0])[0]) == {0, 1}


def test_rewards_are_clipped_for_learning_only():
    table = Table([[0, 0]], [[5, 5]], limit=10)
    agent = dqv.Agent("dqn", CompiledTable(table), clip_rewards=True, **RANDOM_BEHAVIOUR)
    np.testing.assert_allclose(agent.learn(24_000).q_values(0), 2, atol=0.04)
    assert agent.metrics[-1]["charts/episodic_return"] == 50


def test_the_example_rule_shares_the_fixed_point_of_dqv_max():
    rule = runpy.run_path(Path(__file__).parents[2] / "examples/double_dqv_max.py")[
        "double_dqv_max"
    ]
    agent = dqv.Agent("dqv-max", CompiledTable, rule=rule, **RANDOM_BEHAVIOUR).learn(24_000)
    np.testing.assert_allclose(
        [*agent.q_values(0), agent.state_value(0)], [2 / 3, 5 / 3, 4 / 3], atol=0.04
    )


def test_the_scale_of_observations_and_rewards_changes_nothing():
    def trained(size, pay):
        def make():
            env = TransformReward(gymnasium.make("CartPole-v1"), lambda reward: pay * reward)
            space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
            return TransformObservation(env, lambda x: size * x, space)

        return dqv.Agent("dqv", make, eval_interval=0).learn(1_600)

    plain, scaled, x = trained(1, 1), trained(1024, 128), np.float32([0.1, -0.2, 0.05, 0.3])
    assert plain.q_values(x).min() > 2
    np.testing.assert_allclose(scaled.q_values(1024 * x), 128 * plain.q_values(x), rtol=1e-3)


class Magnitude(gymnasium.Env):
    """Pays for saying whether a number lies far from zero."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        return self.x, float(action == (abs(self.x[0]) > 0.5)), True, False, {}


def test_the_default_network_sees_the_size_of_its_input():
    agent = dqv.Agent("dqn", Magnitude).learn(8_000)
    actions, _ = agent.predict(np.array([[-0.8], [-0.2], [0.2], [0.8]]), deterministic=True)
    assert actions.tolist() == [1, 0, 0, 1]
