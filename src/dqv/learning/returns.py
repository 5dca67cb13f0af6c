"""From a sequence of steps to the one transition that a rule sees."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from dqv.core.types import Observation, Sequences, Transition


class Batch(NamedTuple):
    """Transitions with their frame stacks, whose parts have the shape (batch, stack, ...)."""

    s_tm1: Observation
    transition: Transition
    s_t: Observation


def n_step(sequences: Sequences, gamma: float) -> Batch:
    """Sums each sequence's rewards as far as they follow from its first action.

    That window stops after a true end, and before a step that is not recorded. Where the sequences
    say which actions were greedy, it also stops before a later one that was not (Watkins's cut).
    """
    longest = sequences.reward.shape[1]
    time = np.arange(longest)
    may_enter = sequences.is_recorded
    if sequences.is_greedy is not None:
        may_enter &= sequences.is_greedy | (time == 0)
    length_if_entered = jnp.where(sequences.terminal, time + 1, longest)
    length = jnp.where(may_enter, length_if_entered, time).min(axis=1)

    in_window = time < length[:, None]
    discounts = jnp.asarray(gamma ** np.arange(longest + 1), jnp.float32)
    reward = jnp.where(in_window, sequences.reward * discounts[:longest], 0).sum(axis=1)
    has_ended = (in_window & sequences.terminal).any(axis=1)
    transition = Transition(
        sequences.action[:, 0], reward, jnp.where(has_ended, 0, discounts[length])
    )
    return Batch(sequences.observation_at(0), transition, sequences.observation_at(length))
