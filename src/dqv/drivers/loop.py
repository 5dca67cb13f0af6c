"""Drivers whose whole loop is compiled, and can be mapped over seeds."""

import abc
import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core import device
from dqv.core.types import Array
from dqv.drivers.algorithm import Actor, Algorithm, Start, State
from dqv.drivers.driver import Driver, over_seeds
from dqv.drivers.tally import Tally

_COMPILING = threading.Lock()  # seeds on other threads wait for the result, and reuse it


class Carry(NamedTuple):
    state: State
    actor: Actor | None = None
    environments: Any = None


@dataclass(frozen=True)
class Loop(abc.ABC):
    """The pure functions of one seed. Equal loops share compiled code."""

    algorithm: Algorithm

    @abc.abstractmethod
    def begin(self, state: State, step: Array) -> Carry: ...

    @abc.abstractmethod
    def one_step(self, carry: Carry, step: Array) -> Carry:
        """The step of every environment that brings the count to `step`."""


class LoopDriver(Driver):
    def __init__(self, loop: Loop, starts: Sequence[Start]) -> None:
        self.algorithm, self.is_mapped = loop.algorithm, len(starts) > 1
        start = over_seeds(starts)
        update_size = loop.algorithm.update_size(starts[0].model)
        with _COMPILING:
            self.programs = _programs(loop, self.is_mapped, update_size)
            self.snapshot = self.programs.start(device.placed(start, update_size * len(starts)))
            self.advance(0)

    @property
    def state(self) -> State:
        return self.snapshot.state

    @state.setter
    def state(self, state: State) -> None:
        self.snapshot = self.snapshot._replace(state=state)

    def restart_episodes(self) -> None:
        self.snapshot = self.programs.restart(self.state, np.int32(self.step))

    def advance(self, vector_steps: int) -> None:
        counts = np.int32(self.step), np.int32(vector_steps)
        self.snapshot = self.programs.advance(self.snapshot, *counts)
        self.step += vector_steps * self.algorithm.config.num_envs

    def _cleared(self, tally: Tally) -> Tally:
        return _clear(tally, jnp)


_clear = jax.jit(Tally.cleared, static_argnums=1)


class _Programs(NamedTuple):
    start: Callable
    restart: Callable
    advance: Any


@functools.lru_cache(maxsize=16)
def _programs(loop: Loop, is_mapped: bool, update_size: int) -> _Programs:
    algorithm = loop.algorithm

    def start(start: Start) -> Carry:
        return loop.begin(algorithm.initial_state(start), jnp.int32(0))

    def advance(carry: Carry, first_step: Array, vector_steps: Array) -> Carry:
        def one_step(index: Array, carry: Carry) -> Carry:
            return loop.one_step(carry, first_step + (index + 1) * algorithm.config.num_envs)

        return lax.fori_loop(0, vector_steps, one_step, carry)

    if is_mapped:
        return _Programs(
            jax.jit(jax.vmap(start)),
            jax.jit(jax.vmap(loop.begin, (0, None)), donate_argnums=0),
            jax.jit(jax.vmap(advance, (0, None, None)), donate_argnums=0),
        )
    options, quick = device.compiler_options(update_size), device.quick_compiler_options()
    return _Programs(
        jax.jit(start, compiler_options=quick),
        jax.jit(loop.begin, donate_argnums=0, compiler_options=quick),
        jax.jit(advance, donate_argnums=0, compiler_options=options),
    )
