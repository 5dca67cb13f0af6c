"""Values and actions for observations in the user's own form."""

import functools
from typing import Any

import gymnasium
import jax
import numpy as np

from dqv.envs.spaces import legal_actions, pick
from dqv.errors import UsageError
from dqv.runs.model_file import Trained
from dqv.training import acting
from dqv.types import Array

_LARGEST_BATCH = 1024


class Policy:
    def __init__(self, trained: Trained) -> None:
        self.trained, self.spaces, self.config = trained, trained.spaces, trained.config
        self._leaves, self._structure = jax.tree.flatten(jax.device_put(trained.model))

    def values(self, observation: Any) -> np.ndarray:
        """Each action's Q and then V, along the last axis."""
        stack, is_batch = self._stacked(self._by_component(observation))
        values = self._values(stack)
        return values if is_batch else values[0]

    def predict(
        self,
        observation: Any,
        state: Any,
        episode_start: Any,
        action_masks: Any,
        explorer: np.random.Generator | None,
    ) -> tuple[np.ndarray, Any]:
        observation = self._by_component(observation)
        if self._wants_stacking(observation, episode_start):
            stack = state = self._pushed(observation, state, np.asarray(episode_start, bool))
            is_batch = True
        else:
            stack, is_batch = self._stacked(observation)
        scores = self._values(stack)[:, :-1]
        if explorer is not None:
            explores = explorer.random((len(scores), 1)) < self.config.exploration_final_eps
            scores = np.where(explores, explorer.random(scores.shape), scores)
        if action_masks is not None:
            scores = np.where(self._legal(action_masks, scores.shape), scores, -np.inf)
        actions = scores.argmax(axis=1) + self.spaces.action.start
        return (actions if is_batch else actions[0]), state

    def _values(self, stack: tuple[np.ndarray, ...]) -> np.ndarray:
        # Padding to a few sizes spares a compile for every new size of batch.
        size = len(stack[0])
        if size > _LARGEST_BATCH:
            pieces = [slice(i, i + _LARGEST_BATCH) for i in range(0, size, _LARGEST_BATCH)]
            return np.concatenate([self._values(tuple(x[i] for x in stack)) for i in pieces])
        if spare := (1 << (size - 1).bit_length()) - size:
            stack = tuple(np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)) for x in stack)
        return np.array(_q_and_v(self._structure, self._leaves, stack))[:size]

    def _leading_shape(self, observation: Any) -> tuple[int, ...] | None:
        """The axes in front of the observation space's own, or None if it does not fit."""
        found = set()
        for path, space in self.spaces.leaves.items():
            try:
                leaf = pick(observation, path)
            except (KeyError, IndexError, TypeError):
                return None
            if isinstance(space, gymnasium.spaces.OneOf):
                found.add(_nesting_of_choices(leaf))
                continue
            shape, own = np.shape(leaf), space.shape or ()
            if shape[len(shape) - len(own) :] != own:
                return None
            found.add(shape[: len(shape) - len(own)])
        whole = self.spaces.observation
        if isinstance(whole, gymnasium.spaces.Tuple) and len(observation) != len(whole):
            return None
        return found.pop() if len(found) == 1 else None

    def _by_component(self, observation: Any) -> Any:
        """A list of tuples or dicts becomes one of batches, as a vector environment gives."""
        space = self.spaces.observation
        is_list_of_samples = (
            isinstance(space, gymnasium.spaces.Tuple | gymnasium.spaces.Dict)
            and isinstance(observation, list)
            and all(
                isinstance(x, tuple | dict) and self._leading_shape(x) is not None
                for x in observation
            )
        )
        return _transposed(space, observation) if is_list_of_samples else observation

    def _encoded(self, observation: Any, leading_axes: int) -> tuple[Any, ...]:
        for path, space in self.spaces.leaves.items():
            if isinstance(space, gymnasium.spaces.Discrete):
                values = np.asarray(pick(observation, path))
                if (outside := (values < space.start) | (values >= space.start + space.n)).any():
                    raise UsageError(
                        f"{values[outside][0]} is not in {space}. This agent takes observations "
                        f"from {self.spaces.observation}."
                    )
        return self.spaces.encode(observation, leading_axes=leading_axes)

    def _stacked(self, observation: Any) -> tuple[tuple[np.ndarray, ...], bool]:
        size = self.config.frame_stack
        stack_axis = (size,) * (size > 1)
        leading = self._leading_shape(observation)
        batch_axes = len(leading or ()) - len(stack_axis)
        if leading is None or batch_axes not in (0, 1) or leading[batch_axes:] != stack_axis:
            stacks = f"stacks of {size}, on a first axis, of " * (size > 1)
            given = jax.tree.map(np.shape, observation, is_leaf=lambda x: isinstance(x, list))
            raise UsageError(
                f"this agent takes {stacks}observations from {self.spaces.observation}, singly or "
                f"in a batch, but got the shape {given}."
            )
        parts = self._encoded(observation, len(leading))
        return tuple(x.reshape(-1, size, *x.shape[1:]) for x in parts), batch_axes == 1

    def _wants_stacking(self, observation: Any, episode_start: Any) -> bool:
        """Single frames with `episode_start`, as Stable-Baselines3's evaluate_policy sends them."""
        if self.config.frame_stack == 1 or episode_start is None:
            return False
        return self._leading_shape(observation) == np.shape(episode_start) != ()

    def _pushed(self, frames: Any, stack: Any, begins: np.ndarray) -> tuple[np.ndarray, ...]:
        if stack is None:
            stack = acting.empty_stack(self.spaces.layout, len(begins), self.config.frame_stack)
        return jax.device_get(jax.jit(acting.push)(stack, self._encoded(frames, 1), begins))

    def _legal(self, masks: Any, shape: tuple[int, ...]) -> np.ndarray:
        masks = np.asarray(masks, bool)
        if masks.shape not in (shape, shape[1:]):
            raise UsageError(
                f"action_masks must have the shape {shape} or {shape[1:]}, not {masks.shape}."
            )
        return legal_actions(masks)


def _transposed(space: gymnasium.Space, samples: list[Any]) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _transposed(x, [s[key] for s in samples]) for key, x in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_transposed(x, [s[i] for s in samples]) for i, x in enumerate(space))
    return samples


def _nesting_of_choices(leaf: Any) -> tuple[int, ...]:
    """The batch axes around OneOf samples, which are pairs of an index and a value."""
    return () if np.isscalar(leaf[0]) else (len(leaf), *_nesting_of_choices(leaf[0]))


@functools.partial(jax.jit, static_argnums=0)
def _q_and_v(structure: Any, leaves: list[Array], stack: tuple[Array, ...]) -> Array:
    values = structure.unflatten(leaves)(stack)
    return jax.numpy.concatenate([values.q, values.v_or_max_q[:, None]], axis=1)
