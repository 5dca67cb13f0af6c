"""What the two drivers have in common."""

import abc
from typing import Any

import jax

from dqv.networks import Model
from dqv.training.step import Algorithm, State
from dqv.training.tally import Tally


class Driver(abc.ABC):
    """Repeats an algorithm's step, for one seed or for several mapped ones."""

    algorithm: Algorithm
    step: int = 0
    state: State
    snapshot: Any  # all that a checkpoint must hold; assign to it to restore one
    mapped: bool = False  # whether every array has a first axis over seeds

    @abc.abstractmethod
    def advance(self, vector_steps: int) -> None:
        """Step every environment this many times, and learn."""

    @abc.abstractmethod
    def restart_episodes(self) -> None:
        """Begin anew in environments that someone else may have stepped."""

    def close(self) -> None:  # noqa: B027
        """Release the environments."""

    def position(self, member: int) -> tuple[int, ...]:
        """The index of one seed in every array."""
        return (member,) if self.mapped else ()

    def model(self, member: int) -> Model:
        """A copy on the host: the next step reuses the device's memory."""
        return jax.tree.map(lambda x: x.copy(), self._on_host(self.state.model, member))

    def tallies(self) -> list[Tally]:
        tally = jax.tree.map(lambda x: x.copy(), jax.device_get(self.state.tally))
        if not self.mapped:
            return [tally]
        return [self._on_host(tally, member) for member in range(len(tally.updates))]

    def clear_tallies(self) -> None:
        self.state = self.state._replace(tally=self.state.tally.cleared())

    def _on_host(self, tree: Any, member: int) -> Any:
        return jax.tree.map(lambda x: x[self.position(member)], jax.device_get(tree))
