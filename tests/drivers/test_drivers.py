import math
import re

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import dqv
from dqv.experience.priorities import Rank
from dqv.learning.returns import n_step
from dqv.runs.plan import make_plan
from toys import SMALL, CompiledCounter, HostCounter, ReusingCounter, agent_weights, weights


def sampled(agent):
    driver = agent._session.driver

    @jax.jit
    def sample(state, key):
        return n_step(
            driver.algorithm.experience.sample(state, key, 0).sequences, agent.config.gamma
        )

    batches = [sample(driver.state.experience, jax.random.key(i)) for i in range(40)]
    return jax.tree.map(lambda *x: np.concatenate(x), *batches)


def unchanged(t, online, frozen):
    return dqv.Targets(q=online.q_tm1[t.a_tm1])


def assert_counts_up(agent):
    s_tm1, transition, s_t, _ = sampled(agent)
    before, after = s_tm1.parts[0].ravel(), s_t.parts[0].ravel()
    ends = (before == 3) & (transition.a_tm1 == 1)
    assert set(before) == {1, 2, 3, 4, 5}
    np.testing.assert_array_equal(transition.discount_t == 0, ends)
    np.testing.assert_array_equal(after[~ends], before[~ends] + 1)
    np.testing.assert_array_equal(transition.r_t, 1)
    assert all(3 <= row["charts/episodic_return"] <= 5 for row in agent.metrics)


@pytest.mark.parametrize(
    "make",
    [
        CompiledCounter,
        lambda: ReusingCounter,
        ReusingCounter,
        *(lambda m=m: SyncVectorEnv([HostCounter] * 4, autoreset_mode=m) for m in AutoresetMode),
    ],
    ids=["compiled", "factory", "instance", *(mode.value for mode in AutoresetMode)],
)
def test_every_stored_step_counts_up_by_one(make):
    agent = dqv.Agent("dqn", make(), **SMALL, n_steps=1, exploration_final_eps=1)
    assert_counts_up(agent.learn(1_200))


def test_a_resume_marks_the_break_in_open_episodes(tmp_path):
    settings = {**SMALL, "n_steps": 1, "exploration_final_eps": 1, "num_envs": 4}
    dqv.Agent("dqn", HostCounter, out=tmp_path, **settings).learn(200)
    for _ in range(5):
        agent = dqv.Agent.resume(tmp_path, HostCounter).learn(28)
    assert agent.num_timesteps == 340
    assert_counts_up(agent)


def test_playing_in_the_training_environment_between_calls_does_no_harm():
    env = HostCounter()
    agent = dqv.Agent("dqn", env, **SMALL, n_steps=1, exploration_final_eps=1)
    for _ in range(10):
        agent.learn(37)
        env.reset()
    assert_counts_up(agent)


def test_rewards_of_the_wrong_shape_are_refused():
    class TwoRewards(gymnasium.vector.VectorRewardWrapper):
        def rewards(self, rewards):
            return np.stack([rewards, rewards], axis=1)

    agent = dqv.Agent("dqn", TwoRewards(SyncVectorEnv([HostCounter] * 2)), **SMALL)
    with pytest.raises(dqv.UsageError, match=r"one reward.*\(2, 2\)"):
        agent.learn(10)


def test_a_vector_environment_that_ignores_reset_masks_works():
    env = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    agent = dqv.Agent("dqn", env, **SMALL, n_steps=1).learn(1_000)
    s_tm1, transition, s_t, _ = sampled(agent)
    before, after = (s.parts[0][transition.discount_t > 0, 0] for s in (s_tm1, s_t))
    np.testing.assert_allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
    np.testing.assert_array_equal(transition.r_t, 1)


@pytest.mark.parametrize(
    "settings",
    [{}, {"num_envs": 1, "frame_stack": 2, "replay": "proportional", "train_freq": 7}],
    ids=["default", "queued"],
)
def test_both_drivers_learn_the_same_from_the_same_transitions(settings):
    compiled, host = (
        dqv.Agent("dqv-max", env, **SMALL, **settings, acting_lag=0).learn(600)
        for env in (CompiledCounter(), HostCounter)
    )
    assert compiled.metrics[-1]["episodes"] == host.metrics[-1]["episodes"]
    np.testing.assert_allclose(agent_weights(compiled), agent_weights(host), atol=1e-4)


@pytest.mark.parametrize(
    ("env", "num_envs"), [(CompiledCounter, 1), (CompiledCounter, 70), (HostCounter, 3)]
)
def test_periods_count_steps_whatever_the_number_of_environments(env, num_envs):
    settings = {**SMALL, "train_freq": 8, "gradient_steps": 2, "num_envs": num_envs}
    # Without a gradient, each target update takes the target network a tenth of the way.
    settings |= {"tau": 0.1, "normalize_rewards": False, "rule": unchanged, "optimizer": "sgd"}
    agent = dqv.Agent("dqn", env, **settings)
    online = weights(agent._current.model.network)
    driver = agent.learn(1)._session.driver
    state = driver.state
    zeros = jax.tree.map(jax.numpy.zeros_like, state.learner.target_network)
    driver.state = state._replace(learner=state.learner._replace(target_network=zeros))
    done = len(range(50, driver.step // 8 * 8, 50))
    agent.learn(840 - driver.step)
    assert agent.metrics[-1]["updates"] == 2 * (840 - 40) // 8
    expected = (1 - 0.9 ** (len(range(50, 840, 50)) - done)) * online
    np.testing.assert_allclose(weights(driver.state.learner.target_network), expected, atol=1e-5)
    assert {row["step"] // 200 for row in agent.metrics[1:]} == {1, 2, 3, 4}


def test_ranks_are_not_recounted_at_every_update():
    driver = dqv.Agent("dqn", CompiledCounter(), **SMALL, replay="rank").learn(16)._session.driver
    program = (
        driver.programs.advance.lower(driver.snapshot, np.int32(0), np.int32(0)).compile().as_text()
    )
    # XLA likes to hoist work out of a loop that may not run, into the code around it.
    bodies = re.findall(r"^%\S+ \(.*?^}", program, re.DOTALL | re.MULTILINE)
    (ranking,) = [body for body in bodies if re.search(r"f32\[32768\]\S* fusion", body)]
    assert " while(" not in ranking


def test_a_soft_refresh_moves_the_frozen_copy_by_tau_each_period():
    settings = {**SMALL, "tau": 0.1, "target_update_interval": 2, "normalize_rewards": False}
    agent = dqv.Agent("dqn", CompiledCounter(), **settings, num_envs=4).learn(100)
    driver = agent._session.driver
    frozen, online = (
        weights(driver.state.learner.target_network),
        weights(driver.state.learner.model.network),
    )
    agent.learn(4)
    expected = online + 0.9**2 * (frozen - online)
    np.testing.assert_allclose(weights(driver.state.learner.target_network), expected, atol=1e-6)


@pytest.mark.parametrize("env", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_a_seed_gives_one_run_whatever_is_logged_or_evaluated(env):
    def run(**settings):
        return agent_weights(dqv.Agent("dqv", env, **{**SMALL, **settings}).learn(600))

    first = run(seed=1)
    np.testing.assert_array_equal(first, run(seed=1, log_interval=36, eval_interval=250))
    assert np.abs(first - run(seed=2)).max() > 0.1


def test_neighbouring_seeds_share_no_environment():
    def first_observations(env, seed):
        agent = dqv.Agent("dqv", env, **SMALL, seed=seed).learn(4)
        frames = agent._session.driver.state.experience.ring.frames.parts[0]
        return {tuple(frame.tolist()) for frame in frames[0]}

    for env in "CartPole-v1", "gymnasium:CartPole-v1":
        assert len(first_observations(env, 0) | first_observations(env, 1)) == 2 * 16


@pytest.mark.parametrize("replay", ["rank", "proportional"])
def test_mapped_seeds_learn_what_single_ones_do(replay):
    plan = make_plan(CompiledCounter(), {**SMALL, "agent": "dqn", "replay": replay})

    def trained(seeds):
        plans = [plan.with_settings(seed=seed) for seed in seeds]
        driver = plan.driver([plan.start(plan.new_model()) for plan in plans])
        driver.advance(40)
        return weights(driver.model(len(seeds) - 1))

    np.testing.assert_allclose(trained([3, 4]), trained([4]), atol=1e-4)


@pytest.mark.parametrize("replay", ["uniform", "proportional", "rank"])
def test_the_replay_is_updated_in_place(replay, monkeypatch):
    monkeypatch.setattr(Rank, "rerank", lambda _, state: state)  # it rebuilds the tree, but rarely
    settings = {**SMALL, "buffer_size": 400_000, "frame_stack": 2, "replay": replay}
    driver = dqv.Agent("dqn", CompiledCounter(), **settings).learn(4)._session.driver
    program = (
        driver.programs.advance.lower(driver.snapshot, np.int32(0), np.int32(0)).compile().as_text()
    )
    assert largest_copy(program) < 40_000
    keeps_its_argument = jax.jit(lambda carry: driver.programs.advance.__wrapped__(carry, 0, 1))
    assert largest_copy(keeps_its_argument.lower(driver.snapshot).compile().as_text()) > 400_000


def largest_copy(program):
    shapes = re.findall(r"= \w+\[([\d,]*)\]\S* copy\(", program)
    return max(math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes)
