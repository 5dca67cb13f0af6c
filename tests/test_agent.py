import sys
import weakref

import equinox as eqx
import gymnasium
import jax
import numpy as np
import pytest
import safetensors.numpy

import dqv
from dqv.runs import files
from dqv.settings import presets
from toys import SMALL, CompiledCounter, HostCounter, agent_weights

OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 4))


@pytest.fixture(scope="module")
def agent():
    return dqv.Agent("dqv", "CartPole-v1", **SMALL).learn(640)


@pytest.fixture
def saved(agent, tmp_path):
    agent.save(tmp_path / "agent.safetensors")
    return tmp_path / "agent.safetensors"


def test_one_observation_or_a_batch(agent):
    q = agent.q_values(OBSERVATIONS)
    actions, state = agent.predict(OBSERVATIONS, deterministic=True)
    assert (q.shape, agent.state_value(OBSERVATIONS).shape, state) == ((5, 2), (5,), None)
    np.testing.assert_array_equal(actions, q.argmax(axis=1))
    np.testing.assert_allclose(agent.q_values(OBSERVATIONS[3].tolist()), q[3], atol=1e-5)
    assert agent.action_space.contains(agent.predict(OBSERVATIONS[0])[0])
    np.testing.assert_allclose(agent.q_values(np.tile(OBSERVATIONS, (300, 1)))[-5:], q, atol=1e-5)


def test_an_observation_of_the_wrong_shape_is_refused(agent):
    with pytest.raises(dqv.UsageError, match=r"got the shape \(8,\)"):
        agent.predict(np.zeros(8))


@pytest.mark.parametrize("size", [1, 3, 4])
def test_a_list_of_tuples_is_a_batch_of_observations(size):
    agent = dqv.Agent("dqn", "Blackjack-v1")
    hands = [(14, 10, 0), (12, 3, 1), (20, 5, 0), (18, 2, 0)][:size]
    singly = [agent.q_values(hand) for hand in hands]
    for batch in hands, tuple(np.transpose(hands)):
        np.testing.assert_allclose(agent.q_values(batch), singly, atol=1e-5)
    with pytest.raises(dqv.UsageError, match="takes observations from"):
        agent.predict(np.array(hands))
    with pytest.raises(dqv.UsageError, match=r"11 at \[1\], which is not in Discrete\(11\)"):
        agent.predict((14, 11, 0))


def test_a_second_learn_trains_that_much_more(agent):
    twice = dqv.Agent("dqv", "CartPole-v1", **SMALL).learn(256).learn(384)
    assert twice.num_timesteps == 640
    np.testing.assert_array_equal(agent_weights(twice), agent_weights(agent))


def test_a_plot_has_the_whole_run_after_a_resume(tmp_path):
    agent = dqv.Agent("dqv", "CartPole-v1", out=tmp_path, **SMALL)
    with pytest.raises(dqv.UsageError, match="Call learn first"):
        agent.plot()
    rows = agent.learn(800).metrics
    resumed = dqv.Agent.resume(tmp_path).learn(800)
    (line,) = resumed.plot().axes[0].lines
    returns = [row.get("charts/episodic_return") for row in rows + resumed.metrics]
    assert line.get_ydata().tolist() == [x for x in returns if x is not None]
    with pytest.raises(dqv.UsageError, match="needs a file"):
        resumed.watch()


def test_a_callback_sees_metrics_and_can_stop_the_run():
    agent, seen = dqv.Agent("dqv", "CartPole-v1", **SMALL), []

    def callback(row):
        seen.append((row["step"], agent.num_timesteps, "losses/td_loss" in row))
        return row["step"] < 400

    agent.learn(10_000, callback)
    assert seen == [(208, 208, True), (400, 400, True)]
    assert agent.num_timesteps == 400


def test_what_is_loaded_equals_what_was_saved_after_a_preset_changes(agent, saved, monkeypatch):
    monkeypatch.setitem(presets.PRESETS["fast"], "vector", {"learning_rate": 9.0, "gamma": 0.1})
    for loaded in dqv.Agent.load(saved), dqv.Agent.load(saved, "CartPole-v1"):
        assert loaded.config == agent.config
        assert loaded.observation_space == agent.observation_space
        np.testing.assert_array_equal(loaded.q_values(OBSERVATIONS), agent.q_values(OBSERVATIONS))


def test_a_loaded_agent_learns_on_from_its_weights(agent, saved):
    with pytest.raises(dqv.UsageError, match="no environment"):
        dqv.Agent.load(saved).learn(10)
    loaded = dqv.Agent.load(saved, "CartPole-v1").learn(48)
    assert (
        0 < np.abs(loaded.q_values(OBSERVATIONS / 20) - agent.q_values(OBSERVATIONS / 20)).max() < 1
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x[:-9],
        lambda x: b"",
        lambda x: x[:-1] + bytes([x[-1] ^ 1]),
        lambda x: x.replace(b"0.99", b"0.98"),
    ],
    ids=["short", "empty", "weight", "setting"],
)
def test_a_damaged_model_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(dqv.UsageError, match="is damaged"):
        dqv.Agent.load(saved)


def test_a_newer_or_foreign_model_is_refused(agent, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT", files.FORMAT + 1)
        agent.save(saved)
    with pytest.raises(dqv.UsageError, match="Upgrade dqv"):
        dqv.Agent.load(saved)
    safetensors.numpy.save_file({"x": np.zeros(1)}, saved)
    with pytest.raises(dqv.UsageError, match="not a dqv model"):
        dqv.Agent.load(saved)


def test_a_model_is_refused_for_other_spaces(saved):
    with pytest.raises(dqv.UsageError, match="was made for observations"):
        dqv.Agent.load(saved, "Acrobot-v1")


def test_arrays_that_are_not_contiguous_are_stored_right(tmp_path):
    array = np.arange(6.0).reshape(2, 3).T
    files.write_arrays(tmp_path / "x", "test", {"a": array}, {})
    np.testing.assert_array_equal(files.read_arrays(tmp_path / "x", "test")[0]["a"], array)


def test_single_frames_with_a_state_equal_gymnasiums_stacks():
    agent = dqv.Agent("dqn", "CartPole-v1", frame_stack=3)
    env = gymnasium.wrappers.FrameStackObservation(
        gymnasium.make("CartPole-v1"), 3, padding_type="zero"
    )
    state = lone_state = None
    for seed in 0, 1:
        stack = env.reset(seed=seed)[0]
        for time in range(5):
            action, state = agent.predict(stack[-1:], state, [time == 0], deterministic=True)
            np.testing.assert_array_equal(state[0][0], stack)
            assert action[0] == agent.predict(stack, deterministic=True)[0]
            lone_action, lone_state = agent.predict(
                stack[-1], lone_state, time == 0, deterministic=True
            )
            assert (lone_action.shape, lone_state[0].tolist()) == ((), state[0].tolist())
            stack = env.step(action[0])[0]
    with pytest.raises(dqv.UsageError, match="stacks of 3"):
        agent.predict(stack[-1])


class Tanh(eqx.Module):
    layers: eqx.nn.MLP

    def __init__(self, shape, key, width=8):
        self.layers = eqx.nn.MLP(shape[0], width, width, 1, jax.nn.tanh, key=key)

    def __call__(self, observation):
        return self.layers(observation)


def halved(t, online, frozen):
    return dqv.Targets(q=t.r_t / 2)


@pytest.mark.parametrize("torso", [Tanh, Tanh((1,), jax.random.key(0))], ids=["class", "instance"])
def test_own_parts_train_and_must_be_passed_again(torso, tmp_path):
    parts, path = {"rule": halved, "torso": torso}, tmp_path / "own.safetensors"
    agent = dqv.Agent("dqn", CompiledCounter(), **SMALL, **parts, n_steps=1, learning_rate=0.01)
    agent.learn(3_000).save(path)
    assert agent.weight_count == (16 + 72) + 9 * 16 + 17 * 2
    np.testing.assert_allclose(dqv.Agent.load(path, torso=torso).q_values([2.0]), 0.5, atol=0.03)
    for missing in parts:
        with pytest.raises(dqv.UsageError, match=f"its own {missing}"):
            dqv.Agent.load(path, CompiledCounter(), **{**parts, missing: None})
    with pytest.raises(dqv.UsageError, match="do not fit this torso"):
        dqv.Agent.load(path, rule=halved, torso=Tanh((1,), jax.random.key(0), width=9))


def test_a_name_in_a_model_file_is_never_imported(tmp_path, command):
    dqv.Agent("dqn", "toys:Counter-v0").save(path := tmp_path / "model.safetensors")
    arrays, facts = files.read_arrays(path, "dqv model")
    facts["settings"] |= {"env": "planted:Env-v0", "rule": "planted:rule"}
    files.write_arrays(path, "dqv model", arrays, facts)
    (tmp_path / "planted.py").write_text("rule = None")
    code, _, error = command(f"eval {path}")
    assert (code, "--env planted:Env-v0" in error) == (2, True)
    with pytest.raises(dqv.UsageError):
        dqv.Agent.load(path, HostCounter)
    assert "planted" not in sys.modules


def test_a_dropped_agent_frees_its_replay_at_once():
    agent = dqv.Agent("dqv", "CartPole-v1", **SMALL).learn(100)
    driver = weakref.ref(agent._session.driver)
    del agent
    assert driver() is None
