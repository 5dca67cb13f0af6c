"""Atari games, on ale-py's vector environment."""

import functools
import math
from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from dqv.config import Config
from dqv.envs.source import HostEnv, Source
from dqv.envs.spaces import Spaces
from dqv.errors import unknown
from dqv.types import Observation, TimeStep

FRAME_SKIP = 4
_EVALUATION_WIDTH = 10
_MAX_FRAMES = 108_000
_PROTOCOLS: dict[str, dict[str, Any]] = {
    "{}Deterministic-v4": {"repeat_action_probability": 0.0, "maxpool": False},
    "{}NoFrameskip-v4": {"repeat_action_probability": 0.0, "maxpool": True},
    "ALE/{}-v5": {"repeat_action_probability": 0.25, "maxpool": True},
}
_USER_OPTIONS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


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


class AtariSource(Source):
    frames_per_second = 60 / FRAME_SKIP

    def __init__(self, name: str, env_kwargs: dict[str, Any]) -> None:
        for key in env_kwargs.keys() - _USER_OPTIONS:
            raise unknown("Atari option", key, _USER_OPTIONS)
        self.name = name
        self.options = {
            "max_num_frames_per_episode": _MAX_FRAMES,
            **atari_ids()[name],
            **env_kwargs,
        }
        self.time_limit = math.ceil(self.options["max_num_frames_per_episode"] / FRAME_SKIP)
        frame = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
        self._actions = self._emulator(1, 0).ale.get_action_set()
        self.spaces = Spaces(frame, gymnasium.spaces.Discrete(len(self._actions)))

    @property
    def family(self) -> str:
        return "atari"

    @property
    def action_names(self) -> list[str]:
        return [ale_py.Action(action).name.lower() for action in self._actions]

    def open(self, config: Config) -> HostEnv:
        return self._open(config, config.num_envs)

    def open_for_evaluation(self, config: Config, episodes: int) -> HostEnv:
        return self._open(config, min(episodes, _EVALUATION_WIDTH))

    def open_for_filming(self, config: Config) -> tuple[HostEnv, Callable[[], np.ndarray]]:
        colour = self._emulator(1, config.noop_max, grayscale=False, img_height=210, img_width=160)
        env = _Filmed(self._emulator(1, config.noop_max), config.terminal_on_life_loss, colour)
        return env, lambda: env.picture

    def _open(self, config: Config, num_envs: int) -> "AtariEnvs":
        return AtariEnvs(self._emulator(num_envs, config.noop_max), config.terminal_on_life_loss)

    def _emulator(self, num_envs: int, noop_max: int, **picture: Any) -> AtariVectorEnv:
        # By default it would clip rewards, press FIRE and stack frames. The first two change the
        # game, and the learner does its own clipping and stacking.
        return AtariVectorEnv(
            num_envs=num_envs,
            frameskip=FRAME_SKIP,
            stack_num=1,
            noop_max=noop_max,
            reward_clipping=False,
            use_fire_reset=False,
            autoreset_mode="SameStep",
            **self.options,
            **picture,
        )


class AtariEnvs:
    def __init__(self, emulator: AtariVectorEnv, terminal_on_life_loss: bool) -> None:
        self.emulator, self.terminal_on_life_loss = emulator, terminal_on_life_loss
        self.num_envs = emulator.num_envs

    def reset(self, seed: int) -> Observation:
        frames, info = self.emulator.reset(seed=seed)
        self._lives = info["lives"]
        return Observation((frames[:, 0],))

    def send(self, actions: np.ndarray) -> None:
        self.emulator.send(actions)

    def receive(self) -> TimeStep:
        frames, reward, terminal, truncated, info = self.emulator.recv()
        last = terminal | truncated
        outcome = frames = frames[:, 0]
        if last.any():  # final_obs holds stale frames for the others
            outcome = np.where(last[:, None, None], info["final_obs"][:, 0], frames)
        if self.terminal_on_life_loss:
            terminal = terminal | ((info["lives"] < self._lives) & ~last)
        self._lives = info["lives"]
        return TimeStep(
            Observation((outcome,)),
            reward.astype(np.float32),
            terminal,
            last,
            np.zeros_like(last),
            Observation((frames,)),
        )

    def close(self) -> None:
        self.emulator.close()


class _Filmed(AtariEnvs):
    """The vector environment cannot render, so a twin with the same seed plays along in colour."""

    def __init__(self, emulator: AtariVectorEnv, life_loss: bool, twin: AtariVectorEnv) -> None:
        super().__init__(emulator, life_loss)
        self._twin = twin

    def reset(self, seed: int) -> Observation:
        self.picture: np.ndarray = self._twin.reset(seed=seed)[0][0, 0]
        return super().reset(seed)

    def send(self, actions: np.ndarray) -> None:
        super().send(actions)
        self.picture = self._twin.step(actions)[0][0, 0]
