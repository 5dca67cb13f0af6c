"""Environments that the runs in data/ were made with. Leave them as they are."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Mixed(gymnasium.Env):
    """Every kind of input that is scaled, and a mask that format 1 did not read."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        bytes=spaces.Box(0, 255, (5, 5, 1), np.uint8),
        floats=spaces.Box(-np.inf, np.inf, (5, 5, 2)),
        doubles=spaces.Box(-np.inf, np.inf, (2,), np.float64),
        code=spaces.Discrete(2),
    )

    @staticmethod
    def observe(size):
        return {
            "bytes": np.arange(25, dtype=np.uint8).reshape(5, 5, 1) * np.uint8(size % 7),
            "floats": np.linspace(-size, 2 * size, 50, dtype=np.float32).reshape(5, 5, 2),
            "doubles": np.array([100 + size / 3, -size]),
            "code": size % 2,
        }

    @classmethod
    def examples(cls):
        return [cls.observe(size) for size in (1, 4, 1_000)]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(0), {}

    def step(self, action):
        self.time += 1
        return self.observe(self.time), 30.0 * action, self.time == 6, False, {}

    def action_masks(self):
        return [True, True, False]


gymnasium.register("Mixed-v0", Mixed)
