"""What all drivers have in common."""

import abc
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dqv.drivers.algorithm import Algorithm, State
from dqv.drivers.tally import Tally
from dqv.networks import Model


def over_seeds[T](trees: Sequence[T]) -> T:
    """One seed's tree as it is, or those of several with a first axis over them."""
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *x: np.stack(x), *trees)


class Driver(abc.ABC):
    """Repeats an algorithm's step, for one seed or for several mapped ones."""

    algorithm: Algorithm
    step: int = 0
    state: State
    snapshot: Any  # all that a checkpoint must hold; assign to it to restore one
    is_mapped: bool = False  # whether every array has a first axis over seeds
    stops_at_divergence: bool = True
    environment_seconds: float = 0.0  # spent waiting for environments outside JAX

    @abc.abstractmethod
    def advance(self, vector_steps: int) -> None:
        """Step every environment this many times, and learn."""

    def restart_episodes(self) -> None:  # noqa: B027
        """Begin anew in every environment."""

    def close(self) -> None:  # noqa: B027
        """Release the environments."""

    def exact_scores(self, member: int) -> dict[str, float]:
        """What can be said of a seed's model without playing."""
        return {}

    def metrics(self, tally: Tally) -> dict[str, float]:
        return tally.metrics(self.algorithm.learns_v)

    def position(self, member: int) -> tuple[int, ...]:
        """The index of one seed in every array."""
        return (member,) if self.is_mapped else ()

    def model(self, member: int) -> Model:
        learner = self.state.learner
        model, average = self._copied((learner.model, learner.average), member)
        return self.algorithm.learner.delivered(model, average, self.step)

    def tallies(self) -> list[Tally]:
        tally = jax.tree.map(np.array, self.state.tally)
        if not self.is_mapped:
            return [tally]
        return [self._copied(tally, member) for member in range(len(tally.updates))]

    def clear_tallies(self) -> None:
        state = self.state
        self.state = state._replace(tally=self._cleared(state.tally))

    def _cleared(self, tally: Tally) -> Tally:
        return tally.cleared(np)

    def _copied(self, tree: Any, member: int) -> Any:
        """The next step reuses the device's memory, which arrays on the host may share."""
        position = self.position(member)
        return jax.tree.map(lambda x: np.asarray(x)[position].copy(), tree)
