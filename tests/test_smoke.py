"""A short tour of the public API that reaches every dependency.

CI runs it again without the extras, which could hide a missing one.
"""

import functools

import numpy as np
import pytest
from PIL import Image

import dqv

BRIEF = {
    "total_timesteps": 200,
    "hidden_sizes": (16,),
    "num_envs": 2,
    "batch_size": 8,
    "buffer_size": 400,
    "learning_starts": 40,
    "log_interval": 100,
    "eval_interval": 0,
    "eval_max_steps": 30,
    "final_eval_episodes": 2,
}
ATARI_GAMES = 8
ATARI_STEP_LIMIT = 270  # random play loses about half of its games of Breakout by then
ENVIRONMENTS = {
    "CartPole-v1": {},
    "gymnasium:CartPole-v1": {},
    "MinAtar/Breakout-v1": {},
    "BreakoutDeterministic-v4": {
        "env_kwargs": {"max_num_frames_per_episode": 4 * ATARI_STEP_LIMIT},
        "num_envs": ATARI_GAMES,
        "learning_starts": ATARI_GAMES * ATARI_STEP_LIMIT,
        "total_timesteps": ATARI_GAMES * (ATARI_STEP_LIMIT + 20),
    },
}


@pytest.fixture(scope="module")
def trained():
    """Gives the agent for an environment, and trains each only once."""
    return functools.cache(lambda env: dqv.Agent("dqv", env, **BRIEF | ENVIRONMENTS[env]).learn())


@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_a_trained_agent_predicts_the_same_after_loading(trained, env, tmp_path):
    agent = trained(env)
    assert agent.metrics[-1]["updates"] > 0
    assert agent.metrics[-1]["episodes"] > 0
    agent.save(tmp_path / "agent.safetensors")
    loaded = dqv.Agent.load(tmp_path / "agent.safetensors")

    space, frames = agent.observation_space, agent.config.frame_stack
    observation = np.ones((frames, *space.shape) if frames > 1 else space.shape, space.dtype)
    q_values = agent.q_values(observation)
    assert np.isfinite(q_values).all()
    np.testing.assert_array_equal(loaded.q_values(observation), q_values)
    action, _ = loaded.predict(observation, deterministic=True)
    assert action == q_values.argmax()


def test_some_atari_games_are_reset_while_others_go_on(trained):
    """Such a partial reset hangs in ale-py 0.12.0."""
    agent = trained("BreakoutDeterministic-v4")
    before_limit = [row for row in agent.metrics if row["step"] < ATARI_GAMES * ATARI_STEP_LIMIT]
    assert 0 < before_limit[-1]["episodes"] < ATARI_GAMES <= agent.metrics[-1]["episodes"]


@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_an_agent_is_filmed(trained, env, tmp_path):
    agent = trained(env)
    agent.watch(tmp_path / "film.gif", eval_max_steps=3)
    with Image.open(tmp_path / "film.gif") as film:
        assert film.format == "GIF"
    agent.watch(tmp_path / "film.mp4", eval_max_steps=3)
    assert b"ftyp" in (tmp_path / "film.mp4").read_bytes()[:12]


def test_a_run_is_resumed_and_reported(tmp_path):
    runs = tmp_path / "runs"
    for name, gamma in {"near": 0.9, "far": 0.99}.items():
        dqv.train("dqv", "CartPole-v1", out=runs / name, seeds=range(5), gamma=gamma, **BRIEF)
    resumed = dqv.resume(runs / "far", total_timesteps=400, progress_bar=True)
    assert [result["step"] for result in resumed] == [400] * 5

    tables = dqv.report(runs, out=tmp_path / "report.html")
    assert len(tables["final-scores"].rows) == 2
    ((*_, verdict),) = tables["probability-of-improvement"].rows
    assert verdict in ("better", "worse", "cannot tell")
    assert "Final scores" in (tmp_path / "report.html").read_text("utf-8")
