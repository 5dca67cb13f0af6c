"""Priorities (Schaul et al. 2016): from a TD error to a mass in the sum tree."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from dqv.core import device
from dqv.core.types import Array
from dqv.experience import sum_tree

_SMALLEST_PRIORITY = 1e-6

# Errors are ranked by counting, not sorting. A positive float's leading bits keep its order, and
# these 15 tell errors apart that differ by 0.8%. Errors in one bin share their mean rank.
_DROPPED_BITS = 16
_BINS = 2 ** (31 - _DROPPED_BITS)
_EMPTY, _NEW = -1, _BINS - 1


class ProportionalState(NamedTuple):
    tree: sum_tree.Tree
    highest: Array


class RankState(NamedTuple):
    tree: sum_tree.Tree
    bins: Array  # of each slot's error
    bin_masses: Array  # as of the last ranking


@dataclass(frozen=True)
class Proportional:
    """Mass (|error| + a small constant) ** alpha. Negative slots are skipped throughout."""

    size: int
    alpha: float

    def empty(self) -> ProportionalState:
        return ProportionalState(sum_tree.build(jnp.zeros(self.size, jnp.float32)), jnp.float32(1))

    def turn_over(self, state: ProportionalState, slots: Array, new: Array) -> ProportionalState:
        """Give the `new` slots the highest priority so far, and empty the others."""
        return state._replace(
            tree=sum_tree.assign(state.tree, slots, jnp.where(new, state.highest, 0))
        )

    def update(self, state: ProportionalState, slots: Array, errors: Array) -> ProportionalState:
        masses = (jnp.abs(errors) + _SMALLEST_PRIORITY) ** self.alpha
        highest = jnp.maximum(state.highest, masses.max())
        return ProportionalState(sum_tree.assign(state.tree, slots, masses), highest)

    def reviewed(self, state: ProportionalState, is_due: Array) -> ProportionalState:
        return state


@dataclass(frozen=True)
class Rank:
    """Mass rank ** -alpha, where an error is ranked among the errors at the last `rerank`."""

    size: int
    alpha: float

    def empty(self) -> RankState:
        bins = jnp.full(self.size, _EMPTY, jnp.int16)
        return RankState(
            sum_tree.build(jnp.zeros(self.size, jnp.float32)), bins, jnp.ones(_BINS, jnp.float32)
        )

    def turn_over(self, state: RankState, slots: Array, new: Array) -> RankState:
        return self._assign(state, slots, jnp.where(new, _NEW, _EMPTY))

    def update(self, state: RankState, slots: Array, errors: Array) -> RankState:
        bits = lax.bitcast_convert_type(jnp.abs(errors), jnp.int32)
        return self._assign(state, slots, bits >> _DROPPED_BITS)

    def reviewed(self, state: RankState, is_due: Array) -> RankState:
        return device.when(is_due, self.rerank, state, costly=True)

    def rerank(self, state: RankState) -> RankState:
        slots_in = jnp.zeros(_BINS, jnp.int32).at[state.bins.astype(jnp.int32)]
        counts = slots_in.add(1, mode="drop", wrap_negative_indices=False)
        higher = lax.cumsum(counts, reverse=True) - counts
        bin_masses = (higher + jnp.maximum(counts + 1, 2) / 2).astype(jnp.float32) ** -self.alpha
        return RankState(sum_tree.build(_masses(bin_masses, state.bins)), state.bins, bin_masses)

    def _assign(self, state: RankState, slots: Array, bins: Array) -> RankState:
        stored = state.bins.at[slots].set(
            bins.astype(jnp.int16), mode="drop", wrap_negative_indices=False
        )
        tree = sum_tree.assign(state.tree, slots, _masses(state.bin_masses, bins))
        return RankState(tree, stored, state.bin_masses)


def _masses(bin_masses: Array, bins: Array) -> Array:
    return jnp.where(bins == _EMPTY, 0, bin_masses[jnp.maximum(bins, 0).astype(jnp.int32)])
