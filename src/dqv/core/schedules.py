"""What happens at which step. Nothing here depends on the length of the run."""

from typing import NamedTuple

import jax.numpy as jnp
import optax

from dqv.core.types import Array


class Round(NamedTuple):
    """A round of updates. It knows only its own step, so nothing depends on `num_envs`."""

    step: Array
    period: int
    learning_starts: int

    @property
    def is_first(self) -> Array:
        return self.step - self.period <= self.learning_starts

    def multiples_passed(self, interval: int) -> Array:
        """Multiples of `interval` from the last round's step up to, but not at, this one's."""
        previous_step = self.step - self.period
        return (self.step - 1) // interval - (previous_step - 1) // interval

    def is_due(self, interval: int) -> Array:
        """For what is done in the first round, and then every `interval` steps."""
        return self.is_first | (self.multiples_passed(interval) > 0)


def last_round(step: Array | int, period: int, learning_starts: int) -> Array:
    """The number of the last round at or before `step`. None falls in the warm-up."""
    return jnp.maximum(step, learning_starts) // period


def linear(first: float, final: float, steps: int, begin: int) -> optax.Schedule:
    if steps == 0:
        return optax.constant_schedule(final)
    return optax.linear_schedule(first, final, steps, begin)
