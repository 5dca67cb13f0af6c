"""From a sequence of steps to the one transition that a rule sees."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.types import Array, Observation, Sequences, Targets, Transition


class Batch(NamedTuple):
    """Transitions with their frame stacks, whose parts have the shape (batch, stack, ...)."""

    s_tm1: Observation
    transition: Transition
    s_t: Observation
    steps: Array  # between the two


def n_step(sequences: Sequences, gamma: float) -> Batch:
    """Sums each sequence's rewards as far as they follow from its first action."""
    return _summed(sequences, _window_length(sequences), gamma)


def lambda_returns(
    steps_from: Callable[[Array], Sequences],
    length: int,
    rule_on: Callable[[Batch], Callable[[Transition], Targets]],
    gamma: float,
    td_lambda: float,
    learns_v: bool,
) -> Targets:
    """The targets of a whole rollout, from its last step back.

    The rule is told that the share λ of the future is known, as the next step's target, and that
    only the rest needs a bootstrap. `steps_from` gives two steps of every lane.
    """

    def one_step_back(later: Targets, time: Array) -> tuple[Targets, Targets]:
        sequences = steps_from(time)
        goes_on = _window_length(sequences) > 1
        known = td_lambda * goes_on
        batch = _summed(sequences, jnp.ones(len(goes_on), jnp.int32), gamma)
        rule, (action, reward, discount) = rule_on(batch), batch.transition

        def given(later_target: Array) -> Targets:
            future = jnp.where(goes_on, discount * known * later_target, 0)
            return rule(Transition(action, reward + future, discount * (1 - known)))

        v = None if later.v is None else given(later.v).v
        targets = Targets(given(later.q).q, v, penalty=None)
        return targets, targets

    zeros = jnp.zeros(len(steps_from(jnp.int32(0)).reward), jnp.float32)
    beyond = Targets(zeros, zeros if learns_v else None, penalty=None)
    return lax.scan(one_step_back, beyond, jnp.arange(length), reverse=True)[1]


def _window_length(sequences: Sequences) -> Array:
    """A window stops after a true end, and before a step that is not recorded.

    Where the sequences say which actions were greedy, it also stops before a later one that was
    not (Watkins's cut).
    """
    longest = sequences.reward.shape[1]
    time = np.arange(longest)
    may_enter = sequences.is_recorded
    if sequences.is_greedy is not None:
        may_enter &= sequences.is_greedy | (time == 0)
    length_if_entered = jnp.where(sequences.terminal, time + 1, longest)
    return jnp.where(may_enter, length_if_entered, time).min(axis=1)


def _summed(sequences: Sequences, length: Array, gamma: float) -> Batch:
    longest = sequences.reward.shape[1]
    in_window = np.arange(longest) < length[:, None]
    discounts = jnp.asarray(gamma ** np.arange(longest + 1), jnp.float32)
    reward = jnp.where(in_window, sequences.reward * discounts[:longest], 0).sum(axis=1)
    has_ended = (in_window & sequences.terminal).any(axis=1)
    transition = Transition(
        sequences.action[:, 0], reward, jnp.where(has_ended, 0, discounts[length])
    )
    return Batch(sequences.observation_at(0), transition, sequences.observation_at(length), length)
