"""A Python environment with a Dict observation, one entry of which is a mask."""

import gymnasium
import numpy as np
from gymnasium import spaces

ID = "MaskedCartPole-v0"


class MaskedCartPole(gymnasium.ObservationWrapper):
    """Near an end of the track, the cart may not be pushed outwards."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1", disable_env_checker=True))
        pair = spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space = spaces.Dict(
            cart=pair, pole=pair, action_mask=spaces.MultiBinary(2)
        )

    def observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        place = float(observation[0])
        legal = np.array([place > -2, place < 2], np.int8)
        return {"cart": observation[:2], "pole": observation[2:], "action_mask": legal}


gymnasium.register(ID, lambda: MaskedCartPole())
