"""For an agent with memory: a batch is made of stretches of episodes, not of single steps."""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from dqv.core.randomness import random_below, side_key
from dqv.core.types import Array, History, Sequences
from dqv.experience.ring import Ring, RingState
from dqv.settings import Config

_OFFSETS = 63  # a side key beyond those that an update's other parts take


class Rows(NamedTuple):
    """The transitions of a batch."""

    lane: Array
    number: Array


def draws_per_batch(config: Config) -> int:
    """Each stands for one transition, or with memory for the stretch around one."""
    return math.ceil(config.batch_size / rows_per_draw(config))


def rows_per_draw(config: Config) -> int:
    return config.sequence_length if config.has_memory else 1


def read_around(
    ring: Ring,
    state: RingState,
    drawn: Rows,
    steps: int,
    earliest: Array,
    key: Array,
    config: Config,
) -> tuple[Sequences, Rows]:
    """Sequences of `steps` for a batch. No row lies before the number `earliest` of its lane.

    Episodes are divided into stretches at a random offset, and each draw gives the one that holds
    it. A short stretch is drawn less often, and repeats its rows to make up for that exactly.
    """
    if not config.has_memory:
        return ring.read(state, *drawn, steps), drawn
    (lane, number), length = drawn, config.sequence_length
    episode_start = number - ring.record(state, lane, number).age
    episode_end = number + ring.read(state, lane, number, length).is_recorded.sum(axis=1)
    start = number - random_below(side_key(key, _OFFSETS), length, len(lane))
    end = jnp.minimum(start + length, episode_end)
    start = jnp.maximum(start, jnp.maximum(episode_start, earliest[lane]))
    in_turn = ((number - start)[:, None] + np.arange(length)) % (end - start)[:, None]
    numbers = start[:, None] + in_turn
    rows = Rows(jnp.repeat(lane, length), numbers.ravel())

    first = jnp.maximum(start - config.burn_in, jnp.maximum(episode_start, state.oldest[lane]))
    whole = ring.read(state, lane, first, config.burn_in + length + steps)
    history = History(
        memory=ring.memory_before(state, lane, first),
        observation_at=whole.observation_at,
        action=whole.action,
        learned_steps=config.burn_in + length,
        stretch=np.repeat(np.arange(len(lane)), length),
        time=(numbers - first[:, None]).ravel(),
    )
    return dataclasses.replace(ring.read(state, *rows, steps), history=history), rows
