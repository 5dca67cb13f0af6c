"""The driver for environments outside JAX. It learns while they step.

A call into JAX costs more than a simple environment's step. So steps wait in a queue until an
update is due, and everything crosses packed.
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
from dqv.training.packing import Packing
from dqv.training.step import Actor, Algorithm, State
from dqv.types import Array, HostOrDevice, Observation, TimeStep

_LONGEST_QUEUE = 32

Packed = list[HostOrDevice]


class HostDriver(Driver):
    def __init__(self, algorithm: Algorithm, env: HostEnv, model: Model, seed: int) -> None:
        self.algorithm, self._env, self._seed = algorithm, env, seed
        leaves, structure = jax.tree.flatten(model)
        self._programs = _programs(algorithm, structure, tuple(map(jax.typeof, leaves)))
        self._packed_state: Packed = self._programs.initial_state(model, np.uint32(seed))
        config = algorithm.config
        self._queue_size = min(-(-config.train_freq // config.num_envs), _LONGEST_QUEUE)
        self._queue: list[Packed] = []
        self._actor: Actor | None = None

    @property
    def state(self) -> State:
        words, *large = self._packed_state
        return self._programs.state.unpack([np.array(words), *large])

    @state.setter
    def state(self, state: State) -> None:
        words, *large = self._programs.state.pack_on_host(state)
        self._packed_state = [jax.numpy.array(words), *large]

    @property
    def snapshot(self) -> dict[str, State]:
        return {"state": self.state}

    @snapshot.setter
    def snapshot(self, snapshot: dict[str, State]) -> None:
        self.state = snapshot["state"]

    def advance(self, vector_steps: int) -> None:
        config, pack = self.algorithm.config, self._programs.experience.pack_on_host
        actor, self._actor = self._actor or self._begin(), None  # after an error, episodes restart
        try:
            for _ in range(vector_steps):
                self._env.send(actor.action)
                update_is_due = self.step % config.train_freq < config.num_envs
                if update_is_due or len(self._queue) == self._queue_size:
                    self._absorb_queue()
                timestep = self._env.receive()
                self.step += config.num_envs
                self._queue.append(pack((self.step, actor.action, actor.greedy, timestep)))
                actor = self._act(actor.stack, timestep.observation, timestep.begins)
        finally:
            self._absorb_queue()
        self._actor = actor

    def restart_episodes(self) -> None:
        self._actor = None
        self._actor = self._begin()

    def close(self) -> None:
        self._env.close()

    def _begin(self) -> Actor:
        observation = self._env.reset(host_seed(self._seed, Purpose.RESET, self.step))
        self._packed_state = self._programs.begin(self._packed_state, observation)
        begins = np.ones(self.algorithm.config.num_envs, bool)
        return self._act(self.algorithm.empty_stack(), observation, begins)

    def _act(self, stack: Any, observation: Observation, begins: np.ndarray) -> Actor:
        sight = self._programs.sight.pack_on_host((observation, begins, self.step))
        pushed, choice = self._programs.act(self._packed_state, stack, sight)
        action, *greedy = np.asarray(choice)
        return Actor(stack if pushed is None else pushed, action, greedy[0] if greedy else None)

    def _absorb_queue(self) -> None:
        if not self._queue:
            return
        queue, self._queue = self._queue, []
        queue += queue[-1:] * (self._queue_size - len(queue))
        stacked = [np.array(arrays) for arrays in zip(*queue, strict=True)]
        self._packed_state = self._programs.absorb(self._packed_state, stacked)


class _Programs:
    """An algorithm's functions, compiled for packed arguments."""

    def __init__(self, algorithm: Algorithm, structure: Any, leaves: tuple[Any, ...]) -> None:
        self._algorithm, layout = algorithm, algorithm.layout
        model = structure.unflatten(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)

        def batch(dtype: str, *shape: int) -> Any:
            return jax.ShapeDtypeStruct((algorithm.config.num_envs, *shape), dtype)

        parts = tuple(batch(part.dtype, *part.shape) for part in layout.arrays)
        frame = Observation(parts, batch("bool", layout.num_actions) if layout.masked else None)
        step, flags = np.int32(0), batch("bool")
        timestep = TimeStep(frame, batch("float32"), flags, flags, flags, frame)
        self.sight = Packing((frame, flags, step))
        self.experience = Packing(
            (step, batch("int32"), flags if algorithm.config.watkins_cut else None, timestep)
        )
        self.state = Packing(jax.eval_shape(algorithm.initial_state, model, np.uint32(0)))

        options = algorithm.compiler_options(model.weight_count)
        jit = functools.partial(jax.jit, compiler_options=options)
        self.initial_state = jit(lambda *x: self.state.pack(algorithm.initial_state(*x)))
        self.begin = jit(self._begin, donate_argnums=0)
        self.act = jit(self._act)
        self.absorb = jit(self._absorb, donate_argnums=0)

    def _begin(self, packed: Packed, observation: Observation) -> Packed:
        return self.state.pack(self._algorithm.begin(self.state.unpack(packed), observation))

    def _act(self, packed: Packed, stack: Any, sight: Packed) -> tuple[Any, Array]:
        state, algorithm = self.state.unpack(packed), self._algorithm
        model = lax.optimization_barrier(state.model)  # or unpacking slows the products down
        actor = algorithm.act(model, state.seed, stack, *self.sight.unpack(sight))
        choice = jax.numpy.stack(jax.tree.leaves((actor.action, actor.greedy)))
        return actor.stack if algorithm.config.frame_stack > 1 else None, choice

    def _absorb(self, packed: Packed, queue: Packed) -> Packed:
        def entry(index: Array | int) -> tuple[Array, Array, Any, TimeStep]:
            return self.experience.unpack([x[index] for x in queue])

        def absorb_one(index: Array, state: State) -> State:
            step, action, greedy, timestep = entry(index)
            return self._algorithm.absorb(state, action, greedy, timestep, step)

        # A short queue is filled up with copies of its last entry.
        length = (entry(-1)[0] - entry(0)[0]) // self._algorithm.config.num_envs + 1
        turns = length if len(queue[0]) > 1 else 1
        return self.state.pack(lax.fori_loop(0, turns, absorb_one, self.state.unpack(packed)))


_programs = functools.lru_cache(maxsize=16)(_Programs)
