"""The driver for JAX environments: acting, stepping and learning in one compiled loop."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.envs.source import CompiledEnv
from dqv.networks import Model
from dqv.randomness import Purpose, key_for
from dqv.training.driver import Driver
from dqv.training.step import Actor, Algorithm, State
from dqv.types import Array

_COMPILING = threading.Lock()  # seeds on other threads wait for the result, and reuse it


class Carry(NamedTuple):
    state: State
    actor: Actor
    environments: Any


class CompiledDriver(Driver):
    def __init__(
        self, algorithm: Algorithm, env: CompiledEnv, models: Sequence[Model], seeds: Sequence[int]
    ) -> None:
        self.algorithm, self.mapped = algorithm, len(seeds) > 1
        members = [(model, np.uint32(seed)) for model, seed in zip(models, seeds, strict=True)]
        arguments = jax.tree.map(lambda *x: np.stack(x), *members) if self.mapped else members[0]
        with _COMPILING:
            start, self._restart, advance = _programs(
                algorithm, env, self.mapped, models[0].weight_count
            )
            self.snapshot = advance(start(*arguments), np.int32(0), np.int32(0))
        self._advance = advance

    @property
    def state(self) -> State:
        return self.snapshot.state

    @state.setter
    def state(self, state: State) -> None:
        self.snapshot = self.snapshot._replace(state=state)

    def restart_episodes(self) -> None:
        self.snapshot = self._restart(self.state, np.int32(self.step))

    def advance(self, vector_steps: int) -> None:
        self.snapshot = self._advance(self.snapshot, np.int32(self.step), np.int32(vector_steps))
        self.step += vector_steps * self.algorithm.config.num_envs


@functools.lru_cache(maxsize=16)
def _programs(
    algorithm: Algorithm, env: CompiledEnv, mapped: bool, weight_count: int
) -> tuple[Callable, Callable, Callable]:
    num_envs = algorithm.config.num_envs

    def restart(state: State, step: Array) -> Carry:
        keys = key_for(state.seed, Purpose.RESET, step + np.arange(num_envs))
        environments, observation = env.reset(keys)
        stack, begins = algorithm.empty_stack(), jnp.ones(num_envs, bool)
        actor = algorithm.act(state.model, state.seed, stack, observation, begins, step)
        return Carry(algorithm.begin(state, observation), actor, environments)

    def start(model: Model, seed: Array) -> Carry:
        return restart(algorithm.initial_state(model, seed), jnp.int32(0))

    def advance(carry: Carry, first_step: Array, vector_steps: Array) -> Carry:
        def one_step(index: Array, carry: Carry) -> Carry:
            state, (stack, action, greedy), environments = carry
            step = first_step + (index + 1) * num_envs
            keys = key_for(state.seed, Purpose.ENVIRONMENT, step + np.arange(num_envs))
            environments, timestep = env.step(environments, action, keys)
            # Acting comes before learning, as in the host driver, which overlaps the two.
            actor = algorithm.act(
                state.model, state.seed, stack, timestep.observation, timestep.begins, step
            )
            actor, state = lax.optimization_barrier((actor, state))  # or XLA copies the weights
            return Carry(
                algorithm.absorb(state, action, greedy, timestep, step), actor, environments
            )

        return lax.fori_loop(0, vector_steps, one_step, carry)

    if mapped:
        return (
            jax.jit(jax.vmap(start)),
            jax.jit(jax.vmap(restart, (0, None)), donate_argnums=0),
            jax.jit(jax.vmap(advance, (0, None, None)), donate_argnums=0),
        )
    options = algorithm.compiler_options(weight_count)
    return (
        jax.jit(start),
        jax.jit(restart, donate_argnums=0),
        jax.jit(advance, donate_argnums=0, compiler_options=options),
    )
