"""From Gymnasium's spaces to arrays: images stay images, and all else joins one vector."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from dqv.envs.space_json import from_json, to_json
from dqv.errors import UsageError
from dqv.types import HostOrDevice, Layout, Part

Path = tuple[Any, ...]  # keys and indices, from an observation down to one of its leaves

_INDICATOR_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SMALLEST_IMAGE = 5
_SMALLEST_FLOAT_PLANE = 36  # a smaller matrix of floats is more often a table than a picture


class Spaces:
    """An environment's observation and action spaces, and how its observations are encoded."""

    def __init__(self, observation: spaces.Space, action: spaces.Space, masked: bool = False):  # noqa: ANN204
        if not isinstance(action, spaces.Discrete):
            continuous = isinstance(action, spaces.Box)
            raise UsageError(
                f"this environment's actions are {'continuous: ' * continuous}{action}. dqv needs "
                "Discrete actions: wrap it in gymnasium.wrappers.DiscretizeAction or an "
                "ActionWrapper of your own."
            )
        self.observation, self.action = observation, action
        self.leaves = dict(_leaves(observation))
        if not self.leaves:
            raise UsageError(
                f"the observation space {observation} is empty: nothing to learn from."
            )
        self._images = {path: s for path, s in self.leaves.items() if _image_axes(s)}
        self._others = {path: s for path, s in self.leaves.items() if path not in self._images}
        parts = [Part(s.shape, _stored_dtype(s), _image_axes(s)) for s in self._images.values()]
        if self._others:
            parts.append(_joined_part(list(self._others.values())))
        self.layout = Layout(tuple(parts), int(action.n), masked)

    def encode(self, batch: Any, xp: Any = np, leading_axes: int = 1) -> tuple[HostOrDevice, ...]:
        """The parts of some observations, as new arrays of the library `xp` with one batch axis."""
        arrays = [pick(batch, path) for path in self._images]
        if self._others:
            flat = [
                _flattened(s, pick(batch, path), xp, leading_axes)
                for path, s in self._others.items()
            ]
            arrays.append(flat[0] if len(flat) == 1 else xp.concatenate(flat, axis=1))
        return tuple(
            xp.array(array, part.dtype).reshape(-1, *part.shape)
            for array, part in zip(arrays, self.layout.parts, strict=True)
        )

    def check_matches(self, other: "Spaces", name: str) -> None:
        """Refuse an environment whose observations or actions mean something else."""
        if self._signature() != other._signature():
            raise UsageError(
                f"the agent was made for observations {self.observation} and actions "
                f"{self.action}, but {name} has {other.observation} and {other.action}. "
                "Use the environment that it was trained on."
            )

    def _signature(self) -> Any:
        # A Box's bounds do not change what its numbers mean.
        leaves = {p: s.shape if isinstance(s, spaces.Box) else s for p, s in self.leaves.items()}
        return leaves, self.layout.parts, self.action.n, self.action.start


def pick(observation: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, observation)


def legal_actions(masks: np.ndarray) -> np.ndarray:
    """A mask that allows nothing, as at an episode's end, stands for one that allows all."""
    return masks | ~masks.any(axis=-1, keepdims=True)


def _leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = (
            sorted(space.keys(), key=str) if isinstance(space, spaces.Dict) else range(len(space))
        )
        for key in keys:
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, (spaces.Box, spaces.Text, *_INDICATOR_SPACES)) or (
        isinstance(space, spaces.OneOf) and space.is_np_flattenable
    ):
        yield path, from_json(to_json(space))  # exactly as a loaded model will see it
    else:
        raise UsageError(
            f"the observation space {space} has no fixed size. Pad it to a Box with "
            "gymnasium.wrappers.TransformObservation."
        )


def _image_axes(space: spaces.Space) -> tuple[int, int] | None:
    """Where an image's height and width lie, or None if this is not an image."""
    if not isinstance(space, spaces.Box) or not 2 <= len(shape := space.shape) <= 4:
        return None
    smallest = _SMALLEST_IMAGE
    if len(shape) == 2:
        first = 0
        smallest = _SMALLEST_IMAGE if space.dtype in (np.uint8, bool) else _SMALLEST_FLOAT_PLANE
    else:
        a, b, c = shape[-3:]
        channels_last = a == b or (b != c and c <= a)
        first = len(shape) - (3 if channels_last else 2)
    return (first, first + 1) if min(shape[first : first + 2]) >= smallest else None


def _stored_dtype(space: spaces.Space) -> str:
    if isinstance(space, _INDICATOR_SPACES) or space.dtype == bool:
        return "bool"
    return "uint8" if space.dtype == np.uint8 else "float32"


def _joined_part(leaves: list[Any]) -> Part:
    sizes = [spaces.flatdim(leaf) for leaf in leaves]
    spans = itertools.starmap(range, itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    indicators = tuple(
        span for span, leaf in zip(spans, leaves, strict=True) if _stored_dtype(leaf) == "bool"
    )
    dtype = np.result_type(*map(_stored_dtype, leaves)).name
    lone_array = len(leaves) == 1 and isinstance(leaves[0], spaces.Box) and not indicators
    return Part(leaves[0].shape if lone_array else (sum(sizes),), dtype, None, indicators)


def _flattened(space: spaces.Space, batch: Any, xp: Any, leading_axes: int) -> HostOrDevice:
    """Gymnasium's `flatten` over a batch, in one operation for the spaces that JAX also has."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return xp.asarray(batch).reshape(-1, math.prod(space.shape))
    if isinstance(space, spaces.Discrete):
        return xp.asarray(batch).reshape(-1, 1) == int(space.start) + np.arange(space.n)
    items = [batch]
    for _ in range(leading_axes):
        items = [item for group in items for item in group]
    return np.array([spaces.flatten(space, item) for item in items])
