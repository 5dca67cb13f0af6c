"""An action space: from the indices that a policy chooses to the environment's own actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from dqv.core.errors import ContractError, UsageError
from dqv.core.types import HostOrDevice
from dqv.envs.leaves import whole_numbers


class ActionSpace:
    """A policy chooses an index from 0 in each dimension. A `Discrete` has no dimensions."""

    def __init__(self, space: spaces.Space) -> None:
        match space:
            case spaces.Discrete():
                counts, first = np.asarray(space.n), space.start
            case spaces.MultiDiscrete():
                counts, first = space.nvec, space.start
            case spaces.MultiBinary():
                counts, first = np.full(space.shape, 2), 0
            case _:
                raise _not_discrete(space)
        if counts.size == 0:
            raise UsageError(f"the action space {space} is empty: there is nothing to choose.")
        self._space = space
        self._dtype, self._first = space.dtype, np.broadcast_to(first, counts.shape)
        self._has_start = bool(self._first.any())
        is_discrete = isinstance(space, spaces.Discrete)
        self.dimensions: tuple[int, ...] = () if is_discrete else tuple(counts.ravel().tolist())
        self.choices = sum(counts.ravel().tolist())  # over all dimensions, as a mask lists them

    @property
    def signature(self) -> Any:
        return self.choices, self.dimensions, self._first.tolist()

    def values(self, indices: HostOrDevice) -> HostOrDevice:
        """For a batch."""
        values = indices.reshape(len(indices), *self._first.shape)
        if self._has_start:
            values = values + self._first
        return values.astype(self._dtype) if isinstance(values, np.ndarray) else values

    def indices(self, values: Any) -> np.ndarray:
        """The way back, for a batch that is not yet known to be of this space."""
        try:
            indices = (np.asarray(values) - self._first).reshape(len(values), -1)
        except TypeError, ValueError:
            indices = np.empty((len(values), 0))
        counts = np.array(self.dimensions or [self.choices])
        fits = indices.shape[1] == len(counts) and np.size(values) == indices.size
        if not (fits and whole_numbers(indices, 0, counts - 1, np).all()):
            raise ContractError(
                f"{np.asarray(values[0], object).tolist()!r:.80}, which is not in {self._space}. "
                "Give the environment's own actions."
            )
        return (indices if self.dimensions else indices[:, 0]).astype(np.int32)

    def legal(self, masks: HostOrDevice, xp: Any = np) -> HostOrDevice:
        """A dimension in which a mask allows nothing, as at an episode's end, allows all."""
        if not self.dimensions:
            if xp is np and all(map(any, masks.reshape(-1, self.choices).tolist())):
                return masks
            return masks | ~masks.any(axis=-1, keepdims=True)
        by_dimension = xp.split(masks, np.cumsum(self.dimensions)[:-1], axis=-1)
        return xp.concatenate([x | ~x.any(axis=-1, keepdims=True) for x in by_dimension], axis=-1)

    def names(self, is_branched: bool) -> list[str]:
        """One for each Q value."""
        first = self._first.ravel().tolist()
        if not self.dimensions:
            return [f"action {first[0] + index}" for index in range(self.choices)]
        if is_branched:
            by_dimension = enumerate(self.dimensions)
            return [f"[{i}] = {first[i] + x}" for i, count in by_dimension for x in range(count)]
        return [" ".join(map(str, np.add(first, x))) for x in np.ndindex(self.dimensions)]


def _not_discrete(action: spaces.Space) -> UsageError:
    kind = str(action)
    remedy = "Wrap it in a gymnasium.ActionWrapper that numbers its actions."
    if isinstance(action, spaces.Box) and np.issubdtype(action.dtype, np.floating):
        kind = f"continuous: {action}"
        remedy = "Wrap it in gymnasium.wrappers.DiscretizeAction."
    return UsageError(
        f"this environment's actions are {kind}. dqv needs Discrete, MultiDiscrete or MultiBinary "
        f"actions. {remedy}"
    )
