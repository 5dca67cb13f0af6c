import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing

import dqv
from dqv.envs.atari import atari_ids
from dqv.envs.registry import find_source
from dqv.runs.plan import make_plan
from dqv.settings import Config


def opened(name, env_kwargs=None, **settings):
    env = find_source(name, env_kwargs or {}).open(Config(**settings))
    return env, env.reset(0)


def step(env, *actions):
    env.send(np.array(actions, np.int32))
    return env.receive()


@pytest.mark.parametrize(
    ("name", "own_skip", "wrapper_skip"),
    [("PongNoFrameskip-v4", 1, 4), ("PongDeterministic-v4", 4, 1)],
)
def test_observations_equal_gymnasiums_preprocessing(name, own_skip, wrapper_skip):
    ours, _ = opened(name, noop_max=0)
    game = gymnasium.make("PongNoFrameskip-v4", frameskip=own_skip)
    theirs = AtariPreprocessing(game, noop_max=0, frame_skip=wrapper_skip)
    theirs.reset(seed=0)
    for action in np.random.default_rng(0).integers(6, size=200):
        timestep, (frame, reward, *_) = step(ours, action), theirs.step(action)
        assert np.abs(timestep.observation.parts[0][0].astype(int) - frame).max() <= 1
        assert timestep.reward[0] == reward


@pytest.mark.parametrize(
    ("name", "sticky"),
    [("PongDeterministic-v4", False), ("PongNoFrameskip-v4", False), ("ALE/Pong-v5", True)],
)
def test_a_step_is_four_frames_and_only_v5_is_sticky(name, sticky):
    env, _ = opened(name, noop_max=0, num_envs=2)
    frames = np.array([step(env, a, a).observation.parts[0] for a in [2, 3] * 20])
    assert (frames[:, 0] != frames[:, 1]).any() == sticky
    env.send(np.zeros(2, np.int32))
    assert env.emulator.recv()[-1]["episode_frame_number"].tolist() == [4 * 41] * 2


def test_every_game_has_all_three_ids():
    assert len(atari_ids()) >= 3 * 100
    assert atari_ids()["MsPacmanDeterministic-v4"]["game"] == "ms_pacman"


def test_a_lost_life_ends_the_bootstrap_but_not_the_episode():
    env, _ = opened("SpaceInvadersDeterministic-v4", terminal_on_life_loss=True)
    steps = [step(env, 1)]
    while not steps[-1].last[0]:
        steps.append(step(env, 1))
    assert sum(timestep.terminal[0] for timestep in steps) == 3
    rewards = [timestep.reward[0] for timestep in steps if timestep.reward[0]]
    assert min(rewards) >= 5
    assert not any(reward % 5 for reward in rewards)


def test_the_last_frame_of_a_cut_episode_is_kept():
    uncut, _ = opened("PongDeterministic-v4", noop_max=0)
    cut, first = opened("PongDeterministic-v4", {"max_num_frames_per_episode": 120}, noop_max=0)
    for _ in range(30):
        expected, timestep = step(uncut, 2), step(cut, 2)
    assert (timestep.last[0], timestep.terminal[0]) == (True, False)
    np.testing.assert_array_equal(timestep.outcome.parts[0], expected.observation.parts[0])
    np.testing.assert_array_equal(timestep.observation.parts[0], first.parts[0])


@pytest.fixture(scope="module")
def invader():
    settings = {"num_envs": 2, "buffer_size": 400, "learning_starts": 2_000, "log_interval": 100}
    return dqv.Agent("dueling", "SpaceInvadersDeterministic-v4", **settings).learn(2_100)


def test_scores_are_whole_while_the_learner_sees_clipped_rewards(invader):
    scores = [row.get("charts/episodic_return") for row in invader.metrics]
    assert [score for score in scores if score]
    assert all(score >= 10 and 2 * score % 5 == 0 for score in scores if score)
    assert np.max(invader._session.driver.state.experience.ring.records.reward) == 1


def test_a_film_shows_the_episode_that_evaluation_scores(invader, tmp_path):
    limits = {"eval_max_steps": 150, "eval_eps": 0.5}
    evaluation = invader.evaluate(2, **limits)
    assert invader.watch(tmp_path / "film.mp4", 2, saliency=True, **limits) == evaluation.returns
    assert evaluation.capped == 2
    assert max(evaluation.returns) > 0


@pytest.mark.parametrize(
    ("agent", "preset", "expected"),
    [
        ("dqn", "nature", (4, 10_000, 0.1, 2.5e-4, 0.05, 4_500, True)),
        ("dqv", "dqv-paper", (1, 10_000, 0.1, 2.5e-4, 0.05, 4_500, False)),
        ("dueling", "dueling-paper", (4, 30_000, 0.01, 2.5e-4, 0.001, 27_000, True)),
        ("prioritized-dueling", "dueling-paper", (4, 30_000, 0.01, 6.25e-5, 0.001, 27_000, True)),
    ],
)
def test_presets_hold_the_papers_numbers(agent, preset, expected):
    settings = {"agent": agent, "preset": preset, "buffer_size": 100}
    c = make_plan("PongDeterministic-v4", settings).config
    learning = c.train_freq, c.target_update_interval, c.exploration_final_eps, c.learning_rate
    assert (*learning, c.eval_eps, c.eval_max_steps, c.terminal_on_life_loss) == expected
    assert (c.value_learning_rate, c.watkins_cut) == (c.learning_rate, False)


def test_an_episode_opens_with_one_to_noop_max_no_ops():
    env, _ = opened(
        "PongDeterministic-v4", {"max_num_frames_per_episode": 8}, noop_max=3, num_envs=4
    )
    counts = set()
    for _ in range(12):
        env.send(np.zeros(4, np.int32))
        counts |= set((env.emulator.recv()[-1]["episode_frame_number"] - 4).tolist())
        while not step(env, 0, 0, 0, 0).last.all():
            pass
    assert counts == {1, 2, 3}
