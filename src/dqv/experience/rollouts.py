"""No replay: each round learns from the steps since the last one (Gallici et al. 2025)."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.randomness import drawn_once
from dqv.core.types import Array, Choice, Layout, Observation, Sequences, Targets, TimeStep
from dqv.experience.base import Experience, LambdaReturns, Sample
from dqv.experience.ring import MOST_LOST, Ring, RingState
from dqv.experience.stretches import Rows, draws_per_batch, read_around
from dqv.settings import Config

_NEGLIGIBLE = 1e-3  # the share of windows that would have been longer than the longest
_ROLLS = 3


class Minibatch(NamedTuple):
    lane: Array
    number: Array
    targets: Targets | None


class Rollouts(Experience):
    """A rollout is the newest `length` transitions of every lane."""

    def __init__(self, layout: Layout, config: Config) -> None:
        self.config = config
        self.length = config.rollout_length
        # Any step may be truncated, and then takes a second frame.
        kept = self.length + (config.burn_in if config.has_memory else 0)
        self.ring = Ring.of(layout, config, MOST_LOST * kept)

    def empty(self) -> RingState:
        return self.ring.empty()

    def add(self, state: RingState, choice: Choice, timestep: TimeStep) -> RingState:
        return self.ring.add(state, choice, timestep)

    def newest(self, state: RingState) -> tuple[Observation, Array | None]:
        return self.ring.newest(state)

    def plan_round(self, state: RingState, key: Array, lambda_returns: LambdaReturns) -> Minibatch:
        time, lane = jnp.divmod(self._shuffled(key), self.ring.lanes)
        first = state.count - self.length
        # Resets that count as steps leave the first rollout short.
        time = jnp.clip(time, (state.oldest - first)[lane], self.length - 1)
        if self.config.learns_distributions or self.config.has_memory:
            return Minibatch(lane, first[lane] + time, None)

        def steps_from(time: Array) -> Sequences:
            return self.ring.read(state, jnp.arange(self.ring.lanes), first + time, 2)

        targets = lambda_returns(steps_from, self.length)
        return Minibatch(lane, first[lane] + time, jax.tree.map(lambda x: x[time, lane], targets))

    def sample(self, state: RingState, key: Array, step: Array, planned: Any = None) -> Sample:
        lane, number, targets = planned
        if targets is not None:
            sequences = self.ring.read(state, lane, number, 1)
            return Sample(dataclasses.replace(sequences, targets=targets))
        # Averaging returns would narrow their distribution, and with memory a step has no value
        # apart from its stretch. So each window draws its length, and the targets are a mixture in
        # the λ-return's proportions.
        chances = self.config.td_lambda ** np.arange(self.length, dtype=np.float32)
        chances = chances[chances > _NEGLIGIBLE]
        drawn = Rows(*(x[: draws_per_batch(self.config)] for x in (lane, number)))
        earliest = jnp.maximum(state.count - self.length, state.oldest)
        sequences, rows = read_around(
            self.ring, state, drawn, len(chances), earliest, key, self.config
        )
        is_in_window = drawn_once(jax.random.uniform, key, len(rows.lane))[:, None] < chances
        return Sample(
            dataclasses.replace(sequences, is_recorded=sequences.is_recorded & is_in_window)
        )

    def _shuffled(self, key: Array) -> Array:
        """Places in the rollout, of the shape (updates, batch): each one once in each epoch."""
        config = self.config
        minibatches = config.updates_per_round // config.n_epochs
        places = shuffled_grids(key, config.n_epochs, minibatches, config.batch_size)
        return places.reshape(-1, config.batch_size) % (self.length * self.ring.lanes)


def shuffled_grids(key: Array, count: int, rows: int, columns: int) -> Array:
    """Each of `count` grids holds the numbers below rows × columns, in a random order.

    Each column is rolled by a random amount, then each row, and so on. On a CPU, the sort in an
    ordinary shuffle would take a fifth of a small network's time.
    """
    shape = _ROLLS, count, rows + columns
    amounts = drawn_once(jax.random.bits, key, math.prod(shape)).reshape(shape)

    def roll(places: tuple[Array, Array], amounts: Array) -> tuple[tuple[Array, Array], None]:
        (row, column), grid = places, np.arange(count)[:, None, None]
        of_rows, of_columns = jnp.split(amounts, [rows], axis=1)
        row = (row + (of_columns % rows).astype(jnp.int32)[grid, column]) % rows
        column = (column + (of_rows % columns).astype(jnp.int32)[grid, row]) % columns
        return (row, column), None

    _, *in_order = jnp.indices((count, rows, columns))
    (row, column), _ = lax.scan(roll, tuple(in_order), amounts)
    return row * columns + column
