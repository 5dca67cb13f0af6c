"""Writes played episodes as a log, in the environment's own observations and actions."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqv.core.errors import UsageError
from dqv.core.types import HostOrDevice, Observation
from dqv.envs.leaves import Words, flat_name
from dqv.envs.space_json import to_json
from dqv.envs.spaces import Spaces
from dqv.logs.columns import MASKS, SPACES


class Steps(NamedTuple):
    observation: Observation
    action: HostOrDevice
    outcome: Observation


class Recording:
    def __init__(self, path: str | Path, spaces: Spaces) -> None:
        """This refuses now what could not be written later."""
        self.path, self._spaces = Path(path).expanduser(), spaces
        self._episodes: list[dict[str, np.ndarray]] = []
        if self.path.suffix.lower() != ".npz":
            raise UsageError(f"cannot write {self.path.name} as a log. End its name in .npz.")
        if os.path.lexists(self.path):
            raise UsageError(f"{self.path} exists, and dqv never overwrites a log. Choose another.")
        if any(isinstance(leaf, Words) for leaf in spaces.leaves):
            raise UsageError("an .npz file cannot hold Text or OneOf observations. Use Minari.")

    def add(self, steps: Steps, rewards: np.ndarray, ends_truly: bool) -> None:
        """One episode."""
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        columns = {
            "actions": self._spaces.actions.values(steps.action),
            "rewards": rewards.copy(),
            "terminations": is_last & ends_truly,
            "truncations": is_last & (not ends_truly),
        }
        for prefix, observation in ("", steps.observation), ("next_", steps.outcome):
            for path, values in self._spaces.decoded(observation).items():
                columns[flat_name((f"{prefix}observations", *path))] = values
            if observation.mask is not None:
                columns[prefix + MASKS[0]] = observation.mask.copy()
        self._episodes.append(columns)

    def write(self) -> None:
        columns: dict[str, Any] = {
            name: np.concatenate([episode.pop(name) for episode in self._episodes])
            for name in list(self._episodes[0])
        }
        columns[SPACES] = json.dumps(
            [to_json(self._spaces.observation), to_json(self._spaces.action)]
        )
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("xb") as file:
                np.savez_compressed(file, **columns)
        except OSError as error:
            raise UsageError(
                f"cannot write {self.path}: {error.strerror}. Choose another."
            ) from None
