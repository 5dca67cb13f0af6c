"""The replay buffer: the ring, drawn from uniformly or by priority."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dqv.replay import sum_tree
from dqv.replay.priorities import Proportional, Rank
from dqv.replay.ring import Ring, RingState
from dqv.settings import Config
from dqv.types import Array, Batch, Layout, TimeStep


class ReplayState(NamedTuple):
    ring: RingState
    priorities: Any  # None where drawing is uniform


class Sample(NamedTuple):
    batch: Batch
    weights: Array | float  # of importance
    slots: Array  # for `reprioritize`


class Replay:
    """Pure functions over a `ReplayState`."""

    def __init__(self, layout: Layout, config: Config) -> None:
        lanes = config.num_envs
        # The newest transition must outlive the two frames that a cut writes.
        capacity = max(math.ceil(config.buffer_size / lanes), 2)
        self.ring = Ring(
            layout,
            lanes,
            capacity,
            config.frame_stack,
            config.n_steps,
            config.gamma,
            config.watkins_cut,
        )
        self.batch_size = config.batch_size
        kind = {"proportional": Proportional, "rank": Rank}.get(config.replay)
        self.priorities: Any = kind and kind(self.ring.slots * lanes, config.priority_alpha)
        # Ranking reads every slot. At this period its cost per step does not grow with the size.
        self.rerank_interval = max(1_000, config.buffer_size // 128) if kind is Rank else 0

    def empty(self) -> ReplayState:
        return ReplayState(self.ring.empty(), self.priorities and self.priorities.empty())

    @property
    def nbytes(self) -> int:
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(self.empty)))

    def add(
        self, state: ReplayState, action: Array, step: TimeStep, greedy: Any = None
    ) -> ReplayState:
        before, ring = state.ring, self.ring.add(state.ring, action, greedy, step)
        if self.priorities is None:
            return ReplayState(ring, None)
        # A first error comes from a window that is still short, so a transition counts as new
        # again when its window is full.
        fresh = before.count - np.unique([0, self.ring.n_steps - 1])[:, None]
        lost = before.oldest + np.arange(2)[:, None]
        moved = before.count < ring.count
        changed = jnp.concatenate([moved & (fresh >= ring.oldest), lost < ring.oldest])
        slots = self._slot(jnp.concatenate([fresh, lost]), np.arange(self.ring.lanes))
        slots, new = jnp.where(changed, slots, -1).ravel(), np.arange(slots.size) < fresh.size
        return ReplayState(ring, self.priorities.turn_over(state.priorities, slots, new))

    def sample(
        self,
        state: ReplayState,
        key: Array,
        beta: Array | float,
        scaled: Callable[[Array], Array] = jnp.asarray,
    ) -> Sample:
        ring = state.ring
        weights: Array | float = 1.0
        if self.priorities is None:
            lane, number = self._draw_uniformly(ring, key)
        else:
            within, fine = jax.random.uniform(key, (2, self.batch_size))
            strata = (np.arange(self.batch_size) + within) / self.batch_size
            slots, masses = sum_tree.draw(state.priorities.tree, strata, fine)
            weights = (masses.min() / masses) ** beta
            row, lane = jnp.divmod(slots, self.ring.lanes)
            number = ring.oldest[lane] + (row - ring.oldest[lane]) % self.ring.slots
        return Sample(self.ring.read(ring, lane, number, scaled), weights, self._slot(number, lane))

    def reprioritize(self, state: ReplayState, slots: Array, errors: Array) -> ReplayState:
        if self.priorities is None:
            return state
        return state._replace(priorities=self.priorities.update(state.priorities, slots, errors))

    def _draw_uniformly(self, ring: RingState, key: Array) -> tuple[Array, Array]:
        ends = jnp.cumsum(ring.count - ring.oldest)
        # `randint` would split the key. The remainder favours none of a million by over 0.03%.
        bits = jax.random.bits(key, (self.batch_size,), jnp.uint32)
        index = (bits % ends[-1].astype(jnp.uint32)).astype(jnp.int32)
        lane = jnp.searchsorted(ends, index, side="right", method="compare_all")
        return lane, (ring.count - ends)[lane] + index

    def _slot(self, number: Array, lane: Any) -> Array:
        return number % self.ring.slots * self.ring.lanes + lane
