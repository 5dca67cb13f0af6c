"""What a user passes: one observation or a batch, single frames or stacks, and levels."""

import reprlib
from typing import Any

import gymnasium
import jax
import numpy as np

from dqv.core.errors import ContractError, UsageError
from dqv.core.types import Observation
from dqv.envs.spaces import Spaces
from dqv.policy.memory import Stack

_MOST_LEVELS = 1_024


def as_stacks(spaces: Spaces, observation: Any, size: int) -> tuple[Observation, bool]:
    """A batch of stacks, and whether a batch was given."""
    observation = _by_component(spaces, observation)
    stack_axis = (size,) if size > 1 else ()
    leading = _leading_shape(spaces, observation)
    batch_axes = len(leading or ()) - len(stack_axis)
    if leading is None or batch_axes not in (0, 1) or leading[batch_axes:] != stack_axis:
        stacks = f"stacks of {size}, on a first axis, of " if size > 1 else ""
        raise UsageError(
            f"this agent takes {stacks}observations from {spaces.observation}, singly or "
            f"in a batch, but got the shape {_shapes(observation)}."
        )
    frames = _encoded(spaces, observation, leading)
    stack = tuple(x.reshape(-1, size, *x.shape[1:]) for x in frames.parts)
    newest_mask = None if frames.mask is None else frames.mask[size - 1 :: size]
    return Observation(stack, newest_mask), batch_axes == 1


def as_frames(spaces: Spaces, observation: Any, batch_shape: tuple[int, ...]) -> Observation | None:
    """Single frames as a batch, or None if they are not of this shape."""
    observation = _by_component(spaces, observation)
    if len(batch_shape) > 1 or _leading_shape(spaces, observation) != batch_shape:
        return None
    return _encoded(spaces, observation, batch_shape)


def as_state(state: Any, no_frames: Stack, no_memory: Any) -> tuple[Stack, Any]:
    """The frames and the memory in a state that `predict` returned. The others show the shapes."""
    if state is None:
        return no_frames, no_memory
    empty = jax.tree.leaves((no_frames, no_memory))
    arrays = list(map(np.asarray, state if isinstance(state, tuple) else [state]))
    if [x.shape for x in arrays] != [x.shape for x in empty]:
        raise UsageError(
            "state must be None, or what predict last returned for as many environments: arrays "
            f"of the shapes {[x.shape for x in empty]}, not {[x.shape for x in arrays]}."
        )
    arrays = [x.astype(like.dtype) for x, like in zip(arrays, empty, strict=True)]
    return tuple(arrays[: len(no_frames)]), None if no_memory is None else arrays[-1]


def as_flags(episode_start: Any, size: int) -> np.ndarray:
    flags = np.asarray(episode_start, bool).ravel()  # None is false
    if len(flags) not in (1, size):
        raise UsageError(
            f"episode_start must have one entry for each of the {size} observations, not "
            f"{len(flags)}."
        )
    return np.broadcast_to(flags, size)


def as_levels(levels: Any) -> np.ndarray:
    try:
        numbers = np.asarray(levels, np.float32)
    except TypeError, ValueError:
        numbers = np.float32(np.nan)
    are_shares = ((numbers >= 0) & (numbers <= 1)).all()
    if not (are_shares and numbers.ndim <= 1 and 1 <= numbers.size <= _MOST_LEVELS):
        raise UsageError(
            f"levels must be a list of 1 to {_MOST_LEVELS:,} numbers between 0 and 1, such as "
            f"[0.05, 0.5], not {reprlib.repr(levels)}."
        )
    return np.asarray(numbers)


def _encoded(spaces: Spaces, observation: Any, leading: tuple[int, ...]) -> Observation:
    return spaces.encode(spaces.read(observation, leading, giver="you"))


def _leading_shape(spaces: Spaces, observation: Any) -> tuple[int, ...] | None:
    """The axes in front of the observation space's own, or None if it does not fit."""
    try:
        spaces.check_structure(observation)
        found = {leaf.leading_shape(leaf.pick(observation)) for leaf in spaces.leaves}
    except ContractError, ValueError, IndexError, TypeError:
        return None
    return found.pop() if len(found) == 1 else None


def _by_component(spaces: Spaces, observation: Any) -> Any:
    """A list of tuples or dicts becomes one of batches, as a vector environment gives."""
    is_list_of_samples = (
        isinstance(observation, list)
        and isinstance(spaces.observation, gymnasium.spaces.Tuple | gymnasium.spaces.Dict)
        and all(
            isinstance(x, tuple | dict) and _leading_shape(spaces, x) is not None
            for x in observation
        )
    )
    return _transposed(spaces.observation, observation) if is_list_of_samples else observation


def _transposed(space: gymnasium.Space, samples: list[Any]) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _transposed(x, [s[key] for s in samples]) for key, x in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_transposed(x, [s[i] for s in samples]) for i, x in enumerate(space))
    return samples


def _shapes(observation: Any) -> Any:
    def shape(value: Any) -> tuple[int, ...]:
        return np.array(value, dtype=object).shape

    return jax.tree.map(shape, observation, is_leaf=lambda x: isinstance(x, list))
