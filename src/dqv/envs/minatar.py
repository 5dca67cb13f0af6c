"""The five MinAtar games, under the original package's ids. All but Seaquest are pgx's ports."""

import colorsys
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.randomness import Purpose, key_for
from dqv.core.types import Array, Observation, TimeStep
from dqv.envs.seaquest import Seaquest
from dqv.envs.source import CompiledEnv, HostEnv, Source
from dqv.envs.spaces import Spaces
from dqv.settings import Config

GAMES: dict[str, Any] = {
    "MinAtar/Asterix-v1": "minatar-asterix",
    "MinAtar/Breakout-v1": "minatar-breakout",
    "MinAtar/Freeway-v1": "minatar-freeway",
    "MinAtar/Seaquest-v1": None,  # pgx's port departs from the original's rules
    "MinAtar/SpaceInvaders-v1": "minatar-space_invaders",
}
_ACTIONS = ("noop", "left", "up", "right", "down", "fire")
_TIME_LIMIT = 10_000  # a submarine that stays at the surface would never finish Seaquest


class MinAtarSource(Source, CompiledEnv):
    time_limit = _TIME_LIMIT
    frames_per_second = 15

    def __init__(self, name: str) -> None:
        import pgx

        self.name = name
        self._game: Any = Seaquest() if GAMES[name] is None else pgx.make(GAMES[name])
        state = jax.eval_shape(lambda: self._game.init(jax.random.key(0)))
        screen = gymnasium.spaces.Box(0, 1, state.observation.shape, state.observation.dtype)
        self.spaces = Spaces(screen, gymnasium.spaces.Discrete(len(self._game.minimal_action_set)))
        self.compiled = self

    @property
    def family(self) -> str:
        return "minatar"

    def action_names(self, config: Config) -> list[str]:
        return [_ACTIONS[action] for action in self._game.minimal_action_set.tolist()]

    def reset(self, keys: Array) -> tuple[Any, Observation]:
        states = jax.vmap(self._game.init)(keys)
        return states, Observation((states.observation,))

    def step(self, states: Any, actions: Array, keys: Array) -> tuple[Any, TimeStep]:
        return jax.vmap(self._step_one)(states, actions, keys)

    def open_for_filming(self, config: Config) -> tuple[HostEnv, Callable[[], np.ndarray]]:
        env = _Filmed(self)
        return env, env.picture

    def _step_one(self, state: Any, action: Array, key: Array) -> tuple[Any, TimeStep]:
        # pgx's own auto_reset would drop the episode's last observation.
        step_key, reset_key = jax.random.split(key)
        moved = self._game.step(state, action, step_key)
        last = moved.terminated | (moved._step_count >= _TIME_LIMIT)
        state = jax.tree.map(functools.partial(jnp.where, last), self._game.init(reset_key), moved)
        outcome, observation = Observation((moved.observation,)), Observation((state.observation,))
        idle = jnp.bool_(False)
        return state, TimeStep(outcome, moved.rewards[0], moved.terminated, last, idle, observation)


minatar_source = functools.cache(MinAtarSource)


class _Filmed(HostEnv):
    """One game, stepped from the host."""

    num_envs = 1

    def __init__(self, source: MinAtarSource) -> None:
        self._reset = jax.jit(lambda seed: source.reset(key_for(seed, Purpose.RESET)[None]))
        self._step = jax.jit(
            lambda state, action, seed, step: source.step(
                state, action, key_for(seed, Purpose.ENVIRONMENT, step)[None]
            )
        )

    def reset(self, seed: int) -> Observation:
        self._seed, self._steps = np.uint32(seed), 0
        self._state, observation = self._reset(self._seed)
        return jax.device_get(observation)

    def send(self, actions: np.ndarray) -> None:
        self._steps += 1
        self._state, self._timestep = self._step(self._state, actions, self._seed, self._steps)

    def receive(self) -> TimeStep:
        return jax.device_get(self._timestep)

    def close(self) -> None:
        pass

    def picture(self) -> np.ndarray:
        """Each kind of object in a hue of its own, later channels on top."""
        screen = np.asarray(self._state.observation)[0]
        kinds = screen.shape[-1]
        hues = [colorsys.hsv_to_rgb(0.12 + 0.68 * kind / kinds, 0.6, 1) for kind in range(kinds)]
        palette = (255 * np.array([(0, 0, 0), *hues])).astype(np.uint8)
        return palette[(screen * np.arange(1, kinds + 1)).max(axis=-1)]
