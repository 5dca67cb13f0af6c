"""The driver for environments outside JAX. It learns while they step.

A call into JAX, and each NumPy array in it, costs more than a simple environment's step. So steps
wait in a queue until an update is due and cross in few arrays, and the state is a flat list.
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
        self._absorb = self._programs.absorb_for(self._structure)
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

    def restart_episodes(self) -> None:
        self._actor = None

    def close(self) -> None:
        self._env.close()

    def _begin(self) -> Actor:
        observation = self._env.reset(host_seed(self._seed, Purpose.RESET, self.step))
        self.state = self._programs.begin(self.state, observation, np.int32(self.step))
        begins = np.ones(self.algorithm.config.num_envs, bool)
        return self._act(self.algorithm.empty_stack(), observation, begins)

    def _act(self, stack: Any, observation: Observation, begins: np.ndarray) -> Actor:
        acting_leaves = self._leaves[: self._programs.acting_leaf_count]
        clock = np.array([self.step, *begins.tolist()], np.int32)
        pushed, action = self._programs.act(acting_leaves, stack, observation, clock)
        return Actor(pushed or stack, np.asarray(action))

    def _absorb_queue(self) -> None:
        if not self._queue:
            return
        queue, self._queue = self._queue, []
        length, first_step = len(queue), self.step - (len(queue) - 1) * self._env.num_envs
        queue += queue[-1:] * (self._queue_size - length)
        numbers = np.array(
            [(a, t.reward, t.terminal, t.last, t.idle) for a, t in queue], np.float32
        )
        seen = [x for _, t in queue for x in (t.outcome, t.observation)]
        parts = tuple(map(np.array, zip(*(x.parts for x in seen), strict=True)))
        masks = None if seen[0].mask is None else np.array([x.mask for x in seen])
        counts = np.array([first_step, length], np.int32)
        self._leaves = self._absorb(self._leaves, numbers, Observation(parts, masks), counts)


class _Programs:
    def __init__(self, algorithm: Algorithm, model_structure: Any) -> None:
        self._algorithm, self._model_structure = algorithm, model_structure
        self.acting_leaf_count = model_structure.num_leaves + 1  # a state opens with model and seed
        self.initial_state = jax.jit(algorithm.initial_state)
        self.begin = jax.jit(algorithm.begin, donate_argnums=0)
        self.act = jax.jit(self._act)
        self.absorb_for = functools.cache(
            lambda structure: jax.jit(functools.partial(self._absorb, structure), donate_argnums=0)
        )

    def _act(self, leaves: list[Array], stack: Any, observation: Observation, clock: Array) -> Any:
        model, seed = self._model_structure.unflatten(leaves[:-1]), leaves[-1]
        actor = self._algorithm.act(model, seed, stack, observation, clock[1:] > 0, clock[0])
        return actor.stack if self._algorithm.config.frame_stack > 1 else None, actor.action

    def _absorb(
        self, structure: Any, leaves: list[Array], numbers: Array, seen: Observation, counts: Array
    ) -> list[Array]:
        first_step, length = counts

        def absorb_one(index: Array, state: State) -> State:
            action, reward, *flags = numbers[index]
            outcome = jax.tree.map(lambda x: x[2 * index], seen)
            observation = jax.tree.map(lambda x: x[2 * index + 1], seen)
            terminal, last, idle = (flag > 0 for flag in flags)
            timestep = TimeStep(outcome, reward, terminal, last, idle, observation)
            step = first_step + index * len(action)
            return self._algorithm.absorb(state, action.astype(np.int32), timestep, step)

        turns = length if len(numbers) > 1 else 1
        return jax.tree.leaves(lax.fori_loop(0, turns, absorb_one, structure.unflatten(leaves)))


_programs = functools.lru_cache(maxsize=16)(_Programs)
