"""Storage. Each environment has a lane, which holds its frames once and in order.

Stacks and n-step windows are built when a transition is read. The last frame of a cut episode
takes a slot of its own, so a lane numbers its frames and its transitions apart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dqv.types import Array, Batch, Layout, Observation, TimeStep, Transition

T = TypeVar("T")


class Record(NamedTuple):
    frame: Array  # the number of the frame that was acted on
    age: Array  # steps since the episode began
    action: Array
    reward: Array
    terminal: Array
    greedy: Array | None  # None where windows run through exploration


class RingState(NamedTuple):
    """Frame or transition n of a lane lies at [n % slots, lane]."""

    frames: Observation
    records: Record
    frame: Array  # per lane: the number of the newest frame
    age: Array  # and its age
    oldest: Array  # the oldest transition whose frames are all still here
    count: Array  # transitions ever added


@dataclass(frozen=True)
class Ring:
    layout: Layout
    lanes: int
    capacity: int  # transitions in a lane
    stack: int
    n_steps: int
    gamma: float
    watkins_cut: bool

    @property
    def slots(self) -> int:
        return self.capacity + self.stack

    def empty(self) -> RingState:
        def zeros(dtype: str, *shape: int) -> Array:
            return jnp.zeros((self.slots, self.lanes, *shape), dtype)

        parts = tuple(zeros(part.dtype, *part.shape) for part in self.layout.arrays)
        mask = ~zeros("bool", self.layout.num_actions) if self.layout.masked else None
        greedy = zeros("bool") if self.watkins_cut else None
        records = Record(*map(zeros, ["int32", "int32", "int32", "float32", "bool"]), greedy)
        return RingState(Observation(parts, mask), records, *jnp.zeros((4, self.lanes), "int32"))

    def add(self, ring: RingState, action: Array, greedy: Any, step: TimeStep) -> RingState:
        """Store a step of every lane. An idle lane only begins an episode, cutting any open one."""
        moved = ~step.idle
        record = Record(ring.frame, ring.age, action, step.reward, step.terminal, greedy)
        records = self._write(ring.records, ring.count, record, moved)
        frame, age, count = ring.frame + moved, ring.age + moved, ring.count + moved

        # The frame after a true end is never valued, so the next episode may take its slot.
        cut = step.begins & (age > 0) & ~(moved & step.terminal)
        frames = self._write(ring.frames, frame, step.outcome, cut & moved)
        frame += cut
        frames = self._write(frames, frame, step.observation, True)

        # At most two frames were overwritten, so at most two transitions are lost.
        candidates = ring.oldest + np.arange(2)[:, None]
        their_frames = records.frame[candidates % self.slots, np.arange(self.lanes)]
        lost = (candidates < count) & (frame - their_frames > self.capacity)
        oldest = ring.oldest + lost[0] + lost[1]
        return RingState(frames, records, frame, jnp.where(step.begins, 0, age), oldest, count)

    def read(
        self, ring: RingState, lane: Array, number: Array, scaled: Callable[[Array], Array]
    ) -> Batch:
        """Transition `number` of `lane`, for a batch of both. Each reward is `scaled`."""
        ahead = np.arange(self.n_steps)
        numbers = number[:, None] + ahead
        window = self._read(ring.records, numbers, lane[:, None])
        first = jax.tree.map(lambda x: x[:, 0], window)

        # A window stops after a true end, before another episode, and at the newest transition.
        same_episode = (window.age == first.age[:, None] + ahead) & (
            numbers < ring.count[lane, None]
        )
        if window.greedy is not None:
            same_episode &= window.greedy | (ahead == 0)
        limit = jnp.where(same_episode, jnp.where(window.terminal, ahead + 1, self.n_steps), ahead)
        length = limit.min(axis=1)
        taken = ahead < length[:, None]
        powers = jnp.asarray(self.gamma ** np.arange(self.n_steps + 1), jnp.float32)
        reward = jnp.where(taken, scaled(window.reward) * powers[:-1], 0).sum(axis=1)
        discount = jnp.where((taken & window.terminal).any(axis=1), 0, powers[length])
        return Batch(
            self._stacked(ring, lane, first.frame, first.age),
            Transition(first.action, reward, discount),
            self._stacked(ring, lane, first.frame + length, first.age + length),
        )

    def _stacked(self, ring: RingState, lane: Array, frame: Array, age: Array) -> Observation:
        back = np.arange(self.stack)[::-1]
        numbers = frame[:, None] - back
        if self.stack > 1:
            # Frames from before the episode read as zeros, from beyond the ring's end.
            slots = jnp.where(back <= age[:, None], numbers % self.slots, self.slots)
            parts = tuple(
                x.at[slots, lane[:, None]].get(mode="fill", fill_value=0) for x in ring.frames.parts
            )
        else:
            parts = self._read(ring.frames.parts, numbers, lane[:, None])
        return Observation(parts, self._read(ring.frames.mask, frame, lane))

    def _read(self, stored: T, number: Array, lane: Array) -> T:
        slot = number % self.slots
        return jax.tree.map(lambda x: x.at[slot, lane].get(mode="promise_in_bounds"), stored)

    def _write(self, stored: T, number: Array, new: T, where: Array | bool) -> T:
        slot = jnp.where(where, number % self.slots, self.slots)
        lanes = np.arange(self.lanes)
        return jax.tree.map(lambda x, y: x.at[slot, lanes].set(y, mode="drop"), stored, new)
