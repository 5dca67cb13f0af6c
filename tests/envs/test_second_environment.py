"""Evaluation and video play the user's environment, and leave the one that trains alone."""

import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils import EzPickle

import dqv
from toys import SMALL, HostCounter, HostTable, agent_weights


class Rebuilt(HostTable, EzPickle):
    def __init__(self):
        HostTable.__init__(self)
        EzPickle.__init__(self)
        self.handle = threading.Lock()


def test_what_was_set_after_construction_holds_in_evaluation():
    env = Rebuilt()
    env.table = env.table._replace(rewards=[[7, 7]], limit=2)
    agent = dqv.Agent("dqn", env, **{**SMALL, "eval_interval": 50}).learn(50)
    assert agent.metrics[-1]["eval/mean_return"] == agent.evaluate(2).mean_return == 14


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_evaluation_lasts_as_long_as_a_vector_environments_own_limit(mode):
    env = gymnasium.make_vec("CartPole-v1", 2, vectorization_mode=mode, max_episode_steps=2_000)
    assert dqv.Agent("dqn", env).config.eval_max_steps == 2_000


class Drawable(HostCounter):
    render_mode = "rgb_array"

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def test_filming_from_a_callback_does_not_disturb_training(tmp_path):
    plain = dqv.Agent("dqn", Drawable(), **SMALL).learn(400)
    filmed = dqv.Agent("dqn", env := Drawable(), **SMALL)
    filmed.learn(400, lambda _: filmed.watch(tmp_path / "film.gif"))
    assert env.steps == 400
    np.testing.assert_array_equal(agent_weights(filmed), agent_weights(plain))
    with pytest.raises(dqv.UsageError, match="is being trained on"):
        filmed.learn(400, lambda _: filmed.evaluate(1, gymnasium.Wrapper(env)))


class Licensed(HostCounter):
    in_use = False

    def __init__(self):
        if Licensed.in_use:
            raise RuntimeError("the licence is taken")
        Licensed.in_use = True
        super().__init__()

    def close(self):
        Licensed.in_use = False


@pytest.mark.parametrize("num_envs", [1, 16])
def test_an_environment_that_can_exist_only_once_is_refused_at_the_start(num_envs, tmp_path):
    rows = []
    with pytest.raises(dqv.UsageError, match=r"the licence is taken.*pass that object"):
        dqv.train("dqn", Licensed, num_envs=num_envs, out=tmp_path / "run", callback=rows.append)
    assert (rows, list(Path(tmp_path).iterdir()), Licensed.in_use) == ([], [], False)


def test_an_object_that_cannot_be_copied_is_refused_at_the_start_or_played_after_training():
    env = HostCounter()
    env.handle = threading.Lock()
    with pytest.raises(dqv.UsageError, match="cannot be copied"):
        dqv.Agent("dqn", env, **{**SMALL, "eval_interval": 100}).learn(200)
    assert env.steps == 0
    assert dqv.Agent("dqn", env, **SMALL).learn(50).evaluate(2).mean_return >= 3
