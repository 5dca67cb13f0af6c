"""The environments of several seeds, as one whose arrays have a first axis over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dqv.core.types import Observation, TimeStep, stacked
from dqv.envs.source import HostEnv


class SideBySide(HostEnv):
    def __init__(self, envs: Sequence[HostEnv]) -> None:
        self._envs, self.num_envs = envs, envs[0].num_envs

    def reset(self, seed: Any) -> Observation:
        """It takes a seed for each."""
        return stacked([env.reset(int(own)) for env, own in zip(self._envs, seed, strict=True)])

    def send(self, actions: np.ndarray) -> None:
        for env, own in zip(self._envs, actions, strict=True):
            env.send(own)

    def receive(self) -> TimeStep:
        return stacked([env.receive() for env in self._envs])

    def close(self) -> None:
        for env in self._envs:
            env.close()
