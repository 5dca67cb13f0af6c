"""The driver for environments outside JAX. It learns while they step.

A call into JAX costs more than a simple environment's step. So steps wait in a queue until an
update is due, and states cross the boundary as flat lists, which JAX handles fastest.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax

from dqv.envs.source import HostEnv
from dqv.networks import Model
from dqv.randomness import Purpose, host_seed
from dqv.training.driver import Driver
from dqv.training.step import Actor, Algorithm, State
from dqv.types import Array, Observation, TimeStep

_LONGEST_QUEUE = 32


class HostDriver(Driver):
    def __init__(self, algorithm: Algorithm, env: HostEnv, model: Model, seed: int) -> None:
        self.algorithm, self._env, self._seed = algorithm, env, seed
        self._programs = _programs(algorithm, jax.tree.structure(model))
        self.state = self._programs.initial_state(model, np.uint32(seed))
        config = algorithm.config
        self._queue_size = min(-(-config.train_freq // config.num_envs), _LONGEST_QUEUE)
        self._queue: list[tuple[np.ndarray, TimeStep]] = []
        self._actor: Actor | None = None

    @property
    def state(self) -> State:
        return self._structure.unflatten(self._leaves)

    @state.setter
    def state(self, state: State) -> None:
        self._leaves, self._structure = jax.tree.flatten(state)

    @property
    def snapshot(self) -> dict[str, State]:
        return {"state": self.state}

    @snapshot.setter
    def snapshot(self, snapshot: dict[str, State]) -> None:
        self.state = snapshot["state"]

    def advance(self, vector_steps: int) -> None:
        config = self.algorithm.config
        actor, self._actor = self._actor or self._begin(), None  # after an error, episodes restart
        try:
            for _ in range(vector_steps):
                self._env.send(actor.action)
                update_is_due = self.step % config.train_freq < config.num_envs
                if update_is_due or len(self._queue) == self._queue_size:
                    self._absorb_queue()
                timestep = self._env.receive()
                self._queue.append((actor.action, timestep))
                self.step += config.num_envs
                actor = self._act(actor.stack, timestep.observation, timestep.begins)
        finally:
            self._absorb_queue()
        self._actor = actor

    def close(self) -> None:
        self._env.close()

    def _begin(self) -> Actor:
        observation = self._env.reset(host_seed(self._seed, Purpose.RESET, self.step))
        self.state = self._programs.begin(self.state, observation, np.int32(self.step))
        begins = np.ones(self.algorithm.config.num_envs, bool)
        return self._act(self.algorithm.empty_stack(), observation, begins)

    def _act(self, stack: Any, observation: Observation, begins: np.ndarray) -> Actor:
        acting_leaves = self._leaves[: self._programs.acting_leaf_count]
        stack, action = self._programs.act(
            acting_leaves, stack, observation, begins, np.int32(self.step)
        )
        return Actor(stack, np.asarray(action))  # type: ignore[arg-type]

    def _absorb_queue(self) -> None:
        if not self._queue:
            return
        queue, self._queue = self._queue, []
        padded = queue + queue[-1:] * (self._queue_size - len(queue))
        stacked = jax.tree.map(lambda *x: np.array(x), *padded)
        counts = np.array([self.step, len(queue)], np.int32)
        self._leaves = self._programs.absorb(self._structure, self._leaves, stacked, counts)


class _Programs:
    def __init__(self, algorithm: Algorithm, model_structure: Any) -> None:
        self.acting_leaf_count = model_structure.num_leaves + 1  # a state opens with model and seed

        def act(leaves: list[Array], *arguments: Any) -> Actor:
            return algorithm.act(model_structure.unflatten(leaves[:-1]), leaves[-1], *arguments)

        def absorb(structure: Any, leaves: list[Array], queue: Any, counts: Array) -> list[Array]:
            last_step, length = counts

            def absorb_one(index: Array, state: State) -> State:
                action, timestep = jax.tree.map(lambda x: x[index], queue)
                step = last_step - (length - 1 - index) * algorithm.config.num_envs
                return algorithm.absorb(state, action, timestep, step)

            turns = length if len(queue[0]) > 1 else 1
            return jax.tree.leaves(lax.fori_loop(0, turns, absorb_one, structure.unflatten(leaves)))

        self.initial_state = jax.jit(algorithm.initial_state)
        self.begin = jax.jit(algorithm.begin, donate_argnums=0)
        self.act = jax.jit(act)
        self.absorb = jax.jit(absorb, static_argnums=0, donate_argnums=1)


_programs = functools.lru_cache(maxsize=16)(_Programs)
