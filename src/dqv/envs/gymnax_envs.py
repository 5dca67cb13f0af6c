"""Environments with gymnax's API, for the compiled driver."""

import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Callable, Generator
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.config import Config
from dqv.envs.gymnasium_envs import FactorySource
from dqv.envs.source import HostEnv, Source
from dqv.envs.spaces import Spaces
from dqv.errors import UsageError
from dqv.types import Array, Observation, TimeStep


class GymnaxSource(Source):
    def __init__(self, name: str, env: Any, params: Any = None) -> None:
        self.name, self._env = name, env
        self._params = env.default_params if params is None else params
        observations, actions = env.observation_space(self._params), env.action_space(self._params)
        self.spaces = Spaces(_converted(observations), _converted(actions))
        limit = getattr(self._params, "max_steps_in_episode", None)
        self.time_limit = None if limit is None else int(limit)
        self.compiled = self
        self._check_step()

    def reset(self, keys: Array) -> tuple[Any, Observation]:
        raw, states = jax.vmap(self._env.reset, (0, None))(keys, self._params)
        return _strongly_typed(states), self._observation(raw)

    def step(self, states: Any, actions: Array, keys: Array) -> tuple[Any, TimeStep]:
        step = jax.vmap(self._env.step, (0, 0, 0, None))
        raw, states, reward, terminated, truncated, info = step(keys, states, actions, self._params)
        terminal = terminated.astype(bool)
        timestep = TimeStep(
            self._observation(info["final_observation"]),
            reward.astype(jnp.float32).reshape(-1),
            terminal,
            terminal | truncated.astype(bool),
            jnp.zeros_like(terminal),
            self._observation(raw),
        )
        return _strongly_typed(states), timestep

    def _observation(self, raw: Any) -> Observation:
        return Observation(self.spaces.encode(raw, jnp))

    def _check_step(self) -> None:
        def first_step() -> Any:
            key = jax.random.key(0)
            state = self._env.reset(key, self._params)[1]
            return self._env.step(key, state, jnp.int32(0), self._params)

        result = jax.eval_shape(first_step)
        if len(result) != 6 or "final_observation" not in result[-1]:
            raise UsageError(
                f"{self.name} does not tell a time limit from a true end. As in gymnax 1.1, step() "
                "must return obs, state, reward, terminated, truncated and an info with "
                '"final_observation".'
            )
        if "action_mask" in result[-1]:
            raise UsageError(
                f"{self.name} gives an action mask, but gymnax's reset() has no place for one. "
                "Write it as a Gymnasium environment to have masks honoured."
            )


class ClassicSource(GymnaxSource):
    """gymnax's port of a Gymnasium task. The original draws the pictures."""

    def _check_step(self) -> None:
        pass

    def open_for_filming(self, config: Config) -> tuple[HostEnv, Callable[[], np.ndarray]]:
        make = functools.partial(gymnasium.make, self.name)
        original = FactorySource(self.name, make, make(), has_id=True)
        self.frames_per_second = original.frames_per_second
        return original.open_for_filming(config)


@functools.cache
def classic_source(name: str) -> ClassicSource:
    with _postponed("seaborn"):
        import gymnax

    return ClassicSource(name, *gymnax.make(name))


@contextlib.contextmanager
def _postponed(*names: str) -> Generator[None]:
    """Stand in for modules until their first use. gymnax spends two seconds importing plotters."""

    def look_up(module: str, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(module), name)

    stand_ins = {name: types.ModuleType(name) for name in names if name not in sys.modules}
    for name, module in stand_ins.items():
        module.__getattr__ = functools.partial(look_up, name)
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]


def _strongly_typed(states: Any) -> Any:
    """A Python number in a state would change type after one step, and force a second compile."""

    def strong(x: Array) -> Array:
        return lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x

    return jax.tree.map(strong, states)


def _converted(space: Any) -> gymnasium.Space:
    if isinstance(space, gymnasium.Space):
        return space
    if hasattr(space, "n"):
        return gymnasium.spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        dtype = np.dtype(space.dtype)
        low, high = (np.broadcast_to(x, space.shape).astype(dtype) for x in (space.low, space.high))
        return gymnasium.spaces.Box(low, high, dtype=dtype.type)
    if isinstance(space.spaces, dict):
        return gymnasium.spaces.Dict({key: _converted(s) for key, s in space.spaces.items()})
    return gymnasium.spaces.Tuple(map(_converted, space.spaces))
