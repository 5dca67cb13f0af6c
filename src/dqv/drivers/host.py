"""The driver for environments outside JAX. It learns while they step.

A call into JAX costs more than a simple environment's step. So steps wait in a queue until an
update is due, and everything crosses packed.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core import device
from dqv.core.randomness import Purpose, host_seed
from dqv.core.types import Array, Choice, HostOrDevice, Observation, TimeStep
from dqv.drivers.algorithm import Actor, Algorithm, Start, State
from dqv.drivers.driver import Driver
from dqv.drivers.packing import Packed, Packing
from dqv.envs.source import HostEnv

_LONGEST_QUEUE = 32


class _Entry(NamedTuple):
    """Of the queue."""

    step: HostOrDevice
    choice: Choice
    timestep: TimeStep


class HostDriver(Driver):
    def __init__(self, algorithm: Algorithm, env: HostEnv, start: Start) -> None:
        self.algorithm, self.env, self._seed = algorithm, env, int(start.seed)
        leaves, structure = jax.tree.flatten(start)
        self._programs = _programs(algorithm, structure, tuple(map(jax.typeof, leaves)))
        start, self._first_actor = device.placed(
            (start, algorithm.first_actor()), algorithm.update_size(start.model)
        )
        self._packed_state: Packed = self._programs.initial_state(start)
        steps_per_round = math.ceil(algorithm.config.train_freq / algorithm.config.num_envs)
        self._queue_size = min(steps_per_round, _LONGEST_QUEUE)
        self._queue: list[Packed] = []
        self._actor: Actor | None = None

    @property
    def state(self) -> State:
        words, *large = self._packed_state
        return self._programs.state.unpack([np.array(words), *large])

    @state.setter
    def state(self, state: State) -> None:
        packed = self._programs.state.pack_on_host(state)
        self._packed_state = list(map(device.placed_like, self._packed_state, packed))

    @property
    def snapshot(self) -> dict[str, State]:
        return {"state": self.state}

    @snapshot.setter
    def snapshot(self, snapshot: dict[str, State]) -> None:
        self.state = snapshot["state"]

    def advance(self, vector_steps: int) -> None:
        config, pack = self.algorithm.config, self._programs.entry.pack_on_host
        actor, self._actor = self._actor or self._begin(), None  # after an error, episodes restart
        try:
            for _ in range(vector_steps):
                self.env.send(actor.choice.action)
                update_is_due = self.step % config.train_freq < config.num_envs
                if update_is_due or len(self._queue) == self._queue_size:
                    self._work_off_queue()
                timestep = self.env.receive()
                self.step += config.num_envs
                self._queue.append(pack(_Entry(self.step, actor.choice, timestep)))
                actor = self._act(actor, timestep.observation, timestep.begins)
        finally:
            self._work_off_queue()
        self._actor = actor

    def restart_episodes(self) -> None:
        self._actor = None  # in case the reset fails
        self._actor = self._begin()

    def close(self) -> None:
        self.env.close()

    def _begin(self) -> Actor:
        observation = self.env.reset(host_seed(self._seed, Purpose.RESET, self.step))
        self._packed_state = self._programs.begin(self._packed_state, observation)
        begins = np.ones(self.algorithm.config.num_envs, bool)
        return self._act(self._first_actor, observation, begins)

    def _act(self, actor: Actor, observation: Observation, begins: np.ndarray) -> Actor:
        sight = self._programs.sight.pack_on_host((observation, begins, self.step))
        pushed, memory, choice_rows = self._programs.act(
            self._packed_state, actor.stack, actor.choice.memory, sight
        )
        rows, shape = np.asarray(choice_rows), self.algorithm.layout.action_shape
        choice = Choice(rows[: shape[0]].T, *rows[shape[0] :]) if shape else Choice(*rows)
        return Actor(actor.stack if pushed is None else pushed, choice._replace(memory=memory))

    def _work_off_queue(self) -> None:
        if not self._queue:
            return
        queue, self._queue = self._queue, []
        queue += queue[-1:] * (self._queue_size - len(queue))
        stacked = [np.array(arrays) for arrays in zip(*queue, strict=True)]
        self._packed_state = self._programs.store_and_learn(self._packed_state, stacked)


class _Programs:
    """An algorithm's functions, compiled for packed arguments."""

    def __init__(self, algorithm: Algorithm, structure: Any, leaves: tuple[Any, ...]) -> None:
        self._algorithm, layout = algorithm, algorithm.layout
        start = structure.unflatten(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)

        def batch(dtype: str, *shape: int) -> Any:
            return jax.ShapeDtypeStruct((algorithm.config.num_envs, *shape), dtype)

        parts = tuple(batch(part.dtype, *part.shape) for part in layout.arrays)
        frame = Observation(parts, batch("bool", layout.num_actions) if layout.masked else None)
        step, flags = np.int32(0), batch("bool")
        timestep = TimeStep(
            outcome=frame,
            reward=batch("float32"),
            terminal=flags,
            last=flags,
            idle=flags,
            observation=frame,
        )
        self.sight = Packing((frame, flags, step))
        self.entry = Packing(_Entry(step, algorithm.first_actor().choice, timestep))
        self.state = Packing(jax.eval_shape(algorithm.initial_state, start))

        options = device.compiler_options(algorithm.update_size(start.model))
        jit = functools.partial(jax.jit, compiler_options=options)
        self.initial_state = jit(lambda start: self.state.pack(algorithm.initial_state(start)))
        self.begin = jit(self._begin, donate_argnums=0)
        self.act = jit(self._act)
        self.store_and_learn = jit(self._store_and_learn, donate_argnums=0)

    def _begin(self, packed: Packed, observation: Observation) -> Packed:
        return self.state.pack(self._algorithm.begin(self.state.unpack(packed), observation))

    def _act(
        self, packed: Packed, stack: Any, memory: Any, sight: Packed
    ) -> tuple[Any, Any, Array]:
        state, algorithm = self.state.unpack(packed), self._algorithm
        model = lax.optimization_barrier(state.learner.model)  # or unpacking slows products down
        actor = algorithm.act(model, state.seed, stack, memory, *self.sight.unpack(sight))
        stack = actor.stack if algorithm.config.frame_stack > 1 else None
        # A row for each of the action's dimensions, and one for whether it was greedy
        rows = jnp.vstack([x.T for x in jax.tree.leaves(actor.choice._replace(memory=None))])
        return stack, actor.choice.memory, rows

    def _store_and_learn(self, packed: Packed, queue: Packed) -> Packed:
        algorithm = self._algorithm

        def entry_at(index: Array | int) -> _Entry:
            return self.entry.unpack([x[index] for x in queue])

        def one_entry(index: Array, state: State) -> State:
            step, choice, timestep = entry_at(index)
            return algorithm.learn(algorithm.store(state, choice, timestep), step)

        # A short queue is filled up with copies of its last entry.
        length = (entry_at(-1).step - entry_at(0).step) // algorithm.config.num_envs + 1
        turns = length if len(queue[0]) > 1 else 1
        return self.state.pack(lax.fori_loop(0, turns, one_entry, self.state.unpack(packed)))


_programs = functools.lru_cache(maxsize=16)(_Programs)
