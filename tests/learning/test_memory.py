"""A GRU's arithmetic, the stretches that it learns from, and agents that need it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dqv
from dqv.core.randomness import fast_key_for
from dqv.core.types import Choice, Layout, Observation, Part, TimeStep
from dqv.experience.replay import UniformReplay
from dqv.learning.unrolling import unrolled_features
from dqv.networks.recurrent import Gru
from dqv.settings import Config
from toys import SMALL, CompiledCounter, HostCounter, Recall, agent_weights

LAYOUT = Layout((Part((1,), "float32"),), 2)
SHORT = {"memory": "gru", "memory_size": 8, "sequence_length": 4, "burn_in": 2}


def textbook_gru(gru, features, actions, hidden):
    (w_r, w_z, w_n), (u_r, u_z, u_n), (b_r, b_z, b_n) = (
        jnp.split(x, 3) for x in (gru.input_weight, gru.hidden_weight, gru.bias)
    )
    states = []
    for seen, action in zip(features, actions, strict=True):
        x = jnp.concatenate([seen, action == np.array([1, 2])], axis=1)
        r = jax.nn.sigmoid(x @ w_r.T + hidden @ u_r.T + b_r)
        z = jax.nn.sigmoid(x @ w_z.T + hidden @ u_z.T + b_z)
        hidden = z * hidden + (1 - z) * jnp.tanh(x @ w_n.T + b_n + r * (hidden @ u_n.T))
        states.append(hidden)
    return jnp.stack(states)


@pytest.mark.parametrize("steps", [1, 5])
def test_the_gru_and_its_gradient_are_the_textbooks(steps):
    rng = np.random.default_rng(0)
    gru, actions = Gru(3, 4, LAYOUT, rng), rng.integers(3, size=(steps, 2, 1)).astype(np.float32)
    features, hidden = (rng.normal(size=x).astype(np.float32) for x in [(steps, 2, 3), (2, 4)])

    def with_gradient(run):
        def loss(gru, features, hidden):
            return jnp.sin(run(gru, features, actions, hidden)).sum()

        return jax.tree.leaves(jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(gru, features, hidden))

    for ours, expected in zip(*map(with_gradient, (Gru.__call__, textbook_gru)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


CONFIG = Config(**SHORT, network="single", batch_size=40_000, buffer_size=16, n_steps=2)
REPLAY = UniformReplay(LAYOUT, CONFIG)
add = jax.jit(REPLAY.add)


@jax.jit
def drawn(state):
    sequences, rows = REPLAY.sample(state, fast_key_for(0, 0, 0), 0)
    history = sequences.history
    first_frames = history.observation_at(0).parts[0].ravel()
    return rows.number, first_frames[history.stretch] + history.time, first_frames, history.memory


@given(st.text("....t", min_size=1, max_size=30))
def test_stretches_favour_no_step_and_begin_with_the_memory_before_them(ends):
    def step(number, ends, idle=False):
        frame, flag = Observation((np.float32([[number]]),)), np.array([ends])
        return TimeStep(frame, np.zeros(1, np.float32), flag, flag, np.array([idle]), frame)

    def choice(number):
        return Choice(np.zeros(1, np.int32), None, np.full((1, 9), number + 1, np.float32))

    state = add(REPLAY.empty(), choice(0), step(0, False, idle=True))
    for number, end in enumerate(ends):
        state = add(state, choice(number), step(number + 1, end == "t"))
    numbers, by_history, firsts, memories = jax.device_get(drawn(state))
    counts = np.bincount(numbers)[state.ring.oldest[0] :]
    assert len(counts) == min(len(ends), 16)
    np.testing.assert_allclose(counts / counts.mean(), 1, atol=0.15)
    np.testing.assert_array_equal(by_history, numbers)
    begins_an_episode = np.array([end == "t" for end in "t" + ends])[firsts.astype(int)]
    np.testing.assert_array_equal(memories[:, 0], np.where(begins_an_episode, 0, firsts))


@pytest.mark.parametrize("env", [HostCounter, CompiledCounter])
def test_learning_sees_the_memories_that_acting_had(env):
    agent = dqv.Agent("dqv", env, **SMALL | SHORT | {"learning_starts": 400}, num_envs=2)
    driver = agent.learn(400)._session.driver
    state, replay = jax.device_get(driver.state), driver.algorithm.experience

    @jax.jit
    def unrolled_and_stored(state):
        sequences, rows = replay.sample(state.experience, fast_key_for(0, 0, 0), 0)
        model = state.learner.model
        features, _ = unrolled_features(model.network, model, sequences.history, 1)
        stored = replay.ring.record(state.experience.ring, *rows).memory
        return model.network.hidden_in(features), model.network.unpacked(stored).hidden

    unrolled, stored = unrolled_and_stored(state)
    assert np.ptp(stored) > 0.01
    np.testing.assert_allclose(unrolled, stored, atol=1e-5)


@pytest.mark.parametrize("name", ["dqv", "pqn", "rainbow"])
@pytest.mark.optimized
def test_a_cue_is_recalled_in_evaluation_and_through_predict(name):
    settings = {"memory": "gru", "memory_size": 16, "sequence_length": 4, "burn_in": 4}
    settings |= {"hidden_sizes": (16,), "batch_size": 32, "exploration_steps": 5_000}
    agent = dqv.Agent(name, Recall, env_kwargs={"delay": 3}, eval_interval=0, **settings)
    assert agent.learn(20_000).evaluate(20).mean_return == 1

    blank, asked = np.zeros((2, 2)), np.array([[0, 1], [0, 1]])
    state = agent.predict([[1, 0], [-1, 0]], deterministic=True)[1]
    for observation in [[-1, 0], [1, 0]], blank, blank:  # the first begins new episodes
        begins = [observation is not blank] * 2
        state = agent.predict(observation, state, begins, deterministic=True)[1]
    assert agent.predict(asked, state, deterministic=True)[0].tolist() == [0, 1]
    np.testing.assert_allclose(agent.q_values(asked, state=state).max(axis=1), 1, atol=0.2)
    with pytest.raises(dqv.UsageError, match="what predict last returned"):
        agent.predict(asked[0], state)


@pytest.mark.optimized
def test_a_cue_is_recalled_from_a_log_that_has_no_memories(tmp_path):
    recall = {"env_kwargs": {"delay": 7}, "hidden_sizes": (16,), "eval_interval": 0}
    dqv.Agent("dqn", Recall, **recall).evaluate(200, record=tmp_path / "log.npz", eval_eps=1)
    settings = {**SHORT, "memory_size": 16, "sequence_length": 8, "batch_size": 64}
    agent = dqv.Agent("dqn", Recall, dataset=tmp_path / "log.npz", **recall, **settings)
    assert agent.learn_offline(3_000).evaluate(20).mean_return == 1


def test_single_frames_and_stacks_give_the_same_memory():
    agent = dqv.Agent("dqn", HostCounter, frame_stack=2, **SHORT)
    by_frames = by_stacks = None
    for count in 1, 2, 3:
        by_frames = agent.predict([count], by_frames, count == 1, deterministic=True)[1]
        by_stacks = agent.predict([[count - 1], [count]], by_stacks, deterministic=True)[1]
    assert np.ptp(by_stacks) > 0
    np.testing.assert_array_equal(by_frames[-1], by_stacks)


@pytest.mark.parametrize("replay", ["proportional", "none"])
def test_a_resumed_run_with_memory_equals_an_unbroken_one(replay, tmp_path):
    settings = {**SMALL, **SHORT, "replay": replay, "num_envs": 2, "weight_averaging": 0.5}
    settings |= {"train_freq": 64, "final_eval_episodes": 0}
    whole = dqv.Agent("dqn", CompiledCounter, **settings).learn(1_200)
    dqv.Agent("dqn", CompiledCounter, out=tmp_path, **settings).learn(602)
    resumed = dqv.Agent.resume(tmp_path, CompiledCounter).learn(598)
    np.testing.assert_array_equal(agent_weights(resumed), agent_weights(whole))


def test_a_branch_before_the_memory_is_refused():
    with pytest.raises(dqv.UsageError, match="Set branch_after to 0"):
        dqv.Agent("dueling-dqv", Recall, memory="gru", branch_after=1)
