"""Atari games, on ale-py's vector environment."""

import functools
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from dqv.core.errors import UsageError, unknown
from dqv.core.machine import usable_cores
from dqv.core.types import Observation, TimeStep
from dqv.envs.source import HostEnv, Source
from dqv.envs.spaces import Spaces
from dqv.settings import Config

FRAME_SKIP = 4
_EVALUATION_WIDTH = 10
_MAX_FRAMES = 108_000
_NEVER = 2**30
_PROTOCOLS: dict[str, dict[str, Any]] = {
    "{}Deterministic-v4": {"repeat_action_probability": 0.0, "maxpool": False},
    "{}NoFrameskip-v4": {"repeat_action_probability": 0.0, "maxpool": True},
    "ALE/{}-v5": {"repeat_action_probability": 0.25, "maxpool": True},
}
_USER_OPTIONS = {  # with their ranges
    "repeat_action_probability": (0, 1),
    "full_action_space": (False, True),
    "max_num_frames_per_episode": (1, _NEVER),
}


@functools.cache
def atari_ids() -> dict[str, dict[str, Any]]:
    """Every id, with the emulator options that it stands for."""
    games = {
        spec.name: spec.kwargs["game"]
        for spec in gymnasium.registry.values()
        if spec.namespace == "ALE"
    }
    return {
        pattern.format(name): {"game": game, **options}
        for name, game in games.items()
        for pattern, options in _PROTOCOLS.items()
    }


class _Emulator(AtariVectorEnv):
    metadata: dict[str, Any] = {}  # noqa: RUF012  (it would write into that of every VectorEnv)


class AtariSource(Source):
    reuses_evaluation_envs = maps_seeds = True
    bytes_per_env = 2 * 2**20
    frames_per_second = 60 / FRAME_SKIP

    def __init__(self, name: str, env_kwargs: dict[str, Any]) -> None:
        for key, value in env_kwargs.items():
            if key not in _USER_OPTIONS:
                raise unknown("Atari option", key, _USER_OPTIONS)
            low, high = _USER_OPTIONS[key]
            if not (isinstance(value, int | float) and low <= value <= high):
                raise UsageError(f"{key} must be from {low} to {high}, not {value!r}.")
        self.name = name
        self.options = {**atari_ids()[name], **env_kwargs}
        frames = self.options.pop("max_num_frames_per_episode", _MAX_FRAMES)
        self.time_limit = self._max_steps = math.ceil(frames / FRAME_SKIP)
        frame = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
        self._actions = self._emulator(1, 0).ale.get_action_set()
        self.spaces = Spaces(frame, gymnasium.spaces.Discrete(len(self._actions)))

    @property
    def family(self) -> str:
        return "atari"

    def action_names(self, config: Config) -> list[str]:
        return [action.name.lower() for action in self._actions]

    def open(self, config: Config) -> HostEnv:
        return self._open(config, config.num_envs)

    def open_for_evaluation(self, config: Config, episodes: int) -> HostEnv:
        return self._open(config, min(episodes, _EVALUATION_WIDTH))

    def open_for_filming(self, config: Config) -> tuple[HostEnv, Callable[[], np.ndarray]]:
        colour = {"grayscale": False, "img_height": 210, "img_width": 160}
        env = _Filmed(self._open(config, 1), self._open(config, 1, **colour))
        return env, lambda: env.picture

    def _open(self, config: Config, num_envs: int, **picture: Any) -> AtariEnvs:
        emulator = self._emulator(num_envs, config.noop_max, **picture)
        return AtariEnvs(
            emulator, self._max_steps, config.terminal_on_life_loss, config.noop_max > 0
        )

    def _emulator(self, num_envs: int, noop_max: int, **picture: Any) -> AtariVectorEnv:
        # By default it would clip rewards, press FIRE and stack frames. The first two change the
        # game, and the learner does its own clipping and stacking.
        return _Emulator(
            num_envs=num_envs,
            num_threads=min(num_envs, usable_cores()),
            frameskip=FRAME_SKIP,
            stack_num=1,
            noop_max=noop_max + 1,  # it draws fewer than this
            reward_clipping=False,
            use_fire_reset=False,
            autoreset_mode="SameStep",
            max_num_frames_per_episode=_NEVER,  # at its own cut, the last frame is a stale one
            **self.options,
            **picture,
        )


class AtariEnvs(HostEnv):
    def __init__(
        self, emulator: AtariVectorEnv, time_limit: int, life_loss_ends: bool, has_noops: bool
    ) -> None:
        self.emulator, self.num_envs = emulator, emulator.num_envs
        self._time_limit, self._life_loss_ends = time_limit, life_loss_ends
        self._has_noops = has_noops

    def reset(self, seed: int) -> Observation:
        frames, info = self._after_a_noop(*self.emulator.reset(seed=seed))
        self._lives, self._steps = info["lives"], np.zeros(self.num_envs, int)
        return Observation((frames[:, 0],))

    def send(self, actions: np.ndarray) -> None:
        self.emulator.send(actions)

    def receive(self) -> TimeStep:
        frames, reward, over, _, info = self.emulator.recv()
        terminal = over | (self._life_loss_ends & (info["lives"] < self._lives))
        outcome = frames.copy() if over.any() else frames
        if over.any():  # final_obs is valid for these alone
            outcome[over] = info["final_obs"][over]
        cut = ~over & (self._steps + 1 >= self._time_limit)
        if cut.any():
            frames, info = self.emulator.reset(options={"reset_mask": cut})
        last, idle = over | cut, np.zeros_like(over)
        if last.any():
            frames, info = self._after_a_noop(frames, info)
        self._lives, self._steps = info["lives"], np.where(last, 0, self._steps + 1)
        outcome, observation = Observation((outcome[:, 0],)), Observation((frames[:, 0],))
        return TimeStep(outcome, reward.astype(np.float32), terminal, last, idle, observation)

    def close(self) -> None:
        self.emulator.close()

    def _after_a_noop(self, frames: np.ndarray, info: dict[str, Any]) -> tuple[np.ndarray, Any]:
        """The protocol has at least one. ale-py may draw none, and is then asked again."""
        while self._has_noops and (had_none := info["episode_frame_number"] == 0).any():
            frames, info = self.emulator.reset(options={"reset_mask": had_none})
        return frames, info


class _Filmed(HostEnv):
    """The vector environment cannot render, so a twin with the same seed plays along in colour."""

    num_envs = 1

    def __init__(self, game: AtariEnvs, twin: AtariEnvs) -> None:
        self._game, self._twin = game, twin

    def reset(self, seed: int) -> Observation:
        self.picture: np.ndarray = self._twin.reset(seed).parts[0][0]
        return self._game.reset(seed)

    def send(self, actions: np.ndarray) -> None:
        self._game.send(actions)
        self._twin.send(actions)

    def receive(self) -> TimeStep:
        self.picture = self._twin.receive().observation.parts[0][0]
        return self._game.receive()

    def close(self) -> None:
        self._game.close()
        self._twin.close()
