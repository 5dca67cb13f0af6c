"""Any Gymnasium environment: made by a factory, or handed over, singly or as a vector."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from dqv.config import Config
from dqv.envs.source import HostEnv, Source
from dqv.envs.spaces import Spaces, legal_actions
from dqv.errors import UsageError
from dqv.types import Observation, TimeStep

_MASK = "action_mask"


class FactorySource(Source):
    """Environments that dqv makes, and closes."""

    def __init__(
        self, name: str, make: Callable[..., gymnasium.Env], probe: gymnasium.Env, has_id: bool
    ) -> None:
        self.name, self._make, self._has_id = name, make, has_id
        self.spaces, self.time_limit = _describe(probe)
        self._render_modes = probe.metadata.get("render_modes", ())
        self._renders = probe.render_mode == "rgb_array"
        self.frames_per_second = probe.metadata.get("render_fps") or self.frames_per_second
        probe.close()

    def open(self, config: Config) -> HostEnv:
        return self._open(config.num_envs, config.async_envs)

    def open_for_evaluation(self, config: Config, episodes: int) -> HostEnv:
        # In one process, side by side is no faster, and short episodes would wait for long ones.
        return self._open(
            min(config.num_envs, episodes) if config.async_envs else 1, config.async_envs
        )

    def open_for_filming(self, config: Config) -> tuple[HostEnv, Callable[[], np.ndarray]]:
        if self._has_id and "rgb_array" in self._render_modes:
            env = self._make(render_mode="rgb_array")
        elif self._renders:
            env = self._make()
        else:
            return super().open_for_filming(config)
        return GymnasiumEnvs(_vector_of(env), self.spaces), lambda: np.asarray(env.render())

    def _open(self, num_envs: int, in_processes: bool) -> HostEnv:
        make, mode = self._make, AutoresetMode.SAME_STEP
        makers = [lambda: _CopiedAtEnd(make())] * num_envs
        vector: VectorEnv
        if in_processes:  # JAX runs threads, so a forked worker could hang
            vector = AsyncVectorEnv(
                makers, shared_memory=False, context="spawn", autoreset_mode=mode
            )
        else:
            vector = SyncVectorEnv(makers, copy=False, autoreset_mode=mode)
        return GymnasiumEnvs(vector, self.spaces)


class InstanceSource(Source):
    """The user's own environment or vector of environments, which stays theirs to close."""

    def __init__(self, env: gymnasium.Env | VectorEnv) -> None:
        self._env, self._trains = env, True
        self.name = f"<{env.spec.id if env.spec else type(env.unwrapped).__name__} object>"
        self.spaces, self.time_limit = _describe(env)
        self.fixed_num_envs = env.num_envs if isinstance(env, VectorEnv) else 1

    def open(self, config: Config) -> HostEnv:
        return GymnasiumEnvs(_vector_of(self._env), self.spaces, owned=False)

    def for_evaluation_only(self) -> Source:
        self._trains = False
        return self

    def open_for_evaluation(self, config: Config, episodes: int) -> HostEnv:
        if not self._trains:
            return self.open(config)
        try:
            twin = copy.deepcopy(self._env)
        except Exception as error:
            raise UsageError(
                f"evaluation needs a second environment, and {self.name} cannot be copied "
                f"({error}). Pass eval_env, or a function that makes the environment."
            ) from error
        # A copy may share handles with the original, so closing it could close both.
        return GymnasiumEnvs(_vector_of(twin), self.spaces, owned=False)

    def open_for_filming(self, config: Config) -> tuple[HostEnv, Callable[[], np.ndarray]]:
        if isinstance(self._env, VectorEnv) or self._env.render_mode != "rgb_array":
            return super().open_for_filming(config)
        return self.open(config), lambda: np.asarray(self._env.render())


class GymnasiumEnvs:
    """A vector environment in any of the three autoreset modes."""

    def __init__(self, vector: VectorEnv, spaces: Spaces, owned: bool = True) -> None:
        self.vector, self.spaces, self.owned = vector, spaces, owned
        self.num_envs = vector.num_envs
        # Vector environments may share one metadata dict, so their own attribute comes first.
        declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", declared))
        self._nobody = np.zeros(self.num_envs, bool)
        self._first_action = np.int64(spaces.action.start)

    def reset(self, seed: int) -> Observation:
        self._resetting = self._nobody
        return self._observation(*self.vector.reset(seed=seed))

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions + self._first_action
        if isinstance(self.vector, AsyncVectorEnv):
            self.vector.step_async(self._actions)

    def receive(self) -> TimeStep:
        if isinstance(self.vector, AsyncVectorEnv):
            raw, reward, terminated, truncated, info = self.vector.step_wait()
        else:
            raw, reward, terminated, truncated, info = self.vector.step(self._actions)
        terminal, reward = np.array(terminated, bool), np.array(reward, np.float32)
        last, idle = np.logical_or(terminal, truncated), self._resetting
        if not reward.shape == last.shape == idle.shape:
            raise UsageError(
                f"step() must give one reward, terminated and truncated for each of the "
                f"{self.num_envs} environment(s), but their shapes are {reward.shape}, "
                f"{terminal.shape} and {np.shape(truncated)}."
            )
        outcome = observation = self._observation(raw, info)
        if self.mode is AutoresetMode.NEXT_STEP:
            self._resetting = last
        elif last.any() and self.mode is AutoresetMode.SAME_STEP:
            outcome = _merge(last, self._final_observation(info, last), observation)
        elif last.any():
            fresh = self._observation(*self.vector.reset(options={"reset_mask": last.copy()}))
            observation = _merge(last, fresh, outcome)
        return TimeStep(outcome, reward, terminal, last, idle, observation)

    def close(self) -> None:
        if self.owned:
            self.vector.close()

    def _observation(self, raw: Any, info: dict[str, Any]) -> Observation:
        return Observation(self.spaces.encode(raw), self._mask(info))

    def _final_observation(self, info: dict[str, Any], last: np.ndarray) -> Observation:
        space, finals = self.spaces.observation, info["final_obs"]
        filler = finals[np.argmax(last)]
        items = [final if ended else filler for final, ended in zip(finals, last, strict=True)]
        raw = concatenate(space, items, create_empty_array(space, self.num_envs))
        return self._observation(raw, info.get("final_info", {}))

    def _mask(self, info: dict[str, Any]) -> np.ndarray | None:
        """Where an environment gives no mask, every action is legal."""
        layout = self.spaces.layout
        if not layout.masked:
            if _MASK in info:
                raise UsageError(
                    f'the environment gives info["{_MASK}"] in step() but not in reset(). '
                    "Give it in both."
                )
            return None
        mask = np.zeros((self.num_envs, layout.num_actions), bool)
        if _MASK in info:
            given = np.flatnonzero(info.get(f"_{_MASK}", ~self._nobody))
            mask[given] = _checked_masks([info[_MASK][i] for i in given], layout.num_actions)
        return legal_actions(mask)


class _CopiedAtEnd(gymnasium.Wrapper):
    """A reset in the same step may overwrite the arrays that hold an episode's last observation."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
            info = {**info, _MASK: np.array(info[_MASK])} if _MASK in info else info
        return observation, reward, terminated, truncated, info


def _merge(where: np.ndarray, chosen: Observation, other: Observation) -> Observation:
    def merge(a: Any, b: Any) -> np.ndarray:
        return np.where(where.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    mask = None if chosen.mask is None else merge(chosen.mask, other.mask)
    return Observation(tuple(map(merge, chosen.parts, other.parts)), mask)


def _checked_masks(masks: Any, num_actions: int) -> np.ndarray:
    masks = np.array(list(masks), bool)
    if masks.shape[1:] != (num_actions,):
        raise UsageError(
            f'info["{_MASK}"] must have one entry for each of the {num_actions} actions, '
            f"but has the shape {masks.shape[1:]}."
        )
    return masks


def _vector_of(env: gymnasium.Env | VectorEnv) -> VectorEnv:
    if isinstance(env, VectorEnv):
        return env
    return SyncVectorEnv(
        [lambda: _CopiedAtEnd(env)], copy=False, autoreset_mode=AutoresetMode.SAME_STEP
    )


def _describe(env: gymnasium.Env | VectorEnv) -> tuple[Spaces, int | None]:
    """The spaces and the time limit. Only a reset shows whether actions are masked."""
    if isinstance(env, VectorEnv):
        observations, actions = env.single_observation_space, env.single_action_space
    else:
        observations, actions = env.observation_space, env.action_space
    num_actions = Spaces(observations, actions).layout.num_actions
    info = env.reset(seed=0)[1]
    if _MASK in info and not isinstance(env, VectorEnv):
        _checked_masks([info[_MASK]], num_actions)
    time_limit = env.spec.max_episode_steps if env.spec else None
    return Spaces(observations, actions, masked=_MASK in info), time_limit
