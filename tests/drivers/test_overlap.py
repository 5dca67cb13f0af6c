"""Acting beside learning, and the other things that make Python environments fast."""

import warnings

import jax
import numpy as np
import pytest

import dqv
from dqv.runs import advice
from toys import SMALL, GlobalNoise, Noise, agent_weights

LAG = 8
SETTINGS = {**SMALL, "num_envs": 1, "acting_lag": LAG, "weight_averaging": 0, "learning_rate": 0.1}
GREEDY = {"exploration_initial_eps": 0, "exploration_final_eps": 0}


def test_a_block_is_played_with_the_weights_from_before_the_last_one():
    env, models = Noise(), {}
    agent = dqv.Agent("dqn", env, **SETTINGS | GREEDY | {"log_interval": LAG})
    agent.learn(200, lambda row: models.update({row["step"]: agent._current.model}))
    observations, actions = map(np.array, zip(*env.moves, strict=True))

    def as_by(blocks_back):
        starts = range(80, 200, LAG)
        inputs = [(observations[start : start + LAG, None],) for start in starts]
        q = [
            models[start - blocks_back * LAG](x).q for start, x in zip(starts, inputs, strict=True)
        ]
        return (np.concatenate(q).argmax(axis=1) == actions[80:]).all()

    assert [as_by(0), as_by(1), as_by(2)] == [False, True, False]


@pytest.mark.parametrize("schedule", [{}, {"train_freq": 21, "num_envs": 3}], ids=["often", "rare"])
def test_neither_threads_nor_logging_change_what_is_learned(schedule, monkeypatch):
    def learned(cores, log_interval):
        monkeypatch.setattr("dqv.core.machine.usable_cores", lambda: cores)
        agent = dqv.Agent("dqn", Noise, **SETTINGS | schedule | {"log_interval": log_interval})
        return agent_weights(agent.learn(300))

    expected = learned(2, 1_000)
    for cores, log_interval in (2, 1), (2, 13), (1, 24):
        np.testing.assert_array_equal(learned(cores, log_interval), expected)


def test_evaluation_steps_only_episodes_that_count_and_keeps_its_environments():
    agent = dqv.Agent("dqn", Noise, **SETTINGS | {"num_envs": 3, "eval_interval": 30})
    made = Noise.made
    agent.learn(300)
    assert Noise.made - made == 3 + 1 + 3  # to train, to rehearse and to evaluate
    steps = Noise.steps
    lengths = agent.evaluate(7).lengths
    assert (Noise.steps - steps, len(set(lengths)) > 1) == (sum(lengths), True)


def test_workers_evaluate_as_one_process_does_and_share_no_global_generator():
    def returns(env, async_envs):
        settings = SETTINGS | {"num_envs": 3, "async_envs": async_envs}
        return dqv.Agent("dqn", env, **settings).evaluate(7).returns

    assert returns(Noise, True) == returns(Noise, False)
    assert len(set(returns(GlobalNoise, True))) == 7


@pytest.mark.parametrize(
    ("seconds", "num_envs", "times"), [(0.003, 3, 1), (0, 3, 0), (0.003, 1, 0)]
)
def test_a_slow_environment_is_told_of_async_envs_once(seconds, num_envs, times, monkeypatch):
    monkeypatch.setattr(advice, "_SECONDS_TO_JUDGE", 0.2)
    monkeypatch.setattr("dqv.core.machine.usable_cores", lambda: 2)
    settings = SETTINGS | {"num_envs": num_envs, "log_interval": 30}
    dqv.Agent("dqn", Noise, **settings).learn(60)  # compiles
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        dqv.Agent("dqn", lambda: Noise(seconds), **settings).learn(150).learn(150)
    assert sum("async_envs" in str(warning.message) for warning in seen) == times


@pytest.mark.parametrize("env", [Noise, "CartPole-v1"])
def test_a_sweep_over_learning_rates_compiles_once(env, caplog):
    dqv.Agent("dqn", env, **SETTINGS).learn(60).evaluate(2)
    with jax.log_compiles():
        dqv.Agent("dqn", env, **SETTINGS | {"learning_rate": 0.02, "seed": 1}).learn(80).evaluate(2)
    assert [message for message in caplog.messages if "ompil" in message] == []
