"""Gymnasium environments, stepped one after another in this process."""

from collections.abc import Iterable, Sequence

import gymnasium
import numpy as np

from dqv.core.types import Observation, TimeStep
from dqv.envs import contract, masks
from dqv.envs.source import HostEnv
from dqv.envs.spaces import Spaces


class SerialEnvs(HostEnv):
    """One that ends is reset in the same step."""

    def __init__(self, envs: Sequence[gymnasium.Env], spaces: Spaces, owned: bool = True) -> None:
        self.envs, self.spaces, self.num_envs, self._owned = envs, spaces, len(envs), owned
        self._mask_methods = [masks.mask_method(env) for env in envs]
        self._nobody = np.zeros(self.num_envs, bool)
        self._first_sights: dict[int, Sequence] = {}  # what each one's last reset gave
        self._resting: dict[int, Sequence] = {}  # with what stands in for their steps

    def reset(self, seed: int) -> Observation:
        self._resting = {}
        return self._reset({index: seed + index for index in range(self.num_envs)})

    def send(self, actions: np.ndarray) -> None:
        self._actions = self.spaces.actions.values(actions)

    def receive(self) -> TimeStep:
        results = [
            self._resting.get(lane) or contract.checked_step(env.step, self._actions[lane])
            for lane, env in enumerate(self.envs)
        ]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        reward, terminal, last = contract.checked_outcome(
            rewards, terminated, truncated, self.num_envs
        )
        # Encoding copies, so it comes before a reset can overwrite the environment's arrays.
        ends = last.tolist()
        answers = map(masks.ask, self._mask_methods, ends, strict=True)
        outcome = observation = self._observation(observations, infos, answers)
        if any(ends):
            observation = outcome.with_rows(last, self._reset(dict.fromkeys(np.flatnonzero(last))))
        return TimeStep(outcome, reward, terminal, last, self._nobody, observation)

    def rest(self, lanes: np.ndarray) -> None:
        for lane in np.flatnonzero(lanes).tolist():
            observation, info = self._first_sights[lane]
            self._resting[lane] = observation, 0.0, False, False, info

    def close(self) -> None:
        if self._owned:
            for env in self.envs:
                env.close()

    def _reset(self, seeds: dict) -> Observation:
        results = [contract.checked_reset(self.envs[i].reset, seed=seeds[i]) for i in seeds]
        self._first_sights.update(zip(seeds, results, strict=True))
        observations, infos = zip(*results, strict=True)
        return self._observation(
            observations, infos, (masks.ask(self._mask_methods[i]) for i in seeds)
        )

    def _observation(
        self, observations: Sequence, infos: Sequence, answers: Iterable
    ) -> Observation:
        values = self.spaces.read_each(observations)
        return self.spaces.encode(values, masks.legal_by(infos, answers, self.spaces))
