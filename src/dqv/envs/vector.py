"""The user's own vector environment, in any of Gymnasium's three autoreset modes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from dqv.core.errors import UsageError
from dqv.core.types import Observation, TimeStep
from dqv.envs import contract, masks
from dqv.envs.source import HostEnv
from dqv.envs.spaces import MASK, Spaces


class VectorEnvs(HostEnv):
    def __init__(self, vector: VectorEnv, spaces: Spaces) -> None:
        self.vector, self.spaces, self.num_envs = vector, spaces, vector.num_envs
        # Vector environments may share one metadata dict, so their own attribute comes first.
        declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", declared))
        self._mask_method = masks.mask_method(vector)
        if self._mask_method and self._mode is AutoresetMode.SAME_STEP:
            raise UsageError(
                "this vector environment resets before action_masks() can be asked about an "
                "episode's last state. Use another autoreset_mode, or pass a function that makes "
                "one environment."
            )
        self._nobody = np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> Observation:
        self._resetting = self._nobody
        return self._observation(*contract.checked_reset(self.vector.reset, seed=seed))

    def send(self, actions: np.ndarray) -> None:
        self._actions = self.spaces.actions.values(actions)
        if isinstance(self.vector, AsyncVectorEnv):
            self.vector.step_async(self._actions)

    def receive(self) -> TimeStep:
        batch, rewards, terminated, truncated, info = contract.checked_step(
            self._finish_step, self._actions
        )
        reward, terminal, last = contract.checked_outcome(
            rewards, terminated, truncated, self.num_envs
        )
        idle = self._resetting
        outcome = observation = self._observation(batch, info)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = last
        elif last.any() and self._mode is AutoresetMode.SAME_STEP:
            outcome = observation.with_rows(last, self._final_observation(info, last))
        elif last.any():
            reset = contract.checked_reset(self.vector.reset, options={"reset_mask": last.copy()})
            observation = outcome.with_rows(last, self._observation(*reset).rows(last))
        return TimeStep(outcome, reward, terminal, last, idle, observation)

    def close(self) -> None:
        """It stays the user's to close."""

    def _finish_step(self, actions: np.ndarray) -> Any:
        if isinstance(self.vector, AsyncVectorEnv):
            return self.vector.step_wait()
        return self.vector.step(actions)

    def _observation(self, batch: Any, info: Any) -> Observation:
        values = self.spaces.read(batch, (self.num_envs,))
        answers = self._mask_method() if self._mask_method else [None] * self.num_envs
        infos = infos_of_each(info, self.num_envs)
        return self.spaces.encode(values, masks.legal_by(infos, answers, self.spaces))

    def _final_observation(self, info: Any, last: np.ndarray) -> Observation:
        ended = np.flatnonzero(last)
        if isinstance(info, list):
            observations = [info[index]["final_obs"] for index in ended]
            infos = [info[index].get("final_info", {}) for index in ended]
        else:
            observations = [info["final_obs"][index] for index in ended]
            final_infos = infos_of_each(info.get("final_info", {}), self.num_envs)
            infos = [final_infos[index] for index in ended.tolist()]
        legal = masks.legal_by(infos, [None] * len(ended), self.spaces)
        return self.spaces.encode(self.spaces.read_each(observations), legal)


def infos_of_each(info: Any, count: int) -> Sequence[Mapping[str, Any]]:
    """As far as dqv reads them."""
    if isinstance(info, list):
        return info
    if MASK not in info:
        return [{}] * count
    is_given = info.get(f"_{MASK}", [True] * count)
    return [{MASK: info[MASK][index]} if is_given[index] else {} for index in range(count)]
