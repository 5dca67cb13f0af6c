import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import dqv
from toys import SMALL, GymnaxStyle

MASKS = np.array([[1, 1, 0], [0, 1, 1]], np.int8)
REWARDS = np.array([[-1, -2, 50], [50, -2, -1]])  # what is illegal would pay most
WITH_MASK = spaces.Dict(state=spaces.Discrete(2), action_mask=spaces.MultiBinary(3))
RANDOM = {**SMALL, "gamma": 0.5, "exploration_final_eps": 1, "exploration_repeat": 1}


class Alternating(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        assert MASKS[self.time % 2, action], "illegal action"
        reward, self.time = REWARDS[self.time % 2, action], self.time + 1
        return self.observe(), reward, False, self.time == 3, self.info()

    def observe(self):
        return self.time % 2

    def info(self):
        return {}


class ByInfo(Alternating):
    def info(self):
        return {"action_mask": MASKS[self.time % 2]}


class ByMethod(Alternating):
    def action_masks(self):
        return MASKS[self.time % 2].astype(bool).tolist()


class ByObservation(Alternating):
    observation_space = WITH_MASK

    def observe(self):
        return {"state": self.time % 2, "action_mask": MASKS[self.time % 2]}


class Compiled(GymnaxStyle):
    def observation_space(self, params):
        return WITH_MASK

    def action_space(self, params):
        return Alternating.action_space

    def begin(self, key):
        return jnp.int32(0)

    def observe(self, time):
        return {"state": time % 2, "action_mask": jnp.array(MASKS)[time % 2]}

    def move(self, key, time, action):
        return time + 1, jnp.array(REWARDS)[time % 2, action], jnp.bool_(False), time == 2


FORMS = {
    "info": lambda: ByInfo,
    "method": lambda: ByMethod,
    "method under a wrapper": lambda: lambda: gymnasium.wrappers.TimeLimit(ByMethod(), 9),
    "method of a vector": lambda: SyncVectorEnv([ByMethod] * 16),
    "infos in a list": lambda: DictInfoToList(
        SyncVectorEnv([ByInfo] * 16, autoreset_mode=AutoresetMode.SAME_STEP)
    ),
    "observation": lambda: ByObservation,
    "compiled": Compiled,
}


@pytest.mark.parametrize("form", FORMS)
def test_illegal_actions_are_neither_taken_nor_valued(form):
    agent = dqv.Agent("dqn", FORMS[form](), **RANDOM, learning_rate=3e-3).learn(8_000)
    state = ByObservation().reset()[0] if agent.observation_space == WITH_MASK else 0
    # The untrained Q of an illegal action is near 0, and would lift these towards -1 and -2.
    np.testing.assert_allclose(agent.q_values(state)[:2], [-2, -3], atol=0.06)
    assert agent.state_value(state, MASKS[0]) == pytest.approx(-2, abs=0.06)
    assert agent.evaluate(2).returns == [-3, -3]
    assert max(agent.evaluate(5, eval_eps=1).returns) <= -3


def test_of_a_stack_of_masks_the_newest_holds():
    env = gymnasium.wrappers.FrameStackObservation(ByObservation(), 2)
    assert max(dqv.Agent("dqn", env).evaluate(5, eval_eps=1).returns) <= -3


def test_predict_and_state_value_read_a_mask_in_the_observation():
    agent = dqv.Agent("dqn", ByObservation, exploration_final_eps=1)
    for only in range(3):
        observation = {"state": 0, "action_mask": np.eye(3, dtype=np.int8)[only]}
        assert set(agent.predict([observation] * 20)[0]) == {only}
        assert agent.state_value(observation) == agent.q_values(observation)[only]


@pytest.mark.parametrize(
    ("mask", "message"),
    [([0, 2], "one entry for each action"), ([0, 1, 2], "1 for a legal action")],
)
def test_a_list_of_legal_actions_is_not_taken_for_a_mask(mask, message):
    class Listing(Alternating):
        def action_masks(self):
            return mask

    with pytest.raises(dqv.UsageError, match=message):
        dqv.Agent("dqn", Listing, **SMALL).learn(16)
    with pytest.raises(dqv.UsageError, match=message):
        dqv.Agent("dqn", Alternating).predict(0, action_masks=mask)
