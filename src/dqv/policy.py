"""Values and actions for observations in the user's own form."""

import functools
from typing import Any

import gymnasium
import jax
import numpy as np

from dqv.envs.contract import checked_mask
from dqv.envs.leaves import check_structure
from dqv.envs.spaces import legal_actions
from dqv.errors import ContractError, UsageError
from dqv.runs.model_file import Trained
from dqv.training import acting
from dqv.types import Array, Observation

_LARGEST_BATCH = 1024


class Policy:
    def __init__(self, trained: Trained) -> None:
        self.trained, self.spaces, self.config = trained, trained.spaces, trained.config
        self._leaves, self._structure = jax.tree.flatten(jax.device_put(trained.model))

    def q_values(self, observation: Any) -> np.ndarray:
        stack, is_batch = self._stacked(self._by_component(observation))
        q = self._values(stack.parts)[:, : self.spaces.layout.num_actions]
        return q if is_batch else q[0]

    def state_value(self, observation: Any, action_masks: Any) -> np.ndarray:
        stack, is_batch = self._stacked(self._by_component(observation))
        q, v = np.split(self._values(stack.parts), [self.spaces.layout.num_actions], axis=1)
        value = v[:, 0] if v.size else self._legal_only(q, stack.mask, action_masks).max(axis=1)
        return value if is_batch else value[0, ...]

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
            stack = self._pushed(observation, state, np.asarray(episode_start, bool))
            state, is_batch = stack.parts, True
        else:
            stack, is_batch = self._stacked(observation)
        scores = self._values(stack.parts)[:, : self.spaces.layout.num_actions]
        if explorer is not None:
            explores = explorer.random((len(scores), 1)) < self.config.exploration_final_eps
            scores = np.where(explores, explorer.random(scores.shape), scores)
        scores = self._legal_only(scores, stack.mask, action_masks)
        actions = self.spaces.action_values(scores.argmax(axis=1))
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
        try:
            check_structure(self.spaces.observation, observation)
            found = {leaf.leading_shape(leaf.pick(observation)) for leaf in self.spaces.leaves}
        except (ContractError, ValueError, IndexError, TypeError):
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

    def _encoded(self, observation: Any, leading: tuple[int, ...]) -> Observation:
        return self.spaces.encode(self.spaces.read(observation, leading, giver="you"))

    def _stacked(self, observation: Any) -> tuple[Observation, bool]:
        size = self.config.frame_stack
        stack_axis = (size,) if size > 1 else ()
        leading = self._leading_shape(observation)
        batch_axes = len(leading or ()) - len(stack_axis)
        if leading is None or batch_axes not in (0, 1) or leading[batch_axes:] != stack_axis:
            stacks = f"stacks of {size}, on a first axis, of " if size > 1 else ""
            raise UsageError(
                f"this agent takes {stacks}observations from {self.spaces.observation}, singly or "
                f"in a batch, but got the shape {_shapes(observation)}."
            )
        parts, mask = self._encoded(observation, leading)
        stack = tuple(x.reshape(-1, size, *x.shape[1:]) for x in parts)
        newest_mask = None if mask is None else mask[size - 1 :: size]
        return Observation(stack, newest_mask), batch_axes == 1

    def _wants_stacking(self, observation: Any, episode_start: Any) -> bool:
        """Single frames with `episode_start`, as Stable-Baselines3's evaluate_policy sends them."""
        if self.config.frame_stack == 1 or episode_start is None:
            return False
        return self._leading_shape(observation) == np.shape(episode_start) != ()

    def _pushed(self, frames: Any, stack: Any, begins: np.ndarray) -> Observation:
        if stack is None:
            stack = acting.empty_stack(self.spaces.layout, len(begins), self.config.frame_stack)
        parts, mask = self._encoded(frames, begins.shape)
        return Observation(jax.device_get(jax.jit(acting.push)(stack, parts, begins)), mask)

    def _legal_only(self, scores: np.ndarray, mask: Any, action_masks: Any) -> np.ndarray:
        if action_masks is not None:
            given = checked_mask(action_masks, [scores.shape, scores.shape[1:]], "action_masks")
            mask = legal_actions(given if mask is None else given & mask)
        return scores if mask is None else np.where(mask, scores, -np.inf)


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


@functools.partial(jax.jit, static_argnums=0)
def _q_and_v(structure: Any, leaves: list[Array], stack: tuple[Array, ...]) -> Array:
    values = structure.unflatten(leaves)(stack)
    return values.q if values.v is None else jax.numpy.hstack([values.q, values.v[:, None]])
